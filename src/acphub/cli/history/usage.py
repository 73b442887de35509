"""`acphub usage`."""

import csv
import sys
from collections import Counter
from datetime import tzinfo
from operator import attrgetter
from typing import Any, get_args

import click
import msgspec

from acphub.cli.common import call, command, hub_option, json_option, note, print_json
from acphub.cli.history.filters import note_behind, scope_options, scope_params
from acphub.cli.terminal import wording
from acphub.cli.terminal.table import print_table
from acphub.protocol.history import USAGE, Group, Spent, Usage
from acphub.protocol.rows import Tokens
from acphub.protocol.text import printable

_FIGURES = ("sessions", "input", "cache read", "cache write", "output", "total", "cost")
_NAMED = 5
_FORMULA_STARTS = ("=", "+", "-", "@", "＝", "＋", "－", "＠")


@command(
    "acphub usage --since 30d",
    "acphub usage --by project --by model",
    "acphub usage --by session --folder . --csv > usage.csv",
)
@click.option(
    "--by",
    "groups",
    type=click.Choice(get_args(Group)),
    multiple=True,
    default=["day"],
    help="What to add up by; the default is day. Repeat it to subdivide.",
)
@scope_options
@click.option("--timezone", metavar="ZONE", help="Such as UTC or Asia/Tokyo, for days and dates.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV for a spreadsheet.")
@hub_option
@json_option
def usage(
    groups: tuple[Group, ...],
    timezone: str | None,
    as_csv: bool,
    hub: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Add up the tokens and dollars of live and imported sessions.

    The four counts do not overlap: input leaves out cached tokens, and output includes reasoning.
    A blank is a count that the agent did not report. Costs are at API prices, whatever your plan.
    """
    if as_csv and as_json:
        raise click.UsageError("Choose one of --csv and --json.")
    by = [*dict.fromkeys(groups)]
    params = scope_params(options, _zone(timezone)) | {"by": by, "timezone": timezone}
    params.pop("waitFor", None)  # Usage is complete long before tool output is indexed.
    first = page = call(hub, USAGE, params, Usage)
    rows = [*page.rows]
    while page.next_cursor:
        page = call(hub, USAGE, params | {"cursor": page.next_cursor}, Usage)
        rows += page.rows
    _sort(rows, by)
    fields = [f for name in by for f in (("session_id", "title") if name == "session" else [name])]
    if as_json:
        print_json(*rows)
    elif as_csv:
        _print_csv(rows, fields)
    elif rows:
        _print_table(rows, fields, first.total)
        _note_unpriced(first.unpriced_models)
    elif not first.behind:
        note("No usage was found. `acphub import` brings in the agents' earlier sessions.")
    if first.behind:
        note_behind(first.behind, "tokens")


def _note_unpriced(models: list[str | None]) -> None:
    if models:
        names = ", ".join(model or "unknown" for model in models[:_NAMED])
        more = " and others" * (len(models) > _NAMED)
        note(f'No price for {names}{more}. Add one in config.toml, as [prices."MODEL"].')


def _zone(name: str | None) -> tzinfo | None:
    if name is None:
        return None
    from acphub.protocol.zones import zone_named

    return zone_named(name)


def _total(tokens: Tokens) -> int:
    return sum(filter(None, msgspec.structs.astuple(tokens)))


def _sort(rows: list[Spent], by: list[Group]) -> None:
    """Days in order, and other groups with the dearest first, each within the group before it."""
    for name in reversed(by):
        label_of = attrgetter("session_id" if name == "session" else name)
        costs: Counter[object] = Counter()
        sizes: Counter[object] = Counter()
        if name not in ("day", "month"):
            for row in rows:
                costs[label_of(row)] += round((row.cost or 0) * 1e6)
                sizes[label_of(row)] += _total(row.tokens)
        rows.sort(key=lambda row: (-costs[label := label_of(row)], -sizes[label], label or ""))


def _numbers(row: Spent) -> tuple[int | None, ...]:
    return (row.sessions, *msgspec.structs.astuple(row.tokens), _total(row.tokens))


def _print_table(rows: list[Spent], fields: list[str], total: Spent) -> None:
    def label(row: Spent, field: str) -> str | None:
        text: str | None = getattr(row, field)
        if field == "project" and text:
            return wording.folder(text)
        return text if field == "title" else text or "unknown"

    def figures(row: Spent) -> list[object]:
        return [*_numbers(row), wording.dollars(row.cost, row.unpriced)]

    lines = [[*(label(row, field) for field in fields), *figures(row)] for row in rows]
    if len(rows) > 1:
        lines.append(["total", *[None] * (len(fields) - 1), *figures(total)])
    headers = [name.removesuffix("_id").upper() for name in (*fields, *_FIGURES)]
    shrink = [number for number, field in enumerate(fields) if field not in ("day", "month")]
    print_table(headers, lines, shrink=shrink, right=["COST"])


def _print_csv(rows: list[Spent], fields: list[str]) -> None:
    writer = csv.writer(sys.stdout)
    writer.writerow([name.replace(" ", "_") for name in (*fields, *_FIGURES, "unpriced")])
    for row in rows:
        cost = None if row.cost is None else f"{row.cost:.6f}"
        labels = (_cell(getattr(row, field)) for field in fields)
        writer.writerow([*labels, *_numbers(row), cost, row.unpriced])


def _cell(text: str | None) -> str:
    """Text that a spreadsheet shows, and does not run as a formula."""
    cell = printable(" ".join((text or "").split()))
    return "'" + cell if cell.startswith(_FORMULA_STARTS) else cell
