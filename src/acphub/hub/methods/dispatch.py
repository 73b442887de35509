"""From a client's messages to their handlers, and from the handlers' results to answers."""

import asyncio
import logging
from functools import partial

from msgspec import UNSET

from acphub.dialects.choice import dialect_of
from acphub.hub import errors
from acphub.hub.clients.connection import Connection
from acphub.hub.hub import Hub
from acphub.hub.methods import (
    acp,
    admin,
    inbox,
    listing,
    logins,
    passthrough,
    peers,
    sessions,
    turns,
)
from acphub.hub.methods.call import Call
from acphub.protocol import jsonrpc, permissions
from acphub.protocol.addressing import session_of
from acphub.protocol.framer import Malformed, Oversized, as_utf8, too_deep
from acphub.protocol.jsonrpc import Code, Envelope, Json, RequestId, RpcError
from acphub.protocol.limits import KIB, MIB
from acphub.protocol.methods import Traits, traits_of
from acphub.protocol.permissions import ask_of
from acphub.protocol.standin import bounded
from acphub.transport.outbox import Outbox
from acphub.transport.visitor import Grant, Refused, Visitor

logger = logging.getLogger(__name__)

#: The methods of every hub. Features add their own.
CORE_METHODS = (
    acp.methods
    | listing.methods
    | logins.methods
    | turns.methods
    | sessions.methods
    | inbox.methods
    | admin.methods
)

MAX_CONNECTIONS = 1024
MAX_OPEN_REQUESTS = 1024
#: Responses that wait for their place in a session's stream.
MAX_HELD_BYTES = 32 * MIB
_SMALL_REPLY_BYTES = 16 * KIB
_NEED_AN_OPEN_SESSION = ("session/prompt", "session/set_config_option")


def accept(hub: Hub, visitor: Visitor, outbox: Outbox) -> "Dispatcher":
    if len(hub.connections) >= MAX_CONNECTIONS:
        raise Refused(f"the hub has {MAX_CONNECTIONS} connections, which is its limit")
    connection = Connection(visitor, outbox)
    hub.connections.add(connection)
    return Dispatcher(hub, connection)


def inside_client(label: str) -> Connection:
    """Stands for a network client that follows and answers nothing."""
    client = Connection(Visitor(Grant(label), address=label), Outbox())
    client.follows = client.answers_asks = False
    return client


async def call_inside(hub: Hub, method: str, params: Json, label: str) -> Json:
    """Call a method as an `inside_client`. Cancelling this cancels the request."""
    client = inside_client(label)
    dispatcher = Dispatcher(hub, client)
    try:
        dispatcher.receive(jsonrpc.request(0, method, params))
        while True:
            reply = jsonrpc.decode_envelope((await client.outbox.take()).data)
            if isinstance(reply, Envelope) and reply.is_response:
                break
    except asyncio.CancelledError:
        if not hub.is_stopping:
            dispatcher.receive(jsonrpc.notification(jsonrpc.CANCEL_REQUEST, {"requestId": 0}))
        raise
    finally:
        dispatcher.closed()
    if reply.error:
        raise RpcError.of(reply.error)
    result: Json = jsonrpc.decode_params(reply.result, Json)
    return result


class Dispatcher:
    """One connection's messages. Each begins in a task of its own, in the order of arrival.

    Every request gets one answer, unless the connection or the hub ends first.
    """

    def __init__(self, hub: Hub, connection: Connection) -> None:
        self._hub = hub
        self._connection = connection
        #: The calls whose handlers have begun.
        self._open: dict[asyncio.Task[object], Call] = {}
        self._overflow_bytes = 0

    def knows(self, session_id: str) -> bool:
        return self._hub.store.open(session_id) is not None

    def receive(self, message: bytes | Oversized) -> None:
        if isinstance(message, bytes):
            envelope = too_deep(message) or jsonrpc.decode_envelope(as_utf8(message))
        else:
            envelope = message
        if isinstance(envelope, Malformed):
            logger.warning("Refused a message from %s: %s", self._connection.label, envelope.reason)
            self._connection.outbox.send(jsonrpc.refusal(envelope))
        elif envelope is not None:
            self._hub.tasks.start(self._take(envelope))

    def closed(self) -> None:
        self._hub.connections.discard(self._connection)
        # Behind the messages that came before the end.
        asyncio.get_running_loop().call_soon(self._close)

    def _close(self) -> None:
        self._connection.close()
        for task in self._open:
            task.cancel()

    async def _take(self, message: Envelope) -> None:
        call = Call(self._hub, self._connection, message)
        if message.method == jsonrpc.CANCEL_REQUEST:
            self._cancel(jsonrpc.cancelled_id(message))
            return
        if message.method is None:
            call.id = UNSET
        task = asyncio.current_task()
        assert task
        self._open[task] = call
        try:
            result = await (self._serve(call) if message.method else self._take_response(message))
            if call.id is not UNSET:
                result = self._connection.dialect.result(call.method, result)
                self._answer(call, jsonrpc.response(call.id, result), is_result=True)
            if call.after_answer:
                call.after_answer()
        except asyncio.CancelledError:
            # At shutdown the request is left unanswered, for the client to send again.
            if call.is_request and not self._hub.is_stopping:
                self._fail(call, errors.cancelled())
            raise
        except RpcError as error:
            self._fail(call, error)
        except Exception as error:
            logger.exception("%s failed", call.method[:80] or "A response")
            self._fail(call, errors.unexpected(error))
        finally:
            del self._open[task]

    async def _serve(self, call: Call) -> object:
        self._translate(call)
        hub, traits = self._hub, traits_of(call.method)
        self._admit(call, traits)
        if (other := self._other_agents_session(call)) is not None:
            if call.method == "session/delete":
                return {}  # As for any session that does not exist.
            raise errors.no_session(other)
        if (method := hub.methods.get(call.method)) is None:
            return await passthrough.forward(call)
        params = jsonrpc.decode_params(call.raw, method.params)
        journal = hub.store.open(params.session_id) if traits.on_owner else None
        if journal and journal.record.peer:
            earlier = [*self._open.values()]
            return await peers.forward(call, hub.session_of(journal), earlier)
        return await method.handler(call, params)

    async def _take_response(self, response: Envelope) -> None:
        client, request_id = self._connection, response.id
        if client.take_response(response) or client.visitor.grant.read_only or response.error:
            return
        if not isinstance(request_id, str):
            return
        if session := self._hub.session_asking(ask_id := ask_of(request_id)):
            result, ask = jsonrpc.decode_params(response.result, Json), session.asks[ask_id]
            subscription = client.subscriptions.get(session.id)
            was_replaced = subscription and subscription.offered.get(ask_id) not in (
                None,
                request_id,
            )
            if not (was_replaced and result == permissions.cancelled(ask.method)):
                await peers.answer_anywhere(self._hub, session, ask_id, result, client.label)

    def _translate(self, call: Call) -> None:
        client = self._connection
        if call.method == "initialize":
            client.dialect = dialect_of(jsonrpc.decode_params(call.raw, Json))
        call.method, call.raw = client.dialect.request(call.method, call.raw)
        if client.dialect.version > 1 and call.id is None:
            raise RpcError(Code.INVALID_REQUEST, "A request's id cannot be null in ACP version 2.")
        if client.dialect.version > 1 and call.method in _NEED_AN_OPEN_SESSION:
            session_id = session_of(call.raw)
            if session_id is not None and session_id not in client.subscriptions:
                message = f"The session {errors.quoted(session_id)} is not open here. Resume it."
                raise RpcError(Code.NOT_FOUND, message, {"sessionId": session_id})

    def _cancel(self, request_id: RequestId) -> None:
        for task, call in reversed(self._open.items()):
            if call.id == request_id:
                (call.on_cancel or task.cancel)()
                return

    def _admit(self, call: Call, traits: Traits) -> None:
        visitor = self._connection.visitor
        if visitor.grant.read_only and not traits.reads:
            message = f"This token is read-only, and cannot call {errors.quoted(call.method)}."
            raise RpcError(Code.INVALID_REQUEST, message, reason="read_only")
        if traits.local and not visitor.local:
            message = (
                f"{call.method} works only on the hub's own machine. Run it there, or over ssh."
            )
            raise RpcError(Code.INVALID_REQUEST, message)
        # A cancel must get through, however many requests are open.
        if len(self._open) > MAX_OPEN_REQUESTS * (1 if call.is_request else 2):
            raise errors.over_limit(
                f"A connection may have {MAX_OPEN_REQUESTS} open requests. Wait for some to end."
            )
        is_behind = call.is_request and self._connection.held_bytes > MAX_HELD_BYTES
        if is_behind and session_of(call.raw):
            raise _too_much_unread()

    def _other_agents_session(self, call: Call) -> str | None:
        session_id = session_of(call.raw) if self._connection.agent else None
        journal = self._hub.store.open(session_id) if session_id else None
        return session_id if journal and not self._connection.reaches(journal.record) else None

    def _fail(self, call: Call, error: RpcError) -> None:
        if call.id is UNSET:
            # The first line only: the rest may quote an agent.
            cause, label = error.message.partition("\n")[0], self._connection.label
            logger.warning("%s from %s failed: %s", call.method[:80] or "An answer", label, cause)
        else:
            self._answer(call, jsonrpc.error_response(call.id, error), is_result=False)

    def _answer(self, call: Call, line: bytes, *, is_result: bool) -> None:
        assert call.id is not UNSET
        line, outbox = bounded(line), self._connection.outbox
        if call.stream is None:
            # Requests admitted together can fill the outbox many times over, so this has a bound.
            self._overflow_bytes = self._overflow_bytes + len(line) if outbox.full else 0
            if self._overflow_bytes > MAX_HELD_BYTES and len(line) > _SMALL_REPLY_BYTES:
                line = jsonrpc.error_response(call.id, _too_much_unread())
            outbox.send(line)
        elif subscription := self._connection.subscriptions.get(call.stream.id):
            ends_load = is_result and traits_of(call.method).stream == "opens"
            # History can be loaded while the disk is full, as far as it is stored.
            is_paused = ends_load and self._hub.store.problem is not None
            subscription.send(line, ends_load=ends_load, is_paused=is_paused)
        else:
            call.stream.journal.after_commit(partial(outbox.send, line))


def _too_much_unread() -> RpcError:
    return errors.over_limit("Too many responses wait for this client. Read them first.")
