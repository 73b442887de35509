"""Outcomes as the lines of a table, each printed as soon as its case ends."""

import click

from acphub.protocol.limits import MIB
from acphub.protocol.text import printable
from acphub.stress.cases import Outcome

_COLUMNS = "{:<12} {:<18} {:>9} {:>8} {:>10} {:>18}  {}"


def heading(target: str) -> str:
    names = _COLUMNS.format(
        "SCENARIO", "CASE", "TIME", "COUNT", "SIZE", "MEMORY (GROWTH)", "RESULT"
    )
    return f"{click.style(printable(target), bold=True)}\n{click.style(names, dim=True)}"


def row(outcome: Outcome) -> str:
    if outcome.failures:
        verdict = click.style("FAIL", fg="red", bold=True)
    elif outcome.skipped:
        verdict = click.style(f"skipped: {outcome.skipped}", fg="yellow")
    else:
        verdict = click.style("ok", fg="green")
    memory = ""
    if outcome.memory_peak and outcome.memory_growth is not None:
        memory = f"{outcome.memory_peak / MIB:,.0f} MiB (+{outcome.memory_growth / MIB:,.0f})"
    cells = _COLUMNS.format(
        outcome.scenario,
        outcome.case,
        "" if outcome.seconds is None else f"{outcome.seconds:.3f} s",
        "" if outcome.skipped else f"{outcome.count:,}",
        f"{outcome.bytes / 1e6:,.1f} MB" if outcome.bytes else "",
        memory,
        verdict,
    )
    details = (f"\n    {check}: {printable(found)}" for check, found in outcome.failures.items())
    return cells + "".join(details)


def summary(outcomes: list[Outcome]) -> str:
    failed = sum(bool(outcome.failures) for outcome in outcomes)
    skipped = sum(bool(outcome.skipped) for outcome in outcomes)
    passed = len(outcomes) - failed - skipped
    return f"{passed} passed, {failed} failed" + (f", {skipped} skipped" if skipped else "")
