"""What a tool call did to files, tidied once for every renderer.

ACP's `diff` has an old and a new text, and does not say whether they are the whole file or a part
of it. So lines are numbered only where something else tells their place:

- `_meta.acphub` with `oldLine` and `newLine`, which imports write. `oldPath` there is a rename.
- `_meta.kind`, with which Codex and Gemini CLI mark a whole file.
- A location with a line for each diff, which Claude's adapter sends after an edit.
"""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from acphub.conversation.diff import DiffLine, diff_lines
from acphub.conversation.items import ToolCall
from acphub.protocol.updates import ToolContent

_WHOLE_FILE_KINDS = ("add", "delete", "modify")


class _Hunk(NamedTuple):
    old: str
    new: str
    #: The numbers of the first old and new line, if they are known.
    start: tuple[int, int] | None


class FileChange(NamedTuple):
    """One file's part in a call. Equal changes compare equal."""

    path: str
    #: Where the file was before it was renamed.
    old_path: str | None
    is_deleted: bool
    hunks: tuple[_Hunk, ...]

    @property
    def label(self) -> str:
        if self.old_path:
            return f"{self.old_path} → {self.path}"
        return f"{self.path} (deleted)" if self.is_deleted else self.path

    def lines(self) -> Iterator[DiffLine]:
        for hunk in self.hunks:
            yield from diff_lines(*hunk)

    def patch_header(self) -> list[str]:
        after = "/dev/null" if self.is_deleted else self.path
        return [f"--- {self.old_path or self.path}", f"+++ {after}"]


def file_changes(call: ToolCall) -> list[FileChange]:
    diffs = [part for part in call.content if part.type == "diff"]
    changes = []
    placed = zip(diffs, _claudes_lines(call, diffs), strict=True)
    for file, parts in groupby(placed, lambda each: _file(each[0])):
        hunks, shift = [], 0
        for part, line in parts:
            hunks.append(hunk := _hunk(part, None if line is None else (line - shift, line)))
            shift += hunk.new.count("\n") - hunk.old.count("\n")
        changes.append(FileChange(*file, tuple(hunks)))
    return changes


def _claudes_lines(call: ToolCall, diffs: list[ToolContent]) -> list[int | None]:
    # pi also gives a line, but that of the edit, beside the whole file. Its input has `path`.
    is_claudes = isinstance(call.raw_input, dict) and "file_path" in call.raw_input
    if is_claudes and [place.path for place in call.locations] == [diff.path for diff in diffs]:
        return [place.line for place in call.locations]
    return [None] * len(diffs)


def _file(diff: ToolContent) -> tuple[str, str | None, bool]:
    is_deleted = (diff.meta or {}).get("kind") == "delete"
    match diff.meta:
        case {"acphub": {"oldPath": str(old_path)}}:
            return diff.path or "", old_path, is_deleted
    return diff.path or "", None, is_deleted


def _hunk(diff: ToolContent, start: tuple[int, int] | None) -> _Hunk:
    old, new = diff.old_text or "", diff.new_text or ""
    match diff.meta:
        case {"acphub": {"oldLine": int(old_line), "newLine": int(new_line)}}:
            return _Hunk(old, new, (old_line, new_line))
        case {"kind": kind} if kind in _WHOLE_FILE_KINDS:
            return _Hunk(old, new, (1, 1))
    if start is None and diff.old_text is None:
        start = 1, 1
    # A part of a file may stop anywhere, so a missing line end means nothing.
    return _Hunk(_ended(old), _ended(new), start)


def _ended(text: str) -> str:
    return text + "\n" if text and not text.endswith("\n") else text
