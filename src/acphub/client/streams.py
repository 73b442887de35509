"""Reading a session: one turn, a replay, or all that happens."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from itertools import dropwhile
from typing import Any, NamedTuple, TypeAlias, cast, get_args
from weakref import WeakValueDictionary, finalize

import msgspec

from acphub.client.asks import Ask, Elicitation, PermissionRequest, denial
from acphub.client.delivery.backlog import Backlog
from acphub.client.delivery.channel import Began, Channel, Finished, Marker, Outcome
from acphub.conversation.answer import LastMessage
from acphub.protocol import events, updates
from acphub.protocol.framer import LineDecoder, split_lines
from acphub.protocol.jsonrpc import Json, decode_params
from acphub.protocol.messages import Entry, decode_entries
from acphub.protocol.updates import Update

#: What a stream yields. Events come only from a hub, and only if asked for.
Item: TypeAlias = Update | Ask | events.Event

_EVENT_TYPES = frozenset(get_args(events.Event))
_ASKS = (PermissionRequest, Elicitation)
# Of what precedes a turn, this is not part of someone else's.
_NOT_CONVERSATION = (
    *_ASKS,
    updates.AvailableCommandsUpdate,
    updates.ConfigOptionUpdate,
    updates.CurrentModeUpdate,
    updates.SessionInfoUpdate,
    updates.UsageUpdate,
    events.Noted,
)


class Detail(NamedTuple):
    #: Also yield a hub's events.
    events: bool = False
    #: Yield each update as an `UnknownUpdate`, which keeps the fields that the types lack.
    untyped: bool = False
    #: Yield None for a journal's line that is neither an update nor an event.
    gaps: bool = False


class Stream:
    """Updates in order, with the agent's questions at their places among them.

    The server is read only as fast as this is. Leaving a loop over it loses nothing: the next one
    goes on from there.
    """

    def __init__(self, sorter: "Sorter", detail: Detail) -> None:
        self._sorter = sorter
        self._detail = detail
        self._items: deque[Item] = deque()
        self._outcome: Outcome | None = None

    async def __aiter__(self) -> AsyncIterator[Item]:
        items = self._items
        while await self._fill():
            while items:
                yield items.popleft()

    async def batches(self) -> AsyncIterator[list[Item]]:
        """The same items, as many at a time as have arrived."""
        while await self._fill():
            batch = list(self._items)
            self._items.clear()
            yield batch

    async def _fill(self) -> bool:
        while not self._items and self._outcome is None:
            async with self._sorter.lock:
                if not self._items and self._outcome is None:
                    await self._sorter.advance(self)
        if not self._items and isinstance(self._outcome, Exception):
            raise self._outcome
        return bool(self._items)

    def _take(self, items: list[Item]) -> None:
        self._items += items

    def _take_stray(self, items: list[Item]) -> None:
        """Take what belongs to no turn or replay in particular."""
        self._items += items

    def _interrupt(self, error: Exception) -> None:
        raise error


class Replay(Stream):
    """A stream that ends with the response to a request."""

    @property
    def response(self) -> Json | None:
        """That response, once the stream is read to its end."""
        if isinstance(self._outcome, msgspec.Raw):
            return decode_params(self._outcome, dict[str, Any])
        return None

    @property
    def end(self) -> int:
        """The position after a hub's replay, once it is read to its end."""
        assert self.response is not None
        return int(self.response["_meta"]["acphub"]["position"])

    def entries(self) -> AsyncIterator[list[Entry | None]]:
        """A hub's replay in batches with one entry for each position, as `Fold` takes them."""
        self._detail = self._detail._replace(events=True, gaps=True)
        return cast("AsyncIterator[list[Entry | None]]", self.batches())

    def _take_stray(self, items: list[Item]) -> None:
        self._items += [item for item in items if isinstance(item, _NOT_CONVERSATION)]

    def _interrupt(self, error: Exception) -> None:
        pass  # Its request fails too, unless the error is an old one.


class Turn(Replay):
    """The agent's work on one prompt. A turn that fails raises `RpcError` after its last update."""

    def __init__(self, sorter: "Sorter", detail: Detail, turn_id: str) -> None:
        super().__init__(sorter, detail)
        #: Names the turn in a hub's queue and events.
        self.id = turn_id
        self._is_echoing = True
        self._last_message = LastMessage()
        self._cancel: Callable[[], None] = lambda: None

    @property
    def stop_reason(self) -> str | None:
        """Why the turn ended, such as `end_turn` or `cancelled`, once it is read to its end."""
        return (self.response or {}).get("stopReason")

    @property
    def answer(self) -> str:
        """The agent's last message, once the turn is read to its end."""
        return self._last_message.text

    async def text(self) -> str:
        """Read the rest of the turn, and return all that the agent said. See also `answer`.

        On a hub, questions wait for another client. Elsewhere there is none, so they are denied.
        """
        channel = self._sorter.channel
        said: list[str] = []
        async for item in self:
            if isinstance(item, updates.AgentMessageChunk):
                said.append(item.content.text or "")
            elif isinstance(item, _ASKS) and not channel.is_hub:
                channel.respond(item.id, denial(item))
        return "".join(said)

    async def cancel(self) -> None:
        """Stop this turn, or take it out of the queue. Read on to see it end."""
        if self._outcome is None:
            self._cancel()

    def _take(self, items: list[Item]) -> None:
        if self._is_echoing:
            items = list(dropwhile(self._is_echo, items))
            self._is_echoing = not items
        self._last_message.feed(items)
        self._items += items

    def _is_echo(self, item: Item) -> bool:
        return isinstance(item, updates.UserMessageChunk) and item.message_id == self.id


class Sorter:
    """Decodes a session's backlog, and hands each part to the stream that it belongs to."""

    def __init__(self, channel: Channel, session_id: str) -> None:
        self.channel = channel
        self.backlog = channel.backlogs[session_id]
        self.lock = asyncio.Lock()
        #: Weak, so that a turn which nobody can read any more collects nothing.
        self.streams: WeakValueDictionary[str, Replay] = WeakValueDictionary()
        #: Settles a question in the caller's place, and says whether it did.
        self.decide: Callable[[Ask], bool] = lambda _: False
        self._current: str | None = None

    def finisher(self, key: str) -> Callable[[Outcome], None]:
        backlog = self.backlog  # Not `self`, which the request must not keep alive.
        return lambda outcome: backlog.mark(Finished(key, outcome))

    async def advance(self, reader: Stream) -> None:
        """Sort the next thing in the backlog. What belongs to no stream goes to `reader`."""
        match await self.backlog.get():
            case bytes(lines):
                self._sort(lines, reader)
            case Began(key):
                self._current = key
            case Finished(key, outcome):
                if self._current == key:
                    self._current = None
                if (stream := self.streams.pop(key, None)) is not None:
                    stream._outcome = outcome
            case Exception() as error:
                reader._interrupt(error)
            case ask:
                if ask.id in self.channel.asks and not self.decide(ask):
                    # Whoever reads now must see it, or the turn could wait for ever.
                    reader._take_stray([ask])

    def _sort(self, lines: bytes, reader: Stream) -> None:
        decode = _decode_untyped if reader._detail.untyped else decode_entries
        decoded = decode(split_lines(lines))
        entries = cast("list[Item]", decoded if reader._detail.gaps else [*filter(None, decoded)])
        if _EVENT_TYPES.isdisjoint(map(type, entries)):
            self._hand(entries, reader)
            return
        start = 0
        for index, entry in enumerate(entries):
            if type(entry) not in _EVENT_TYPES:
                continue
            self._hand(entries[start:index], reader)
            start = index + 1
            if (isinstance(entry, events.TurnStarted) and entry.turn in self.streams) or (
                isinstance(entry, events.TurnSteered) and (self._current or "") not in self.streams
            ):
                self._current = entry.turn
            named = self.streams.get(getattr(entry, "turn", ""))
            stream = named or self.streams.get(self._current or "")
            if stream is not None and stream._detail.events:
                stream._items.append(entry)
            elif stream is None and reader._detail.events:
                reader._take_stray([entry])
            if isinstance(entry, events.TurnEnded) and entry.turn == self._current:
                self._current = None
        self._hand(entries[start:], reader)

    def _hand(self, entries: list[Item], reader: Stream) -> None:
        if (stream := self.streams.get(self._current or "")) is not None:
            stream._take(entries)
        else:
            reader._take_stray(entries)


class Sorters:
    """One sorter for each session. When the caller has let go of it, its updates are dropped."""

    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self._living: WeakValueDictionary[str, Sorter] = WeakValueDictionary()

    def of(self, session_id: str) -> Sorter:
        sorter = self._living.get(session_id)
        if sorter is None or sorter.backlog is not self.channel.backlogs[session_id]:
            sorter = self._living[session_id] = Sorter(self.channel, session_id)
            sorter.backlog.is_wanted = True
            loop = asyncio.get_running_loop()
            finalize(sorter, self._released, loop, session_id, sorter.backlog)
        return sorter

    def _released(
        self, loop: asyncio.AbstractEventLoop, session_id: str, backlog: Backlog[Marker]
    ) -> None:
        def abandon() -> None:
            successor = self._living.get(session_id)
            if successor is None or successor.backlog is not backlog:
                backlog.abandon()

        # The collector may run on any thread, and after the loop has closed.
        with suppress(RuntimeError):
            loop.call_soon_threadsafe(abandon)


class _UntypedParams(msgspec.Struct):
    update: Json


class _UntypedLine(msgspec.Struct):
    params: _UntypedParams


_untyped_lines: LineDecoder[_UntypedLine] = LineDecoder(_UntypedLine)


def _decode_untyped(lines: list[bytes]) -> list[Entry | None]:
    return [
        updates.UnknownUpdate(str(it.params.update.get("sessionUpdate")), it.params.update)
        if isinstance(it, _UntypedLine)
        else decode_entries([line])[0]
        for it, line in zip(_untyped_lines.decode_all(lines), lines, strict=True)
    ]
