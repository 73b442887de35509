"""Columns of untrusted text that fit the terminal."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, repeat

import click

from acphub.protocol.text import one_line, printable

_GAP = "  "
_MAX_CELL = 300
_NARROWEST = 12
_LINES_A_WRITE = 1000


def print_table(
    headers: Sequence[str],
    rows: Iterable[Sequence[object]],
    *,
    shrink: Sequence[int] = (-1,),
    right: Sequence[str] = (),
    above: Sequence[int] = (),
) -> list[int]:
    """Print aligned columns. Whole numbers and the columns named in `right` go to the right.

    On a terminal too narrow for all, the columns numbered in `shrink` are cut, the widest first.
    Returns the columns' widths. A call that gets them as `above` adds rows to the same table.
    """
    columns = list(zip(*rows, strict=True)) or [() for _ in headers]
    cells = [[header, *map(_cell, column)] for header, column in zip(headers, columns, strict=True)]
    widths = [max(map(len if _is_ascii(column) else _width, column)) for column in cells]
    if above:
        widths = list(map(max, widths, above))
    if sys.stdout.isatty() and (room := os.get_terminal_size().columns):
        for _ in range(sum(widths) + len(_GAP) * (len(widths) - 1) - room if shrink else 0):
            widest = max(shrink, key=widths.__getitem__)
            widths[widest] -= widths[widest] > _NARROWEST
    aligned = [
        _align(column, width, to_right=column[0] in right or int in map(type, values))
        for column, width, values in zip(cells, widths, columns, strict=True)
    ]
    lines = (_GAP.join(line).rstrip() + "\n" for line in zip(*aligned, strict=True))
    heading = next(lines)
    if not above:
        click.secho(heading.rstrip(), dim=True)
    while text := "".join(islice(lines, _LINES_A_WRITE)):
        sys.stdout.write(text)
    sys.stdout.flush()
    return widths


def print_fields(fields: Iterable[tuple[str, object]]) -> None:
    """Print labelled values, one a line, leaving out the empty ones."""
    shown = [(_cell(label), value) for label, value in fields if value not in (None, "")]
    width = max((_width(label) for label, _ in shown), default=0)
    for label, value in shown:
        text = printable(str(value)).replace("\n", "\n" + " " * width + _GAP)
        click.echo(click.style(_fit(label, width, False), dim=True) + _GAP + text)


def _cell(value: object) -> str:
    if type(value) is int:
        return f"{value:,}"
    text = "" if value is None else str(value)
    if len(text) <= _MAX_CELL and text.isprintable():
        return text
    return printable(one_line(text, _MAX_CELL))


def _is_ascii(column: list[str]) -> bool:
    return all(map(str.isascii, column))


def _align(column: list[str], width: int, *, to_right: bool) -> Iterator[str]:
    if _is_ascii(column) and max(map(len, column)) <= width:
        return map(str.rjust if to_right else str.ljust, column, repeat(width))
    return (_fit(text, width, to_right) for text in column)


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from wcwidth import wcswidth

    return max(wcswidth(text), 0)


def _fit(text: str, width: int, to_right: bool) -> str:
    if (used := _width(text)) > width:
        text = text[: width - 1]
        while (used := _width(text) + 1) > width:
            text = text[:-1]
        text += "…"
    padding = " " * (width - used)
    return padding + text if to_right else text + padding
