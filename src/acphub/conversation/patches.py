"""Unified diffs as ACP `diff` content that knows its place in the file."""

import re
from collections.abc import Iterable

from acphub.protocol.updates import ToolContent

_HUNK_HEADER = re.compile(r"^@@ -(\d{1,9})(?:,(\d{1,9}))? \+(\d{1,9})(?:,(\d{1,9}))? @@.*\n", re.M)


def patch_content(path: str, patch: str) -> list[ToolContent]:
    """A diff for each hunk of one file's unified patch."""
    parts = _HUNK_HEADER.split(patch)[1:]
    content = []
    for index in range(0, len(parts), 5):
        old_line, old_size, new_line, new_size, body = parts[index : index + 5]
        # An empty side is named by the line before it.
        start = int(old_line) + (old_size == "0"), int(new_line) + (new_size == "0")
        lines = _counted(body.split("\n"), int(old_size or 1), int(new_size or 1))
        content.append(hunk_content(path, lines, start))
    return content


def hunk_content(path: str, lines: Iterable[str], start: tuple[int, int] | None) -> ToolContent:
    """A hunk's marked lines as a diff. `start` has the numbers of its first old and new line."""
    old: list[str] = []
    new: list[str] = []
    mark = ""
    for line in lines:
        if line.startswith("\\"):
            for side in {" ": (old, new), "-": (old,), "+": (new,)}.get(mark, ()):
                side[-1] = side[-1].removesuffix("\n")
            continue
        mark, text = line[:1] or " ", line[1:] + "\n"
        if mark in " -":
            old.append(text)
        if mark in " +":
            new.append(text)
    diff = ToolContent("diff", path=path, old_text="".join(old), new_text="".join(new))
    if start:
        diff.meta = {"acphub": {"oldLine": start[0], "newLine": start[1]}}
    return diff


def whole_file(path: str, old: str | None, new: str | None) -> ToolContent:
    """None is for a file that does not exist."""
    kind = "delete" if new is None else "add" if old is None else "modify"
    return ToolContent("diff", path=path, old_text=old, new_text=new or "", meta={"kind": kind})


def moved(diffs: list[ToolContent], old_path: str, path: str) -> list[ToolContent]:
    """A file's diffs, given that it was also renamed."""
    diffs = diffs or [ToolContent("diff", old_text="", new_text="")]
    for diff in diffs:
        place = (diff.meta or {}).get("acphub", {})
        diff.path, diff.meta = path, {"acphub": place | {"oldPath": old_path}}
    return diffs


def _counted(lines: list[str], old: int, new: int) -> Iterable[str]:
    """The lines that a hunk's header announces. Whatever follows them is no part of it."""
    for line in lines:
        if not line.startswith("\\"):
            if old <= 0 and new <= 0:
                return
            old -= not line.startswith("+")
            new -= not line.startswith("-")
        yield line
