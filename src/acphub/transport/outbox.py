"""What waits to go to one client.

A transport pulls from the outbox when its socket has room. Journal entries are never queued here:
a `Feed` is a position that is read on demand. Only replies that belong to no stream are queued, and
the transport stops reading requests while too many wait.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from enum import IntEnum
from typing import Protocol

import msgspec

from acphub.protocol import jsonrpc
from acphub.protocol.limits import MIB
from acphub.protocol.notices import CLOSED

_MAX_QUEUED_BYTES = 4 * MIB


class CloseCode(IntEnum):
    """WebSocket close codes, which name the cause on every transport."""

    NORMAL = 1000
    GOING_AWAY = 1001
    POLICY = 1008
    INTERNAL_ERROR = 1011
    RESTART = 1012
    TRY_LATER = 1013


class Closed(Exception):
    def __init__(self, code: CloseCode, reason: str) -> None:
        super().__init__(reason)
        self.code = code
        self.reason = reason

    @property
    def notice(self) -> bytes:
        """The last message on a transport that has no close frame."""
        return jsonrpc.notification(CLOSED, {"code": self.code, "reason": self.reason})


class Delivery(msgspec.Struct):
    """One or more whole lines, each ending in `\\n`, with no `\\r` in them."""

    data: bytes
    #: The header line of a packet, which goes before `data` in one message with all of it.
    header: bytes = b""
    #: Reads this delivery from the journal again, so that a resend needs no copy.
    again: Callable[[], Awaitable["Delivery"]] | None = None
    #: This is the response to `session/load`, and the replay went before it in the same feed.
    ends_load: bool = False


class Feed(Protocol):
    """One session's stream to one client."""

    session_id: str

    @property
    def loading(self) -> bool:
        """The response to `session/load` is still to come."""

    @property
    def ready(self) -> bool:
        """`take` has something. The feed calls `Outbox.wake` when this becomes true."""

    async def take(self) -> Delivery | None:
        """The next delivery, or None if all that was ready is hidden from this client.

        Cancelling the call loses nothing.
        """


class Outbox:
    """Replies first, then each session's feed in turn."""

    def __init__(self) -> None:
        self._queued: deque[bytes] = deque()
        self._queued_bytes = 0
        self._feeds: deque[Feed] = deque()
        self._waiters: list[asyncio.Future[None]] = []
        self._closing = asyncio.Event()
        self.closed: Closed | None = None

    def send(self, line: bytes) -> None:
        """Queue a message that need not wait for any session's updates."""
        if self.closed is None:
            self._queued.append(line)
            self._queued_bytes += len(line)
            self.wake()

    def add(self, feed: Feed) -> None:
        self._feeds.append(feed)
        self.wake()

    def remove(self, feed: Feed) -> None:
        self._feeds.remove(feed)

    def close(self, code: CloseCode, reason: str) -> None:
        """Have the transport send what is queued, then close."""
        self.closed = self.closed or Closed(code, reason)
        self._closing.set()
        self.wake()

    async def wait_closed(self) -> Closed:
        await self._closing.wait()
        assert self.closed is not None
        return self.closed

    def wake(self) -> None:
        waiters, self._waiters = self._waiters, []
        for waiter in waiters:
            if not waiter.done():
                waiter.set_result(None)

    @property
    def full(self) -> bool:
        return self._queued_bytes > _MAX_QUEUED_BYTES and self.closed is None

    @property
    def has_ready_feed(self) -> bool:
        return any(feed.ready for feed in self._feeds)

    async def room(self) -> None:
        """Wait until the client has taken enough of its replies."""
        while self.full:
            await self._changed()

    async def take(self) -> Delivery:
        """The next delivery. Raises `Closed`. Cancelling the call loses nothing."""
        while True:
            if self._queued:
                line = self._queued.popleft()
                was_full = self.full
                self._queued_bytes -= len(line)
                if was_full:
                    self.wake()
                return Delivery(line)
            if self.closed:
                raise self.closed
            feed = self._next_ready()
            if feed is None:
                await self._changed()
            elif delivery := await feed.take():
                return delivery

    def take_queued(self) -> bytes:
        """All the queued lines, for the last write after `close`."""
        lines = b"".join(self._queued)
        self._queued.clear()
        self._queued_bytes = 0
        return lines

    def _next_ready(self) -> Feed | None:
        for _ in range(len(self._feeds)):
            self._feeds.rotate(-1)
            if self._feeds[-1].ready:
                return self._feeds[-1]
        return None

    def _changed(self) -> asyncio.Future[None]:
        waiter = asyncio.get_running_loop().create_future()
        self._waiters.append(waiter)
        return waiter
