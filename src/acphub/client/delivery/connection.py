"""A connection that outlives its links. The relay and the Python client both stand on it.

Towards a hub, a lost link is replaced, and the receiver sees a pause and nothing else. When that
cannot be done, or the server is no hub, the open requests fail and the connection lies dormant
until the receiver sends something.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial
from typing import NoReturn, Protocol, cast

from msgspec import UNSET, Raw

from acphub.client.asks import PendingAsk
from acphub.client.delivery.ledger import Ledger
from acphub.client.delivery.pulse import Pulse
from acphub.client.delivery.unsent import Unsent
from acphub.client.errors import NotRunning, Refused, Unreachable
from acphub.client.links.frames import Frame, Packet, bundled
from acphub.client.links.target import ServerLink, Target
from acphub.client.local import agent_environment
from acphub.client.paging import split_page
from acphub.client.racing import all_of
from acphub.protocol import jsonrpc
from acphub.protocol.addressing import session_of
from acphub.protocol.framer import Malformed
from acphub.protocol.jsonrpc import (
    CANCEL_REQUEST,
    Code,
    Envelope,
    Json,
    RequestId,
    RpcError,
    cancelled_id,
)
from acphub.protocol.notices import CLOSED, LOGINS, PROBLEM, RECEIPT, REMOVED
from acphub.protocol.text import printable
from acphub.system.stopwatch import Stopwatch

log = logging.getLogger("acphub.client")

_FIRST_DELAY = 0.02
_LONGEST_DELAY = 5.0
_LONGEST_TRY_SECONDS = 20


class Receiver(Protocol):
    """Takes what arrives. Nothing more is read while a call waits."""

    async def packet(self, packet: Packet) -> None: ...

    async def message(self, message: Envelope, line: bytes) -> None: ...

    async def failed(self, error: Unreachable, requests: list[RequestId]) -> None:
        """The connection has gone dormant, and these requests will get no response."""


class Connection:
    """`patience` is how many seconds to go on trying after a link is lost."""

    def __init__(self, target: Target, receiver: Receiver, options: Json, patience: float) -> None:
        options = {**options, "packets": True}
        if target.is_local:
            options["env"] = agent_environment()
        self.ledger = Ledger(options, target.is_hub)
        self.patience = patience
        #: Whether a new request starts a hub that was stopped on purpose.
        self.restarts = True
        self._target = target
        self._receiver = receiver
        self._pulse = Pulse()
        self._unsent = Unsent()
        self._is_hub_stopped = False
        self._wanted = asyncio.Event()
        self._progress = asyncio.Event()
        # These belong to the current link.
        self._own_lines: deque[bytes] = deque()
        self._own_requests: dict[RequestId, asyncio.Future[Envelope]] = {}
        self._is_sending = False
        self.is_linked = False
        self._delivering = asyncio.Lock()
        self._outage: Stopwatch | None = None
        self._has_worked = False

    def send(self, message: Envelope, line: bytes) -> None:
        """Queue a message. It goes out in order, on whichever link is next up."""
        if self._is_hub_stopped and not message.is_request:
            return  # It is about turns that are over, and no reason to start the hub.
        is_waiting = self.ledger.is_hub and not (self.is_linked or self._unsent)
        if message.method == "session/cancel" and is_waiting:
            self.ledger.sending(message, line)  # It goes with the resends, aimed at its turn.
        else:
            self._unsent.add(message, line)
        self.wake()

    def wake(self) -> None:
        """End dormancy, or have the link take what is new."""
        self._is_hub_stopped = False
        self._wanted.set()

    @property
    def is_flushed(self) -> bool:
        return not (self._unsent or self._is_sending or self.ledger.unconfirmed_cancels)

    async def room(self) -> None:
        """Wait while much is queued."""
        while self._unsent.is_full:
            await self._next_progress()

    async def flushed(self) -> None:
        """Wait until all that is queued has been sent, or given up."""
        while not self.is_flushed:
            await self._next_progress()

    async def _next_progress(self) -> None:
        self._progress.clear()
        await self._progress.wait()

    async def run(self) -> NoReturn:
        """Keep the connection until cancelled."""
        while True:
            await self._wanted.wait()
            error = await self._persist()
            failed = self.ledger.abandon()
            # A request that was never sent starts a stopped hub again.
            if not (isinstance(error, NotRunning) and self._unsent.has_request and self.restarts):
                failed += self._unsent.abandon()
                self._is_hub_stopped = isinstance(error, NotRunning)
                self._wanted.clear()
            self._delivering = asyncio.Lock()
            await self._withdraw({*self.ledger.open_requests, *self.ledger.open_asks})
            await self._receiver.failed(error, failed)
            self._progress.set()

    async def _persist(self) -> Unreachable:
        """Use one link after another, and return the error after which there is no point."""
        self._outage = None
        self._has_worked &= not self.restarts
        delay = 0.0
        while True:
            try:
                await self._use(await self._target.dial(self._has_worked))
            except Unreachable as error:
                if isinstance(error, Refused) or not (self.ledger.is_hub and self._has_worked):
                    return error
                if self._outage is None:
                    self._outage, delay = Stopwatch(_LONGEST_TRY_SECONDS), _FIRST_DELAY
                    log.info("%s Reconnecting.", printable(str(error)))
                if self._outage.read() >= self.patience:
                    return error
            await asyncio.sleep(delay)
            delay = min(delay * 1.5, _LONGEST_DELAY)

    async def _use(self, link: ServerLink) -> None:
        self._has_worked |= self._target.is_local
        self._delivering = asyncio.Lock()
        jobs: list[Callable[[], Awaitable[None]]]
        jobs = [self._restore, partial(self._write, link), partial(self._read, link)]
        if not self._target.is_local:
            jobs.append(partial(self._pulse.watch, self._ping))
        try:
            await all_of(*map(self._between_deliveries, jobs))
        finally:
            self.is_linked = self._is_sending = False
            self._own_lines.clear()
            self._own_requests.clear()
            await link.close()

    async def _between_deliveries(self, job: Callable[[], Awaitable[None]]) -> None:
        """Run `job`. Its failure cancels the others, but not with a message half delivered."""
        try:
            await job()
        except Unreachable:
            await self._delivering.acquire()
            raise

    async def _restore(self) -> None:
        """Bring a new link to where the last one was."""
        asks = dict(self.ledger.open_asks)
        await self._withdraw(set(self.ledger.open_requests))
        for request_id, method in self.ledger.in_doubt().items():
            await self._deliver(jsonrpc.error_response(request_id, _in_doubt(method)))
        greeting = self.ledger.greeting()
        if greeting and (error := (await self._request("initialize", greeting)).error):
            raise Unreachable(error.message)
        reloads = {
            session_id: self._request("session/load", params)
            for session_id, params in self.ledger.reloads().items()
        }
        for session_id, reply in reloads.items():
            error = (await reply).error
            if error and error.code not in (Code.NOT_FOUND, Code.INVALID_PARAMS):
                raise Unreachable(error.message)
            if error:
                await self._announce(REMOVED, {"sessionId": session_id})
        await self._withdraw(set(asks) - await self._still_pending(set(asks.values())))
        self._own_lines += self.ledger.resends()
        self._confirm_cancels()
        self.is_linked = True
        self.wake()
        if greeting:
            self._recovered()

    def _recovered(self) -> None:
        if self._outage is not None:
            log.info("Reconnected.")
            self._outage = None

    async def _still_pending(self, sessions: set[str | None]) -> set[RequestId]:
        pending: set[RequestId] = set()
        for session_id in filter(None, sessions):
            params: Json | None = {"sessionId": session_id}
            while params is not None:
                reply = await self._request("_acphub/pending", params)
                page = jsonrpc.decode_params(reply.result, dict[str, Raw])
                asks, params = split_page(page, params, "asks", PendingAsk)
                pending.update(ask.ask for ask in asks)
        return pending

    async def _withdraw(self, requests: set[RequestId]) -> None:
        for request_id in requests:
            await self._announce(CANCEL_REQUEST, {"requestId": request_id})

    async def _announce(self, method: str, params: Json) -> None:
        """Tell the receiver what the server would have, had there been a link."""
        await self._deliver(jsonrpc.notification(method, params))

    async def _deliver(self, line: bytes) -> None:
        async with self._delivering:
            await self._dispatch(line)

    def _request(self, method: str, params: Json) -> asyncio.Future[Envelope]:
        request_id = self.ledger.own_id()
        reply = self._own_requests[request_id] = asyncio.get_running_loop().create_future()
        self._send_own(jsonrpc.request(request_id, method, params))
        return reply

    def _send_own(self, line: bytes) -> None:
        self._own_lines.append(line)
        self.wake()

    def _ping(self) -> asyncio.Future[Envelope] | None:
        """Give a hub cause to send something. Other servers cannot be relied on to."""
        can_ping = self.ledger.is_hub and self._has_worked
        return self._request("_acphub/ping", {}) if can_ping else None

    def _confirm_cancels(self) -> None:
        """A hub reads in order, so the answer to a ping vouches for the cancels before it."""
        if cancels := dict(self.ledger.unconfirmed_cancels):

            def confirmed(_: object) -> None:
                left = self.ledger.unconfirmed_cancels.items() - cancels.items()
                self.ledger.unconfirmed_cancels = dict(left)
                self._progress.set()

            self._request("_acphub/ping", {}).add_done_callback(confirmed)

    async def _write(self, link: ServerLink) -> NoReturn:
        while True:
            line: bytes | None
            if self._own_lines:
                line = self._own_lines.popleft()
            elif self._unsent and self.is_linked and not self.ledger.is_initializing:
                message, line = self._unsent.take()
                line = self.ledger.sending(message, line)
                if message.method == "session/cancel":
                    self._confirm_cancels()
            else:
                self._is_sending = False
                self._progress.set()
                self._wanted.clear()
                await self._wanted.wait()
                continue
            if line:
                self._is_sending = True
                self._pulse.sending(len(line))
                await link.send(line)

    async def _read(self, link: ServerLink) -> NoReturn:
        while True:
            self._pulse.listening()
            frames = await link.receive()
            self._pulse.heard()
            self._has_worked = True
            if self.is_linked:
                self._recovered()
            async with self._delivering:
                for frame in frames if self.ledger.is_hub else bundled(frames):
                    await self._dispatch(frame)

    async def _dispatch(self, frame: Frame) -> None:
        if isinstance(frame, Packet):
            if frame.position is not None:
                self.ledger.advanced(frame.session_id, frame.position)
                self._recovered()
            await self._receiver.packet(frame)
            return
        message = jsonrpc.decode_envelope(frame)
        if isinstance(message, Malformed):
            await self._unreadable(message)
        elif message is not None and self._is_for_receiver(message):
            await self._receiver.message(message, cast("bytes", frame))

    def _is_for_receiver(self, message: Envelope) -> bool:
        """Record a message of the server's, and say whether the receiver is to see it."""
        if message.id is UNSET:
            if message.method == CANCEL_REQUEST:
                return self.ledger.withdrawn(cancelled_id(message))
            if message.method == CLOSED:
                reason = jsonrpc.decode_params(message.params, Json).get("reason")
                raise Unreachable(f"The hub closed the connection: {reason}.")
            if message.method == PROBLEM:
                problem = jsonrpc.decode_params(message.params, Json).get("problem")
                log.warning("%s", printable(str(problem or "The journal can be written again.")))
                return False
            if message.method == LOGINS:
                self.ledger.logins = jsonrpc.decode_params(message.params, Json).get("logins")
                return False
            if message.method == REMOVED:
                self.ledger.forget(session_of(message.params))
            return True
        if message.method == RECEIPT:
            self._send_own(jsonrpc.response(message.id, {}))
            return False
        if message.method is not None:
            is_new, answer = self.ledger.asked(message.id, message)
            if answer:
                self._send_own(answer)
            return is_new
        if reply := self._own_requests.pop(message.id, None):
            reply.set_result(message)
            return False
        if self.ledger.is_initializing:
            self.wake()
        self.ledger.answered(message.id, None if message.error else message.result)
        return True

    async def _unreadable(self, line: Malformed) -> None:
        log.warning("Skipped a line from the server (%s): %r", printable(line.reason), line.head)
        request_id = jsonrpc.leading_id(line)
        if request_id in self.ledger.requests and b'"method"' not in line.head:
            error = RpcError(Code.INTERNAL_ERROR, f"Cannot read the response: {line.reason}")
            await self._dispatch(jsonrpc.error_response(request_id, error))


def _in_doubt(method: str) -> RpcError:
    return RpcError(
        Code.INTERNAL_ERROR,
        f"The link to the hub was lost during {method}, which may or may not have taken effect. "
        "Check that, and try again if need be.",
        reason="link_lost",
    )
