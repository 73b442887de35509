"""Streamable HTTP: POST carries a message in, GET opens a stream out, DELETE ends the connection.

See the ACP proposal "Streamable HTTP & WebSocket Transport".
"""

import asyncio
import codecs
import logging
import re
import secrets
from contextlib import ExitStack, suppress
from http import HTTPStatus
from time import monotonic

import msgspec
from msgspec import UNSET

from acphub.protocol import jsonrpc
from acphub.protocol.addressing import session_of
from acphub.protocol.framer import Malformed
from acphub.protocol.jsonrpc import Envelope
from acphub.protocol.limits import MAX_LINE_BYTES
from acphub.transport.connections import Connections
from acphub.transport.http.exchange import Bodies, Exchange, HttpError
from acphub.transport.outbox import CloseCode, Closed
from acphub.transport.pages import Response
from acphub.transport.streaming.split_outbox import Lane, SplitOutbox
from acphub.transport.tasks import Tasks
from acphub.transport.visitor import Handler, Refused, Visitor

log = logging.getLogger(__name__)

_JSON = {"content-type": "application/json"}
_ACCEPTED = Response(HTTPStatus.ACCEPTED)
_BATCH = re.compile(rb"\s*\[")
_RETURNED_ON_CONNECTION = ("session/new", "session/load")
# The Python SDK opens a session's stream as it posts, and takes a 404 for the request's failure.
# This lets the hub's own error, which names the cause, arrive first.
_ABANDON_STEPS = 20
_UNKNOWN_SESSION_SECONDS = 0.25


class _Connection(msgspec.Struct):
    visitor: Visitor
    outbox: SplitOutbox
    handler: Handler
    last_request: float


class StreamableHttp:
    """A connection lasts from `initialize` until it is deleted or abandoned. Raises `HttpError`."""

    def __init__(self, connections: Connections, tasks: Tasks, abandon_seconds: float) -> None:
        self._connections = connections
        self._tasks = tasks
        self._abandon_seconds = abandon_seconds
        self._open: dict[str, _Connection] = {}
        self._bodies = Bodies(MAX_LINE_BYTES)

    async def read_body(self, exchange: Exchange, visitor: Visitor) -> bytes:
        media_type = [kind.lower() for kind in exchange.offers("content-type")]
        encoding = exchange.headers.get("content-encoding", "identity")
        if media_type != ["application/json"] or encoding != "identity":
            raise HttpError(
                HTTPStatus.UNSUPPORTED_MEDIA_TYPE,
                "Send `Content-Type: application/json`, and do not compress the body.",
            )
        return (await self._bodies.read(exchange, visitor.grant.name)).removeprefix(codecs.BOM_UTF8)

    async def post(self, exchange: Exchange, visitor: Visitor, body: bytes) -> None:
        if _BATCH.match(body):
            raise HttpError(HTTPStatus.NOT_IMPLEMENTED, "Send one message a request, not a batch.")
        message = jsonrpc.decode_envelope(body) or Malformed.of(body, "it is empty", is_syntax=True)
        if isinstance(message, Malformed):
            response = Response(HTTPStatus.BAD_REQUEST, _JSON, jsonrpc.refusal(message))
        elif message.method == "initialize":
            response = await self._initialize(exchange, visitor, message, body)
        else:
            await self._forward(exchange, self._find(exchange, visitor), message, body)
            response = _ACCEPTED
        await exchange.respond(response)

    async def get(self, exchange: Exchange, visitor: Visitor) -> None:
        if "text/event-stream" not in map(str.lower, exchange.offers("accept")):
            raise HttpError(HTTPStatus.NOT_ACCEPTABLE, "Send `Accept: text/event-stream`.")
        connection, lane = self._find(exchange, visitor), _lane(exchange)
        # A 404 here would end the TypeScript SDK's whole connection, not one request.
        if lane and not exchange.uses_fetch and not _has_session(connection, lane):
            await asyncio.sleep(_UNKNOWN_SESSION_SECONDS)
            raise HttpError(HTTPStatus.NOT_FOUND, "No session has this Acp-Session-Id.")
        await connection.outbox.requested_stream(lane).serve(exchange)

    async def delete(self, exchange: Exchange, visitor: Visitor) -> None:
        self._find(exchange, visitor).outbox.close(CloseCode.NORMAL, "the client left")
        await exchange.respond(_ACCEPTED)

    def _find(self, exchange: Exchange, visitor: Visitor) -> _Connection:
        connection_id = exchange.headers.get("acp-connection-id")
        if not connection_id:
            raise HttpError(
                HTTPStatus.BAD_REQUEST,
                "Send the Acp-Connection-Id that the response to initialize gave.",
            )
        connection = self._open.get(connection_id)
        if not connection or connection.outbox.closed or connection.visitor.grant != visitor.grant:
            raise _no_connection()
        connection.last_request = monotonic()
        return connection

    async def _initialize(
        self, exchange: Exchange, visitor: Visitor, message: Envelope, body: bytes
    ) -> Response:
        if message.id is UNSET or "acp-connection-id" in exchange.headers:
            raise HttpError(
                HTTPStatus.BAD_REQUEST,
                "initialize opens a connection: send it with an id, and no Acp-Connection-Id.",
            )
        connection_id, outbox = secrets.token_urlsafe(16), SplitOutbox(message.id)
        with ExitStack() as stack:
            handler = stack.enter_context(self._connections.opened(visitor, outbox))
            handler.receive(body)
            try:
                answer = msgspec.json.decode((await outbox.greeting.take()).data)
            except Closed as closed:
                raise Refused(closed.reason) from None
            self._open[connection_id] = _Connection(visitor, outbox, handler, monotonic())
            self._tasks.start(self._keep(connection_id, stack.pop_all()))
        if "result" in answer:
            answer["result"]["connectionId"] = connection_id
        headers = {**_JSON, "acp-connection-id": connection_id, "cache-control": "no-store"}
        return Response(HTTPStatus.OK, headers, msgspec.json.encode(answer) + b"\n")

    async def _keep(self, connection_id: str, opened: ExitStack) -> None:
        """Own a connection until it is closed or abandoned."""
        connection = self._open[connection_id]
        outbox, patience = connection.outbox, self._abandon_seconds
        with opened:
            opened.callback(self._open.pop, connection_id)
            # Counted in steps, so that the machine's sleep is no silence.
            heard_at, quiet_steps = 0.0, 0
            while not outbox.closed:
                before, heard_at = heard_at, max(connection.last_request, outbox.last_received)
                quiet_steps = quiet_steps + 1 if heard_at == before else 0
                if quiet_steps == _ABANDON_STEPS:
                    reason = f"it had no request and no open stream for {patience:g} s"
                    log.warning(
                        "Closing the connection of %s: %s", connection.visitor.address, reason
                    )
                    outbox.close(CloseCode.GOING_AWAY, reason)
                outbox.forget_idle_streams(patience)
                with suppress(TimeoutError):
                    async with asyncio.timeout(patience / _ABANDON_STEPS):
                        await outbox.wait_closed()
        await outbox.tasks.finish(0)

    async def _forward(
        self, exchange: Exchange, connection: _Connection, message: Envelope, body: bytes
    ) -> None:
        outbox, lane = connection.outbox, _checked_lane(exchange, message)
        if message.id is not UNSET and message.is_response and outbox.take_receipt(message.id):
            return
        if message.id is not UNSET and message.is_request:
            # An unknown session has no stream, so the error goes to the connection's.
            lane = lane if lane and _has_session(connection, lane) else None
            stream = outbox.requested_stream(lane)
            answer_lane = None if message.method in _RETURNED_ON_CONNECTION else lane
            await (outbox.connection if answer_lane is None else stream).outbox.room()
            if outbox.closed:
                raise _no_connection()
            if lane and message.method == "session/load":
                outbox.expect_load(lane, exchange)
            outbox.expect_answer(message.id, answer_lane)
        connection.handler.receive(body)


def _lane(exchange: Exchange) -> Lane:
    return exchange.headers.get("acp-session-id") or None


def _checked_lane(exchange: Exchange, message: Envelope) -> Lane:
    lane, session_id = _lane(exchange), session_of(message.params)
    if session_id and session_id != lane:
        raise HttpError(
            HTTPStatus.BAD_REQUEST, "Send an Acp-Session-Id equal to the message's sessionId."
        )
    return lane


def _has_session(connection: _Connection, session_id: str) -> bool:
    return session_id in connection.outbox.sessions or connection.handler.knows(session_id)


def _no_connection() -> HttpError:
    return HttpError(
        HTTPStatus.NOT_FOUND,
        "No connection has this Acp-Connection-Id; it may have expired. "
        "Initialize again, and load the session.",
    )
