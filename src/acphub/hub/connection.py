"""One client: its requests in, and what it follows."""

import asyncio
import itertools
import logging
import os
from collections.abc import Callable, Coroutine, Mapping
from functools import partial
from inspect import iscoroutine
from typing import TYPE_CHECKING, Any

from msgspec import UNSET, Raw

from acphub.hub import errors, passthrough, peers
from acphub.hub.methods import LATER, Call
from acphub.hub.subscription import Subscription
from acphub.protocol import jsonrpc
from acphub.protocol.addressing import session_of
from acphub.protocol.framer import Malformed, Oversized, as_utf8
from acphub.protocol.jsonrpc import Code, Envelope, ErrorObject, Json, RequestId, RpcError
from acphub.protocol.limits import KIB, MIB
from acphub.protocol.notices import PROBLEM
from acphub.protocol.standin import bounded
from acphub.store.journal import Journal
from acphub.transport.outbox import Outbox
from acphub.transport.peer import Peer

if TYPE_CHECKING:
    from acphub.hub.hub import Hub
    from acphub.hub.launcher import Spare
    from acphub.hub.session import Session

logger = logging.getLogger(__name__)

MAX_OPEN_REQUESTS = 1024
#: Responses that wait for their place in a session's stream.
MAX_HELD_BYTES = 32 * MIB
_SMALL_REPLY_BYTES = 16 * KIB


class Connection:
    def __init__(self, hub: "Hub", peer: Peer, outbox: Outbox) -> None:
        self.hub = hub
        self.peer = peer
        self.outbox = outbox
        # What `initialize` sets.
        self.agent = peer.agent
        self.label = peer.grant.name
        self.environment: Mapping[str, str] = os.environ
        self.initialize_params: Json = {}
        self.wants_packets = self.wants_events = False
        self.answers_asks = not peer.grant.read_only
        #: False for calls made inside the hub, which want a response and no stream.
        self.follows = True
        self.spare: Spare | None = None
        self.calls: dict[RequestId, Call] = {}
        self.subscriptions: dict[str, Subscription] = {}
        self.held_bytes = 0
        self._overflow_bytes = 0
        #: Called once, when the connection is over.
        self.on_close: list[Callable[[], object]] = []
        self.is_closed = False
        self._tasks: set[asyncio.Task[None]] = set()
        self._request_ids = itertools.count()
        self._awaited: dict[RequestId, Callable[[Envelope], object]] = {}

    @property
    def capabilities(self) -> Json:
        found: Json = self.initialize_params.get("clientCapabilities") or {}
        return found

    def knows(self, session_id: str) -> bool:
        return self.hub.store.open(session_id) is not None

    def receive(self, message: bytes | Oversized) -> None:
        envelope = jsonrpc.decode_envelope(as_utf8(message) if type(message) is bytes else message)
        if isinstance(envelope, Malformed):
            logger.warning("Refused a message from %s: %s", self.label, envelope.reason)
            self.outbox.send(jsonrpc.refusal(envelope))
        elif envelope is not None:
            call = Call(self, envelope)
            try:
                if envelope.method is None:
                    self._take_response(envelope)
                else:
                    self._dispatch(call, envelope)
            except Exception as error:
                call.id = UNSET if envelope.method is None else call.id
                call.fail(_as_rpc_error(error, call))

    def closed(self) -> None:
        self.is_closed = True
        self.hub.connections.discard(self)
        for subscription in [*self.subscriptions.values()]:
            subscription.end()
        for task in self._tasks:
            task.cancel()
        gone = Envelope(error=ErrorObject(Code.INTERNAL_ERROR, "The client left."))
        for on_reply in self._awaited.values():
            on_reply(gone)
        self._awaited.clear()
        for callback in self.on_close:
            callback()

    def follow(self, session: "Session", position: int | None = None) -> Subscription | None:
        """Follow a session from `position`, or from now on unless it is followed already."""
        if self.is_closed or not self.follows or session.journal.removed:
            return None
        subscription = self.subscriptions.get(session.id)
        if subscription is None:
            subscription = Subscription(self, session, session.journal.end)
        subscription.claims += 1
        if position is not None:
            subscription.move_to(position)
        return subscription

    def report_problem(self) -> None:
        """Tell one of our own clients why its sessions have paused, or that they go on."""
        if self.subscriptions and (self.wants_packets or self.wants_events):
            problem = {"problem": self.hub.store.problem}
            self.outbox.send(jsonrpc.notification(PROBLEM, problem))

    def send_reply(self, request_id: RequestId, line: bytes) -> None:
        """Requests admitted together can fill the outbox many times over, so this has a bound."""
        self._overflow_bytes = self._overflow_bytes + len(line) if self.outbox.full else 0
        if self._overflow_bytes > MAX_HELD_BYTES and len(line) > _SMALL_REPLY_BYTES:
            line = jsonrpc.error_response(request_id, _too_much_unread())
        self.outbox.send(line)

    def send_in_order(self, journal: Journal, line: bytes) -> None:
        """Send `line` after all that the journal has so far."""
        if subscription := self.subscriptions.get(journal.record.id):
            subscription.send(line)
        else:
            journal.after_commit(partial(self.outbox.send, line))

    def request(
        self, method: str, params: Raw, on_reply: Callable[[Envelope], object]
    ) -> tuple[RequestId, bytes]:
        """Prepare a request to the client. The caller sends the line."""
        request_id = f"hub-{self.hub.started_at}-{next(self._request_ids)}"
        self._awaited[request_id] = on_reply
        return request_id, bounded(jsonrpc.request(request_id, method, params))

    def _take_response(self, response: Envelope) -> None:
        assert response.id is not UNSET
        if on_reply := self._awaited.pop(response.id, None):
            on_reply(response)
        elif self.peer.grant.read_only or response.error or not isinstance(response.id, str):
            return
        elif session := self.hub.asking.get(response.id):
            result = jsonrpc.decode_params(response.result, Json)
            if session.record.peer:
                self.hub.tasks.start(peers.answer(session, response.id, result, self.label))
            else:
                session.asks.answer(response.id, result, self.label)

    def _dispatch(self, call: Call, message: Envelope) -> None:
        if call.method == jsonrpc.CANCEL_REQUEST:
            cancelled = self.calls.get(jsonrpc.cancelled_id(message))
            if cancelled and cancelled.on_cancel:
                cancelled.on_cancel()
            return
        method = self.hub.methods.get(call.method)
        self._admit(call, reads=bool(method and method.reads), local=bool(method and method.local))
        if call.id is not UNSET:
            self.calls[call.id] = call
        if method is None:
            outcome = passthrough.forward(call)
        else:
            params = jsonrpc.decode_params(call.raw, method.params)
            journal = self.hub.store.open(params.session_id) if method.on_owner else None
            if journal and journal.record.peer:
                outcome = peers.forward(call, self.hub.session(params.session_id))
            else:
                outcome = method.handler(call, params)
        if iscoroutine(outcome):
            self._run(call, outcome)
        elif outcome is not LATER:
            call.reply(outcome)

    def _admit(self, call: Call, *, reads: bool, local: bool) -> None:
        if self.peer.grant.read_only and not reads:
            message = f"This token is read-only, and cannot call {errors.quoted(call.method)}."
            raise RpcError(Code.INVALID_REQUEST, message, reason="read_only")
        if local and not self.peer.local:
            message = (
                f"{call.method} works only on the hub's own machine. Run it there, or over ssh."
            )
            raise RpcError(Code.INVALID_REQUEST, message)
        if call.id is UNSET and len(self._tasks) < 2 * MAX_OPEN_REQUESTS:
            return  # A cancel must get through, however much is open.
        if max(len(self.calls), len(self._tasks)) >= MAX_OPEN_REQUESTS:
            raise errors.over_limit(
                f"A connection may have {MAX_OPEN_REQUESTS} open requests. Wait for some to end."
            )
        if self.held_bytes > MAX_HELD_BYTES and session_of(call.raw):
            raise _too_much_unread()

    def _run(self, call: Call, work: Coroutine[Any, Any, object]) -> None:
        async def run() -> None:
            try:
                if (result := await work) is not LATER:
                    call.reply(result)
            except Exception as error:
                call.fail(_as_rpc_error(error, call))

        def finished(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            if task.cancelled():
                work.close()  # It may never have begun.
                # At shutdown the request is left unanswered, for the client to send again.
                if call.id is not UNSET and not self.hub.is_stopping:
                    call.fail(errors.cancelled())

        task = self.hub.tasks.start(run())
        task.add_done_callback(finished)
        self._tasks.add(task)
        call.on_cancel = task.cancel


def _too_much_unread() -> RpcError:
    return errors.over_limit("Too many responses wait for this client. Read them first.")


def _as_rpc_error(error: Exception, call: Call) -> RpcError:
    if isinstance(error, RpcError):
        return error
    logger.error("%s failed", call.method[:80] or "A response", exc_info=error)
    return errors.failed(f"The hub failed with {type(error).__name__}. See `acphub logs`.")
