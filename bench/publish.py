"""Writing the saved results into docs/performance.md: its tables and its chart."""

import re
from collections.abc import Iterator
from html import escape

from bench import results
from bench.figures import Figure, amount, cells
from bench.harness import ROOT
from bench.results import Result

PAGE = ROOT / "docs" / "performance.md"
CHART = PAGE.with_suffix(".svg")

_GENERATED = re.compile(r"(<!-- (results|misses)(?:: (.*?))? -->\n).*?(<!-- end -->)", re.DOTALL)
_HEADINGS = ["Work", "acphub", "Compared with", "Ratio", "Target", ""]
_PANELS = {"`chunks`": "chunks: 100,000 small updates", "`burst`": "burst: 33,711 updates, 179 MB"}
_WIDTH, _LABEL_WIDTH, _VALUE_WIDTH, _ROW_HEIGHT = 720, 130, 70, 24
_STYLE = """
text { font: 13px system-ui, sans-serif; fill: #1f2328 }
.title, .ours text { font-weight: 600 }
rect { fill: #afb8c1 } .ours rect { fill: #0969da } .page { fill: #fff }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 } rect { fill: #57606a } .ours rect { fill: #4493f8 } .page { fill: #0d1117 }
}
"""


def publish() -> None:
    saved = results.load()
    PAGE.write_text(with_tables(PAGE.read_text(), saved))
    if "relay" in saved:
        CHART.write_text(chart(saved["relay"].figures))


def with_tables(page: str, saved: dict[str, Result]) -> str:
    """Fill each block with one table.

    `<!-- results: NAME... | TEXT | TEXT -->` gets those benchmarks' figures, or only the ones whose
    work contains one of the texts. `<!-- misses -->` gets each miss that is not shown above it.
    """
    shown: list[Figure] = []

    def block(found: re.Match[str]) -> str:
        names, *texts = (part.strip() for part in (found[3] or " ".join(saved)).split("|"))
        rows = [
            (name, figure)
            for name in names.split()
            for figure in (saved[name].figures if name in saved else [])
            if (figure.met is False and figure not in shown if found[2] == "misses" else True)
            and (not texts or any(text in figure.work for text in texts))
        ]
        shown.extend(figure for _, figure in rows)
        return found[1] + (_table(rows, saved) if rows else "") + found[4]

    return _GENERATED.sub(block, page)


def _table(figures: list[tuple[str, Figure]], saved: dict[str, Result]) -> str:
    rows = [_HEADINGS, *(cells(figure) for _, figure in figures)]
    used = [column for column in range(len(_HEADINGS)) if any(row[column] for row in rows[1:])]
    rows.insert(1, ["---"] * len(_HEADINGS))
    lines = ["| " + " | ".join(row[column] for column in used) + " |" for row in rows]
    names = [*dict.fromkeys(name for name, _ in figures)]
    places = dict.fromkeys(f"{saved[name].date}; {saved[name].machine}" for name in names)
    source = f"`python -m bench {' '.join(names)}` on {', and '.join(places)}."
    noted = {figure.note: figure.work for _, figure in figures[::-1] if figure.note}
    notes = [f"- {work}: {note}" for note, work in reversed(noted.items())]
    return "\n\n".join(filter(None, ["\n".join(lines), source, "\n".join(notes)])) + "\n"


def chart(figures: list[Figure]) -> str:
    """A bar for each relay's time, on a linear scale for each workload."""
    shapes: list[str] = []
    y = 0
    for work, title in _PANELS.items():
        shown = [figure for figure in figures if figure.work == work]
        times = {"acphub": shown[0].ours} | {f.peer or "": f.theirs or 0 for f in shown}
        y += _ROW_HEIGHT + 8
        shapes.append(f'<text class="title" x="12" y="{y - 8}">{title}. Shorter is better.</text>')
        shapes += _bars(times, y)
        y += _ROW_HEIGHT * len(times)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {y + 10}" role="img">\n'
        f"<title>Time to relay each workload over WebSocket</title>\n<style>{_STYLE}</style>\n"
        '<rect class="page" width="100%" height="100%"/>\n' + "\n".join(shapes) + "\n</svg>\n"
    )


def _bars(times: dict[str, float], top: int) -> Iterator[str]:
    scale = (_WIDTH - _LABEL_WIDTH - _VALUE_WIDTH) / max(times.values())
    for row, name in enumerate(sorted(times, key=times.__getitem__)):
        length = times[name] * scale
        yield (
            f'<g class="{"ours" if name == "acphub" else "peer"}"'
            f' transform="translate({_LABEL_WIDTH} {top + row * _ROW_HEIGHT})">'
            f'<text x="-8" y="14" text-anchor="end">{escape(name)}</text>'
            f'<rect width="{length:.1f}" height="18" rx="2"/>'
            f'<text x="{length + 6:.1f}" y="14">{amount(times[name], "s")}</text></g>'
        )


if __name__ == "__main__":
    publish()
