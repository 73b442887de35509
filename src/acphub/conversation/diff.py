"""Unified diff lines for a tool call's file change, for every renderer."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator
from operator import itemgetter
from typing import Any, Literal, NamedTuple

CONTEXT_LINES = 3
# difflib is quadratic at worst. Texts with more pairs of lines than this are cut into regions.
SMALL_PAIRS = 40_000
# A region with more than this is shown as removed and added whole, which is still a correct diff.
MAX_COMPARED_PAIRS = 25_000_000

_Opcode = tuple[str, int, int, int, int]
_Mark = Literal["@", " ", "-", "+", "\\"]


class DiffLine(NamedTuple):
    """One line without its line end. The mark `@` is a hunk header, `\\` a remark."""

    mark: _Mark
    text: str
    old_number: int | None = None
    new_number: int | None = None

    def __str__(self) -> str:
        return self.text if self.mark == "@" else self.mark + self.text


def diff_lines(
    old_text: str | None, new_text: str, start: tuple[int, int] | None = (1, 1)
) -> Iterator[DiffLine]:
    """Yield the hunks that turn `old_text` (None for a new file) into `new_text`.

    `start` has the numbers of the two texts' first lines. Without it, nothing is numbered.
    """
    old, new = _lines(old_text or ""), _lines(new_text)
    old_first, new_first = start or (1, 1)

    def line(mark: _Mark, text: str, old_at: int | None, new_at: int | None) -> Iterator[DiffLine]:
        yield DiffLine(
            mark,
            text.removesuffix("\n"),
            None if start is None or old_at is None else old_first + old_at,
            None if start is None or new_at is None else new_first + new_at,
        )
        if not text.endswith("\n"):
            yield DiffLine("\\", " No newline at end of file")

    for hunk in _hunks(_changes(old, new)):
        old_start = max(hunk[0][1] - CONTEXT_LINES, 0)
        new_start = hunk[0][3] - (hunk[0][1] - old_start)
        old_end = min(hunk[-1][2] + CONTEXT_LINES, len(old))
        new_end = hunk[-1][4] + (old_end - hunk[-1][2])
        before, after = _span(old_first, old_start, old_end), _span(new_first, new_start, new_end)
        yield DiffLine("@", f"@@ -{before} +{after} @@" if start else "@@")
        done = old_start
        for _, old_from, old_to, new_from, new_to in [
            *hunk,
            ("end", old_end, old_end, new_end, new_end),
        ]:
            for index in range(done, old_from):
                yield from line(" ", old[index], index, index + new_from - old_from)
            for index in range(old_from, old_to):
                yield from line("-", old[index], index, None)
            for index in range(new_from, new_to):
                yield from line("+", new[index], None, index)
            done = old_to


def _lines(text: str) -> list[str]:
    # Not str.splitlines(), which also breaks at form feeds and Unicode separators.
    *whole, rest = text.split("\n")
    return [line + "\n" for line in whole] + ([rest] if rest else [])


def _changes(old: list[str], new: list[str]) -> Iterator[_Opcode]:
    old_at = new_at = 0
    anchors = _anchors(old, new) if len(old) * len(new) > SMALL_PAIRS else []
    for old_end, new_end in [*anchors, (len(old), len(new))]:
        if (old_at, new_at) != (old_end, new_end):
            for tag, a, b, c, d in _compare(old[old_at:old_end], new[new_at:new_end]):
                yield tag, old_at + a, old_at + b, new_at + c, new_at + d
        old_at, new_at = old_end + 1, new_end + 1


def _anchors(old: list[str], new: list[str]) -> list[tuple[int, int]]:
    """As in patience diff: the longest rising run of lines that are once in each text."""
    in_old, in_new = Counter(old), Counter(new)
    places = {line: index for index, line in enumerate(new) if in_old[line] == in_new[line] == 1}
    # For each length, the run that ends earliest in `new`, as (new index, old index, run before).
    runs: list[Any] = []
    for index, line in enumerate(old):
        if line in places:
            length = bisect_left(runs, places[line], key=itemgetter(0))
            runs[length : length + 1] = [
                (places[line], index, runs[length - 1] if length else None)
            ]
    anchors, run = [], runs[-1] if runs else None
    while run:
        new_index, old_index, run = run
        anchors.append((old_index, new_index))
    return anchors[::-1]


def _compare(old: list[str], new: list[str]) -> list[_Opcode]:
    from difflib import SequenceMatcher  # Most commands show no diff.

    if old == new:
        return []
    shortest = min(len(old), len(new))
    head = next((i for i in range(shortest) if old[i] != new[i]), shortest)
    tail = next((i for i in range(shortest - head) if old[~i] != new[~i]), shortest - head)
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    if len(old) * len(new) > MAX_COMPARED_PAIRS:
        return [("replace", head, head + len(old), head, head + len(new))]
    return [
        (tag, head + old_from, head + old_to, head + new_from, head + new_to)
        for tag, old_from, old_to, new_from, new_to in SequenceMatcher(None, old, new).get_opcodes()
        if tag != "equal"
    ]


def _hunks(changes: Iterable[_Opcode]) -> list[list[_Opcode]]:
    hunks: list[list[_Opcode]] = []
    for change in changes:
        if not hunks or change[1] - hunks[-1][-1][2] > 2 * CONTEXT_LINES:
            hunks.append([])
        hunks[-1].append(change)
    return hunks


def _span(first: int, start: int, end: int) -> str:
    if end - start == 1:
        return str(first + start)
    # An empty span is named by the line before it.
    return f"{first + start - (end == start)},{end - start}"
