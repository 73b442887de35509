"""One stream of server-sent events, which outlives the requests that read it."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from http import HTTPStatus
from itertools import dropwhile
from time import monotonic

from msgspec import Struct

from acphub.protocol.limits import MIB
from acphub.transport.connections import closing_on_failure, share_the_loop
from acphub.transport.encoding import KEEPALIVE_COMMENT, server_sent_events
from acphub.transport.http.exchange import Exchange, HttpError
from acphub.transport.outbox import CloseCode, Closed, Delivery, Outbox

_HEADERS = {
    "content-type": "text/event-stream",
    "cache-control": "no-cache, no-transform",
    "x-accel-buffering": "no",  # Else nginx holds events back, and spools them to its disk.
}
_MAX_KEPT_BYTES = 4 * MIB
# About what a record and its closure take.
_RECORD_BYTES = 512


class _Sent(Struct):
    """A delivery's place in the stream, and the way to get it back."""

    first_id: int
    count: int
    source: Delivery | Callable[[], Awaitable[Delivery]]

    @property
    def cost(self) -> int:
        return _RECORD_BYTES + (len(self.source.data) if isinstance(self.source, Delivery) else 0)


class SentEvents:
    """Numbers a stream's events, and remembers where the latest can be read again."""

    def __init__(self, limit: int = _MAX_KEPT_BYTES) -> None:
        self.last_id = 0
        self._limit = limit
        self._sent: deque[_Sent] = deque()
        self._cost = 0

    def add(self, delivery: Delivery) -> bytes:
        """The delivery's events."""
        events, count = server_sent_events(delivery, self.last_id + 1)
        self._sent.append(_Sent(self.last_id + 1, count, delivery.again or delivery))
        self.last_id += count
        self._cost += self._sent[-1].cost
        while self._cost > self._limit and len(self._sent) > 1:
            self._cost -= self._sent.popleft().cost
        return events

    def reaches(self, event_id: int) -> bool:
        """Whether all that came after this event can be sent again."""
        return not self._sent or event_id + 1 >= self._sent[0].first_id

    async def resend(self, after: int, write: Callable[[bytes], Awaitable[None]]) -> None:
        for sent in list(dropwhile(lambda old: old.first_id + old.count <= after + 1, self._sent)):
            delivery = sent.source if isinstance(sent.source, Delivery) else await sent.source()
            skip = max(0, after + 1 - sent.first_id)
            events, count = server_sent_events(delivery, sent.first_id, skip)
            if count != sent.count:
                raise Closed(CloseCode.INTERNAL_ERROR, "the journal has changed; load it again")
            await write(events)
            await share_the_loop(len(events))


class _Receiver:
    def __init__(self, exchange: Exchange) -> None:
        self.exchange = exchange
        self.stopped: asyncio.Future[Closed] = asyncio.get_running_loop().create_future()
        self.finished = asyncio.Event()

    def stop(self, why: Closed) -> None:
        if not self.stopped.done():
            self.stopped.set_result(why)


class EventStream:
    """Pulls from its own outbox for one receiver at a time, so a stalled one holds up no other.

    `divert` sees each delivery first, and returns what is to be sent here in its place.
    """

    def __init__(self, divert: Callable[[Delivery], Delivery | None]) -> None:
        self.outbox = Outbox()
        self._divert = divert
        self._sent_events = SentEvents()
        self._receiver: _Receiver | None = None
        self._left_at = monotonic()

    @property
    def exchange(self) -> Exchange | None:
        """The request that is receiving the stream."""
        return self._receiver.exchange if self._receiver else None

    @property
    def last_received(self) -> float:
        """When the stream last had a receiver."""
        return monotonic() if self._receiver else self._left_at

    def close(self, why: Closed) -> None:
        self.outbox.close(why.code, why.reason)
        if self._receiver:
            self._receiver.stop(why)

    async def serve(self, exchange: Exchange) -> None:
        after = self._resume_point(exchange)
        while self._receiver:
            if after is None:
                raise HttpError(
                    HTTPStatus.CONFLICT,
                    "This stream already has a receiver. Send Last-Event-ID to take its place.",
                )
            # The old request may be on a dead link, which the hub has not yet noticed.
            self._receiver.stop(Closed(CloseCode.NORMAL, "another request took over the stream"))
            await self._receiver.finished.wait()
        if after is not None and not self._sent_events.reaches(after):
            raise HttpError(
                HTTPStatus.GONE,
                "This Last-Event-ID is too old to resume from. Load the session again.",
            )
        receiver = self._receiver = _Receiver(exchange)
        if self.outbox.closed:
            receiver.stop(self.outbox.closed)
        try:
            await exchange.begin(_HEADERS, receiver.stop)
            async with asyncio.TaskGroup() as group:
                sender = group.create_task(self._send(receiver, after))
                why = await receiver.stopped
                sender.cancel()
        finally:
            self._receiver, self._left_at = None, monotonic()
            receiver.finished.set()
        await exchange.end(self._last_events(why))

    def _resume_point(self, exchange: Exchange) -> int | None:
        text = exchange.headers.get("last-event-id")
        if not text:
            return None
        with suppress(ValueError):
            if 0 <= int(text) <= self._sent_events.last_id:
                return int(text)
        raise HttpError(HTTPStatus.BAD_REQUEST, "This stream has sent no such Last-Event-ID.")

    async def _send(self, receiver: _Receiver, after: int | None) -> None:
        exchange = receiver.exchange
        with closing_on_failure(receiver.stop, exchange.link.address):
            # Over HTTP/2, nginx keeps the headers until some body follows; clients wait for them.
            await exchange.write(KEEPALIVE_COMMENT)
            if after is not None:
                await self._sent_events.resend(after, exchange.write)
            while True:
                await share_the_loop(await self._send_next(exchange))

    async def _send_next(self, exchange: Exchange) -> int:
        try:
            async with asyncio.timeout(exchange.link.beat_seconds):
                events = self._events(await self.outbox.take())
        except TimeoutError:
            events = KEEPALIVE_COMMENT
        await exchange.write(events)
        return len(events)

    def _events(self, taken: Delivery) -> bytes:
        delivery = self._divert(taken)
        return self._sent_events.add(delivery) if delivery else b""

    def _last_events(self, why: Closed) -> bytes:
        if why.code is CloseCode.NORMAL:
            return b""
        replies = self.outbox.take_queued() if self.outbox.closed else b""
        # The notice has no id: it belongs to this request, not to the stream.
        return self._sent_events.add(Delivery(replies)) + b"data: " + why.notice + b"\n"
