"""The outbox of a Streamable HTTP connection: one stream for itself, and one for each session.

The transport proposal puts a replay on the session's stream and the response to `session/load` on
the connection's. Nothing orders two streams, and yet the response must not overtake the replay:

- With no session stream open (the Python SDK), both go down the connection's stream.
- Otherwise the response is held until the replay has reached the client's machine.
- An SDK reads both streams at once, so for it that is too early. It is sent a request behind the
  replay, and any answer, even "method not found", shows that it has read the replay.
"""

import asyncio
import secrets
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from time import monotonic
from typing import TypeAlias

from msgspec import UNSET, UnsetType

from acphub.protocol import jsonrpc
from acphub.protocol.framer import split_lines
from acphub.protocol.jsonrpc import Envelope, RequestId
from acphub.protocol.notices import RECEIPT
from acphub.transport.http.exchange import Exchange, HttpError
from acphub.transport.outbox import CloseCode, Closed, Delivery, Feed, Outbox
from acphub.transport.streaming.event_stream import EventStream
from acphub.transport.tasks import Tasks

MAX_SESSION_STREAMS = 1024

#: A session's id, or None for the connection itself.
Lane: TypeAlias = str | None

# A client that ignores the request for a receipt gets its response this much later.
_RECEIPT_SECONDS = 3.0


class SessionStream(EventStream):
    #: The client has used the session on this connection.
    used = False
    #: The next response to `session/load` waits for a receipt.
    needs_receipt = False
    #: The current replay goes down the connection's stream.
    lends_replay = False


class _Share:
    """The part of a feed that goes down one of the two streams."""

    def __init__(self, feed: Feed, stream: SessionStream, *, lent: bool) -> None:
        self.session_id = feed.session_id
        self._feed = feed
        self._stream = stream
        self._lent = lent

    @property
    def loading(self) -> bool:
        return self._feed.loading

    @property
    def ready(self) -> bool:
        return self._feed.ready and self._lent == (self._stream.lends_replay and self.loading)

    async def take(self) -> Delivery | None:
        delivery = await self._feed.take()
        if self._lent and not self.loading:
            self._stream.lends_replay = False
            self._stream.outbox.wake()
        return delivery


class SplitOutbox(Outbox):
    """An outbox to the hub, which gives each message to the stream that it belongs on."""

    def __init__(self, initialize_id: RequestId) -> None:
        super().__init__()
        #: Gets the response to `initialize`, which goes in the response to its POST.
        self.greeting = Outbox()
        self._initialize_id: RequestId | UnsetType = initialize_id
        self.connection = EventStream(self._pass)
        self.sessions: dict[str, SessionStream] = {}
        self.tasks = Tasks()
        self._shares: dict[Feed, tuple[_Share, _Share]] = {}
        self._answer_lanes: dict[RequestId, Lane] = {}
        self._receipts: dict[RequestId, asyncio.Event] = {}
        self._is_waking = False

    # What the hub calls.

    def send(self, line: bytes) -> None:
        answered = _answered_id(line)
        if answered is UNSET:
            self.connection.outbox.send(line)
        elif answered == self._initialize_id:
            self._initialize_id = UNSET
            self.greeting.send(line)
        else:
            self.stream(self._answer_lanes.get(answered)).outbox.send(line)

    def add(self, feed: Feed) -> None:
        stream = self._session(feed.session_id)
        own, lent = _Share(feed, stream, lent=False), _Share(feed, stream, lent=True)
        self._shares[feed] = own, lent
        stream.used = True
        stream.outbox.add(own)
        self.connection.outbox.add(lent)

    def remove(self, feed: Feed) -> None:
        own, lent = self._shares.pop(feed)
        self.sessions[feed.session_id].outbox.remove(own)
        self.connection.outbox.remove(lent)

    def wake(self) -> None:
        # One commit calls this for each of its sessions, and one look at every stream will do.
        if not self._is_waking:
            self._is_waking = True
            asyncio.get_running_loop().call_soon(self._wake_streams)

    def _wake_streams(self) -> None:
        self._is_waking = False
        for stream in self._streams():
            if stream.outbox.has_ready_feed:
                stream.outbox.wake()

    def close(self, code: CloseCode, reason: str) -> None:
        super().close(code, reason)
        self.greeting.close(code, reason)
        for stream in self._streams():
            stream.close(Closed(code, reason))

    @property
    def full(self) -> bool:
        return self.connection.outbox.full

    @property
    def has_ready_feed(self) -> bool:
        return any(stream.exchange and stream.outbox.has_ready_feed for stream in self._streams())

    # What the requests call.

    def stream(self, lane: Lane) -> EventStream:
        return self.connection if lane is None else self._session(lane)

    def requested_stream(self, lane: Lane) -> EventStream:
        """As `stream`, but within the limit on what a client may ask for."""
        if lane and lane not in self.sessions and len(self.sessions) >= MAX_SESSION_STREAMS:
            raise HttpError(
                HTTPStatus.TOO_MANY_REQUESTS,
                f"A connection has at most {MAX_SESSION_STREAMS} session streams. Open another.",
            )
        return self.stream(lane)

    def expect_answer(self, request_id: RequestId, lane: Lane) -> None:
        if lane is not None:
            self._answer_lanes[request_id] = lane
            self._session(lane).used = True

    def expect_load(self, session_id: str, exchange: Exchange) -> None:
        stream = self._session(session_id)
        stream.lends_replay = stream.exchange is None
        # The Python SDK has the stream open only if it has used the session before.
        may_be_python_sdk = exchange.headers.get("user-agent", "").startswith("python-httpx")
        stream.needs_receipt = exchange.uses_fetch or (may_be_python_sdk and stream.used)

    def take_receipt(self, request_id: RequestId) -> bool:
        """Whether a response from the client is a receipt, and so no business of the hub's."""
        if receipt := self._receipts.get(request_id):
            receipt.set()
        return isinstance(request_id, str) and request_id.startswith(RECEIPT)

    @property
    def last_received(self) -> float:
        return max(stream.last_received for stream in self._streams())

    def forget_idle_streams(self, seconds: float) -> None:
        busy = {*self._answer_lanes.values(), *(feed.session_id for feed in self._shares)}
        for lane, stream in list(self.sessions.items()):
            if lane not in busy and monotonic() - stream.last_received > seconds:
                del self.sessions[lane]

    def _streams(self) -> list[EventStream]:
        return [self.connection, *self.sessions.values()]

    def _session(self, session_id: str) -> SessionStream:
        if session_id not in self.sessions:
            self.sessions[session_id] = SessionStream(partial(self._hold_load, session_id))
            if self.closed:
                self.sessions[session_id].close(self.closed)
        return self.sessions[session_id]

    def _pass(self, delivery: Delivery) -> Delivery:
        if delivery.again is None and self._answer_lanes:
            for answered in map(_answered_id, split_lines(delivery.data)):
                if answered is not UNSET:
                    self._answer_lanes.pop(answered, None)
        return delivery

    def _hold_load(self, session_id: str, delivery: Delivery) -> Delivery | None:
        # `session/resume` ends like a load, but is answered on the session's stream.
        if not delivery.ends_load or _answered_id(delivery.data) in self._answer_lanes:
            return self._pass(delivery)
        stream = self.sessions[session_id]
        receipt_id = f"{RECEIPT}/{secrets.token_hex(8)}" if stream.needs_receipt else None
        self.tasks.start(self._release(delivery.data, stream, receipt_id))
        if receipt_id is None:
            return None
        self._receipts[receipt_id] = asyncio.Event()
        return Delivery(jsonrpc.request(receipt_id, RECEIPT, {"sessionId": session_id}))

    async def _release(self, response: bytes, stream: EventStream, receipt_id: str | None) -> None:
        if stream.exchange:
            await stream.exchange.link.flushed()
        if receipt_id:
            with suppress(TimeoutError):
                async with asyncio.timeout(_RECEIPT_SECONDS):
                    await self._receipts[receipt_id].wait()
            del self._receipts[receipt_id]
        self.connection.outbox.send(response)


def _answered_id(line: bytes) -> RequestId | UnsetType:
    message = jsonrpc.decode_envelope(line)
    return message.id if isinstance(message, Envelope) and message.is_response else UNSET
