"""Cuts streamed Markdown into short sections that render on their own.

Only the last section can still change, so a delta costs at most one section's work, whatever came
before. The cuts depend on the text alone, never on how it was delivered.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

#: A section ends at the first paragraph break past this many characters,
SOFT_LIMIT = 1024
#: or else at the last line end before this many, if possible one that no indented line follows.
HARD_LIMIT = 4096

_BREAK = re.compile(r"\n\r?\n(?=\S)")
_FENCE = re.compile(r"^([ \t]*(?:(?:[-*+]|\d{1,9}[.)]) +)?)(`{3,}(?=[^`\n]*$)|~{3,})(.*)$", re.M)
_LAST_UNINDENTED = re.compile(r".*\n(?=\S)", re.S)
_TABLE_HEAD = re.compile(r"^[^\n|]*+\|[^\n]*+\n(?=[^\n]*\|)[ |:]*+-[ |:-]*+\n", re.M)


class Fence(NamedTuple):
    indent: int
    marker: str
    language: str
    #: Where its code starts in the section before, if that one opened it.
    start: int | None = None


class Section(NamedTuple):
    text: str
    #: The code fence that is open where the text starts.
    fence: Fence | None = None
    #: The header of the table that the text continues.
    table_head: str = ""


class Splitter:
    def __init__(self) -> None:
        #: The section that is still growing.
        self.tail = Section("")

    def feed(self, text: str) -> list[Section]:
        """Take more text, and return the sections that it completes."""
        text, start, complete = self.tail.text + text, 0, []
        _, fence, table_head = self.tail
        while (end := _cut(text, start)) is not None:
            section = Section(text[start:end], fence, table_head)
            complete.append(section)
            fence = _fence_after(section)
            table_head = "" if fence else _table_head_after(section)
            start = end
        self.tail = Section(text[start:], fence, table_head)
        return complete


def _closing(text: str, fence: Fence, start: int = 0) -> re.Match[str] | None:
    """The line of `text` that closes `fence`."""
    for line in _FENCE.finditer(text, start):
        lead, marker, rest = line.groups()
        is_bare = not (lead + rest).strip()
        if is_bare and marker.startswith(fence.marker) and len(lead) < fence.indent + 4:
            return line
    return None


def fenced_code(sections: Sequence[Section], index: int) -> str:
    """All the code in the fence that is open at the start of `sections[index]`."""
    fence = sections[index].fence if index < len(sections) else None
    while fence and fence.start is None:
        index -= 1
        fence = sections[index].fence
    if fence is None:
        return ""
    text = "".join(section.text for section in sections[index - 1 :])[fence.start :]
    return split_at_closing(text, fence)[0]


def split_at_closing(text: str, fence: Fence) -> tuple[str, str]:
    """The code at the start of `text`, and what follows the fence's end."""
    closing = _closing(text, fence)
    code, rest = (text[: closing.start()], text[closing.end() :]) if closing else (text, "")
    return re.sub(rf"(?m)^ {{1,{fence.indent}}}", "", code) if fence.indent else code, rest


def line_cut(text: str, start: int) -> int:
    """Where a section that begins at `start` ends at the latest."""
    limit = start + HARD_LIMIT
    if len(text) <= limit:
        return len(text)
    earliest = start + SOFT_LIMIT
    return text.rfind("\n", earliest, limit) + 1 or text.rfind(" ", earliest, limit) + 1 or limit


def _cut(text: str, start: int) -> int | None:
    earliest, limit = start + SOFT_LIMIT, start + HARD_LIMIT
    if found := _BREAK.search(text, earliest, limit):
        return found.end()
    if len(text) <= limit:
        return None
    # At the start of a section, a nested list item would be taken for indented code.
    found = _LAST_UNINDENTED.match(text, earliest, limit)
    return found.end() if found else line_cut(text, start)


def _fence_after(section: Section) -> Fence | None:
    text, fence = section.text, section.fence and section.fence._replace(start=None)
    if "```" not in text and "~~~" not in text:
        return fence
    start = 0
    while line := _closing(text, fence, start) if fence else _FENCE.search(text, start):
        language = "".join(line[3].split()[:1])
        fence = None if fence else Fence(len(line[1]), line[2], language, line.end() + 1)
        start = line.end()
    return fence


def _table_head_after(section: Section) -> str:
    paragraph = (section.table_head + section.text).replace("\r", "").rpartition("\n\n")[2]
    heads = _TABLE_HEAD.findall(paragraph)
    ends_in_row = "|" in paragraph.rstrip("\n").rpartition("\n")[2]
    return heads[-1] if heads and ends_in_row and len(heads[-1]) <= SOFT_LIMIT else ""
