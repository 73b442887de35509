"""Cutting a conversation into passages, the units that are indexed and matched.

A journal is read in many passes, and a pass may end in the middle of a word. A `Bookmark` lets the
next pass take up the passages that were open.
"""

import posixpath
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import Any, Protocol, cast, get_args

import msgspec

from acphub.conversation.describe import block_text, tool_texts
from acphub.conversation.fold import MAX_OPEN_ITEMS, Fold
from acphub.conversation.items import (
    Appended,
    Began,
    Changed,
    Ended,
    Item,
    Message,
    Note,
    Plan,
    Text,
    ToolCall,
    TurnEnd,
)
from acphub.protocol.events import Event, FilesChanged
from acphub.protocol.history import Kind
from acphub.protocol.messages import Entry
from acphub.store.search.query import MAX_QUERY_CHARACTERS

PASSAGE_CHARACTERS = 64_000
# Neighbours share this much, so that any phrase is whole in one of them.
_OVERLAP = MAX_QUERY_CHARACTERS + 200
_NOT_A_WORD = re.compile(r"[\W_]")
# Bounds `lengths` where much else comes between two pieces of a command's output.
_MAX_ENTRIES = 200_000
# An imported or a peer's event may claim any time.
_LATEST = 1 << 47

#: The item of a passage that is not from the journal.
NO_ITEM = -1
# The kinds of tool call that change the files they name.
_CHANGING = ("edit", "delete", "move")
_MAX_PATH = 4096

_EVENTS = frozenset(get_args(Event))
_TOOL_FIELDS: dict[Kind, tuple[str, ...]] = {
    "command": ("title", "raw_input", "locations"),
    "output": ("content", "raw_output"),
}


class Passage(msgspec.Struct):
    kind: Kind
    #: The position where its message or tool call began.
    item: int
    at: int
    #: The position of the entry that its text starts in.
    position: int
    text: str = ""
    #: How much of the text each entry from `position` on gave, if there are several.
    lengths: list[int] = []
    #: Where it starts in `tool_text` of that one entry, if it is cheap to read from there again.
    offset: int | None = None

    def position_of(self, offset: int) -> int:
        return self.position + bisect_right([*accumulate(self.lengths[:-1])], offset)


class Bookmark(msgspec.Struct, omit_defaults=True):
    #: The time of the last event.
    at: int = 0
    #: For each item that may go on: where it began, and the id of its unfinished passage.
    open: dict[str, tuple[int, int | None]] = {}
    #: Where the unfinished calls that change files began.
    changing: set[int] = set()
    #: The session's folder, for paths that are relative to it.
    cwd: str = ""


class Shelf(Protocol):
    def add(self, passage: Passage) -> int:
        """Index a passage, and return its id."""

    def take(self, passage_id: int) -> Passage:
        """Remove a passage of an earlier pass, and return it."""

    def touch(self, item: int, paths: Iterable[str]) -> None:
        """Note that an item changes these files."""

    def untouch(self, item: int) -> None:
        """It did not change them after all."""


class _Open(msgspec.Struct):
    key: str
    item: int
    at: int
    #: Streamed text that is not on the shelf yet, or the id under which an earlier pass put it.
    stream: Passage | int | None = None
    #: For each field of a tool call: the entry that set it, or None if that is too large to reread.
    sources: dict[str, int | None] = {}


class Cutter:
    """One pass over a journal, for the passages of some kinds. It updates `bookmark`."""

    def __init__(
        self, kinds: tuple[Kind, ...], position: int, bookmark: Bookmark, shelf: Shelf
    ) -> None:
        self._kinds = kinds
        self._fold = Fold(position)
        self._bookmark = bookmark
        self._shelf = shelf
        self._open: dict[Item, _Open] = {}
        self._last_plan = ""

    def feed(self, entries: list[Entry | None], *, large: bool) -> None:
        """Take the next entries. `large` says that they are too costly to read for a snippet."""
        first = self._fold.position
        for change in self._fold.feed(entries):
            item = change.item
            if isinstance(change, Began):
                self._begin(item)
            if (state := self._open.get(item)) is None:
                continue
            if isinstance(change, Appended):
                joined = entries[change.position - first : item.last_position - first + 1]
                self._append(state, change, joined)
            elif isinstance(change, Ended):
                self._end(item)
            elif isinstance(item, ToolCall):
                # Emptying a field counts too: the entry that filled it no longer gives the text.
                given = (name for name in item.__struct_fields__ if getattr(item, name))
                fields = change.fields if isinstance(change, Changed) else given
                state.sources |= dict.fromkeys(fields, None if large else item.last_position)
        if "output" in self._kinds:
            self._note_checkpoints(first, entries)
        times = (cast("Event", entry).at for entry in reversed(entries) if type(entry) in _EVENTS)
        self._bookmark.at = next(times, self._bookmark.at)

    def finish(self) -> None:
        """Shelve the open items as they stand."""
        for item, state in [*self._open.items()]:
            self._bookmark.open[state.key] = (state.item, self._end(item))
        self._bookmark.open = dict([*self._bookmark.open.items()][-MAX_OPEN_ITEMS:])

    def _begin(self, item: Item) -> None:
        bookmark = self._bookmark
        kind = _kind_of(item)
        key = f"{kind}:{getattr(item, 'message_id', None) or getattr(item, 'tool_call_id', '')}"
        earlier = bookmark.open.pop(key, None)
        if isinstance(item, TurnEnd):
            bookmark.open.clear()
            bookmark.changing.clear()
        elif bookmark.open and not (isinstance(item, ToolCall) and item.partial):
            bookmark.open = {k: v for k, v in bookmark.open.items() if k.startswith("output:")}
        if kind in self._kinds:
            began, stream = earlier if earlier and item.partial else (item.position, None)
            self._open[item] = _Open(
                key, began, min(max(item.at or bookmark.at, 0), _LATEST), stream
            )

    def _append(self, state: _Open, change: Appended, entries: list[Any]) -> None:
        text = change.content
        if not isinstance(text, str):
            text = f"\n{block_text(text)}\n" if text.type.startswith("resource") else "\n"
        stream = self._shelf.take(state.stream) if isinstance(state.stream, int) else state.stream
        if stream is not None and change.position - stream.position > _MAX_ENTRIES:
            self._shelf.add(stream)
            stream = None
        if stream is None:
            kind = _kind_of(change.item)
            assert kind is not None
            stream = Passage(kind, state.item, state.at, change.position)
        stream.text += text
        stream.lengths += [0] * (change.position - stream.position - len(stream.lengths))
        stream.lengths += [len(e.content.text) for e in entries] if entries[1:] else [len(text)]
        if len(stream.text) > PASSAGE_CHARACTERS:
            pieces = _pieces(stream)
            stream = next(pieces)
            for following in pieces:
                self._shelf.add(stream)
                stream = following
        state.stream = stream

    def _end(self, item: Item) -> int | None:
        """Shelve what is left of an item, and return the id of its last streamed passage."""
        state = self._open.pop(item)
        if isinstance(item, ToolCall):
            for kind, fields in _TOOL_FIELDS.items():
                sources = {state.sources[name] for name in fields if name in state.sources}
                self._add_whole(kind, state, tool_text(item, kind), sources, item.last_position)
            self._note_files(item, state.item)
        elif isinstance(item, TurnEnd | Note):
            self._add_whole("error", state, _trouble(item), {None}, item.position)
        elif isinstance(item, Plan):
            text = item.markdown or "\n".join(entry.content for entry in item.entries)
            if text != self._last_plan:  # A plan is sent again each time a step is ticked off.
                self._add_whole("thought", state, text, {None}, item.last_position)
            self._last_plan = text
        return self._shelf.add(state.stream) if isinstance(state.stream, Passage) else state.stream

    def _note_files(self, call: ToolCall, item: int) -> None:
        """A later pass sees only a call's later updates, which may lack its kind."""
        changing = self._bookmark.changing
        paths = [part.path for part in call.content if part.type == "diff" and part.path]
        if not (paths or call.kind in _CHANGING or item in changing):
            return
        (changing.discard if call.finished else changing.add)(item)
        if call.status == "failed":
            self._shelf.untouch(item)
            return
        paths += [location.path for location in call.locations]
        whole = (posixpath.join(self._bookmark.cwd, it) for it in paths if len(it) < _MAX_PATH)
        self._shelf.touch(item, map(posixpath.normpath, whole))

    def _note_checkpoints(self, first: int, entries: list[Entry | None]) -> None:
        """They also see what commands change. A worktree's file counts as its project's too."""
        for position, entry in enumerate(entries, first):
            if type(entry) is FilesChanged:
                for root in filter(None, (entry.root, entry.project)):
                    self._shelf.touch(position, (posixpath.join(root, it) for it in entry.paths))

    def _add_whole(
        self, kind: Kind, state: _Open, text: str, sources: set[int | None], last: int
    ) -> None:
        position = max((last if source is None else source for source in sources), default=last)
        for start, end in spans(text):
            offset = start if sources == {position} else None
            passage = Passage(kind, state.item, state.at, position, text[start:end], [], offset)
            self._shelf.add(passage)


def _kind_of(item: Item) -> Kind | None:
    if isinstance(item, Message):
        return "prompt" if item.role == "user" else "answer"
    if isinstance(item, Text | Plan):
        return "thought"
    if isinstance(item, TurnEnd | Note):
        return "error" if _trouble(item) else None
    return "output" if isinstance(item, ToolCall) else None


def _trouble(item: TurnEnd | Note) -> str:
    if isinstance(item, Note):
        return "" if item.level == "info" else item.text
    return "\n".join([item.error.message, *_strings(item.error.data)]) if item.error else ""


def spans(text: str, start: int = 0) -> Iterator[tuple[int, int]]:
    """Overlapping ranges of at most a passage's length that cover `text`, cut between words."""

    def cut_near(at: int) -> int:
        gap = _NOT_A_WORD.search(text, at - 100, at)
        return gap.start() if gap else at

    while len(text) - start > PASSAGE_CHARACTERS:
        end = cut_near(start + PASSAGE_CHARACTERS)
        yield start, end
        start = cut_near(end - _OVERLAP)
    if text:
        yield start, len(text)


def _pieces(stream: Passage) -> Iterator[Passage]:
    ends = [*accumulate(stream.lengths)]
    for start, end in spans(stream.text):
        first, last = bisect_right(ends, start), bisect_left(ends, end)
        lengths = [ends[first] - start, *stream.lengths[first + 1 : last + 1]]
        yield msgspec.structs.replace(
            stream, position=stream.position + first, text=stream.text[start:end], lengths=lengths
        )


def tool_text(call: ToolCall, kind: Kind) -> str:
    """What a call was given (`command`), or gave back apart from its terminal (`output`)."""
    if kind == "command":
        given = [*_strings(call.raw_input), *(location.path for location in call.locations)]
        rest = [text for text in dict.fromkeys(given) if text not in call.title]
        return "\n".join(filter(None, [call.title, *rest]))
    if not call.content and not isinstance(call.raw_output, str):
        return "\n".join(_strings(call.raw_output))
    texts = [*tool_texts(call)]
    for part in call.content:
        if part.type == "diff":
            kept = set((part.new_text or "").splitlines())
            removed = [line for line in (part.old_text or "").splitlines() if line not in kept]
            texts += [part.path or "", part.new_text or "", *removed]
    return "\n".join(texts)


def _strings(value: object) -> Iterator[str]:
    """The strings in a JSON value, in order. As JSON text, `\\n` would join the word after it."""
    pending = [value]
    while pending:
        match pending.pop():
            case str(text):
                yield text
            case dict(fields):
                pending += reversed(fields.values())
            case list(values):
                pending += reversed(values)
