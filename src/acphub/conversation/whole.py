"""Finished items with their streamed content, in order, for readers that do not stream."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import TypeAlias

import msgspec

from acphub.conversation.fold import Fold
from acphub.conversation.items import Appended, Began, Change, Ended, Item, ToolCall
from acphub.protocol.messages import Entry
from acphub.protocol.updates import ContentBlock

#: An open item holds back the ones after it. Past this many, it comes out as it stands.
MAX_WAITING_ITEMS = 256
#: `whole_items` holds back this many more, so that a late update still finds its call.
LATE_ITEMS = 16
#: Longer content comes out in several `Whole`s of the same item.
MAX_CHARACTERS = 4_000_000

#: A journal's entries, one for each position.
Batches: TypeAlias = Iterable[Iterable[Entry | None]]


class Whole(msgspec.Struct):
    """An item and what was appended to it."""

    item: Item
    #: The position where `parts` starts.
    position: int
    parts: list[str | ContentBlock] = []
    characters: int = 0
    #: An earlier `Whole` has the start of this item.
    continued: bool = False
    ended: bool = False

    def content(self) -> Iterator[str | ContentBlock]:
        """The parts, with neighbouring text joined."""
        for is_text, run in groupby(self.parts, lambda part: isinstance(part, str)):
            parts = list(run)
            yield from ["".join(map(str, parts))] if is_text else parts

    @property
    def text(self) -> str:
        """A message's text, or a tool call's terminal output."""
        return "".join(part for part in self.parts if isinstance(part, str))


class Collector:
    """Gathers changes into `Whole`s, in bounded memory and without losing a change."""

    def __init__(self, held: int = 0) -> None:
        """The last `held` items wait even if they have ended, until `rest` takes them."""
        self._held = held
        self._waiting: dict[Item, Whole] = {}

    def reopen(self, call_id: str) -> ToolCall | None:
        """For `Fold`: the latest call with this id, if it has not come out yet."""
        calls = (item for item in reversed(self._waiting) if isinstance(item, ToolCall))
        call = next((call for call in calls if call.tool_call_id == call_id), None)
        if call is not None:
            self._waiting[call].ended = False
        return call

    def rest(self) -> list[Whole]:
        return [self._waiting.pop(item) for item in list(self._waiting)]

    def feed(self, changes: Iterable[Change]) -> Iterator[Whole]:
        waiting = self._waiting
        for change in changes:
            item = change.item
            whole = waiting.get(item)
            if whole is None:
                if isinstance(change, Ended):
                    continue
                position = change.position if isinstance(change, Appended) else item.last_position
                whole = Whole(item, position, continued=not isinstance(change, Began))
                waiting[item] = whole
            if isinstance(change, Appended):
                whole.parts.append(change.content)
                whole.characters += content_size(change.content)
            whole.ended = isinstance(change, Ended)
            while waiting and (
                (len(waiting) > self._held and next(iter(waiting.values())).ended)
                or len(waiting) > MAX_WAITING_ITEMS
                or (whole.characters > MAX_CHARACTERS and item in waiting)
            ):
                yield waiting.pop(next(iter(waiting)))


def content_size(content: str | ContentBlock) -> int:
    if isinstance(content, str):
        return len(content)
    resource = content.resource or {}
    return len(content.data or str(resource.get("text") or resource.get("blob") or ""))


def whole_items(batches: Batches, position: int = 0) -> Iterator[Whole]:
    """Fold batches of entries, the first of which is at `position`, to the end."""
    collector = Collector(LATE_ITEMS)
    fold = Fold(position, collector.reopen)
    for entries in batches:
        yield from collector.feed(fold.feed(entries))
    yield from collector.feed(fold.finish())
    yield from collector.rest()
