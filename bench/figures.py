"""One measurement, its target and its verdict. For every unit here, less is better."""

import msgspec


class Figure(msgspec.Struct, rename="camel", omit_defaults=True):
    work: str
    #: "s", "B" (bytes), "%", or the name of what is counted.
    unit: str
    ours: float
    #: What it is compared with, in the same run, and that one's value.
    peer: str | None = None
    theirs: float | None = None
    #: The comparison and the target, in words.
    ratio: str = ""
    target: str = ""
    #: None where there is no target.
    met: bool | None = None
    note: str = ""


def better(
    work: str, ours: float, peer: str, theirs: float, *, times: float | None, unit: str = "s"
) -> Figure:
    """Ours should be `times` as fast, or as small, as theirs. None sets no target."""
    word = "faster" if unit == "s" else "less"
    ratio = f"{theirs / ours:.2f}x {word}" if theirs >= ours else f"{ours / theirs:.2f}x as much"
    figure = Figure(work, unit, ours, peer, theirs, ratio)
    if times is not None:
        figure.target = "no worse" if times == 1 else f"{times:g}x {word}"
        figure.met = theirs >= ours * times
    return figure


def within(
    work: str, ours: float, peer: str, theirs: float, *, times: float, unit: str = "s"
) -> Figure:
    """Ours may take up to `times` theirs."""
    ratio, target = f"{ours / theirs:.2f}x as much", f"within {times:g}x"
    return Figure(work, unit, ours, peer, theirs, ratio, target, ours <= theirs * times)


def close_to(work: str, ours: float, peer: str, theirs: float, *, seconds: float) -> Figure:
    """Ours may take up to `seconds` longer than theirs."""
    ratio = f"{amount(abs(ours - theirs), 's')} {'later' if ours > theirs else 'sooner'}"
    target = f"within {seconds:g} s"
    return Figure(work, "s", ours, peer, theirs, ratio, target, ours <= theirs + seconds)


def at_most(work: str, ours: float, limit: float, *, unit: str) -> Figure:
    return Figure(work, unit, ours, target=f"at most {amount(limit, unit)}", met=ours <= limit)


def measured(work: str, ours: float, *, unit: str = "s") -> Figure:
    """A figure with no target."""
    return Figure(work, unit, ours)


def amount(value: float, unit: str) -> str:
    if unit == "s":
        return f"{value * 1000:.3g} ms" if abs(value) < 0.9995 else f"{value:,.2f} s"
    if unit == "B":
        return f"{value / 2**20:,.1f} MiB" if abs(value) >= 2**20 else f"{value:,.0f} B"
    number = f"{value:,.0f}" if value == int(value) or value >= 100 else f"{value:.3g}"
    return f"{number}%" if unit == "%" else f"{number} {unit}".rstrip()


def cells(figure: Figure) -> list[str]:
    """Work, ours, the peer, ratio, target and verdict."""
    peer = "" if figure.theirs is None else f"{figure.peer}: {amount(figure.theirs, figure.unit)}"
    verdict = {None: "", True: "met", False: "MISSED"}[figure.met]
    ours = amount(figure.ours, figure.unit)
    return [figure.work, ours, peer, figure.ratio, figure.target, verdict]
