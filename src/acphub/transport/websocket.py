"""ACP over a WebSocket: one message a text frame."""

import logging
import secrets
from collections.abc import AsyncIterator
from http import HTTPStatus
from typing import Literal

from aiohttp import WSCloseCode, WSMsgType, web

from acphub.protocol.framer import Oversized
from acphub.protocol.limits import MAX_LINE_BYTES
from acphub.transport.connections import GOODBYE_SECONDS, Connections
from acphub.transport.duplex import converse
from acphub.transport.encoding import PING_FRAME, websocket_frames
from acphub.transport.http.exchange import HttpError
from acphub.transport.http.http1 import Http1Exchange
from acphub.transport.outbox import Outbox
from acphub.transport.visitor import Visitor

log = logging.getLogger(__name__)

_PROTOCOL = "acp"
_MAX_REASON_BYTES = 123
# aiohttp can only end the connection at its limit. Up to this size, the hub answers and goes on.
_MAX_ANSWERED_BYTES = 2 * MAX_LINE_BYTES
_FAULTS: dict[int, str] = {
    WSCloseCode.PROTOCOL_ERROR: "a frame breaks the WebSocket protocol",
    WSCloseCode.INVALID_TEXT: "a close reason is not UTF-8",
    WSCloseCode.MESSAGE_TOO_BIG: f"a message is over the limit of {MAX_LINE_BYTES:,} bytes",
}


class _Socket(web.WebSocketResponse[Literal[False]]):
    """Adds a reason and a warning to the closes that aiohttp makes by itself."""

    async def close(
        self, *, code: int = WSCloseCode.OK, message: bytes = b"", drain: bool = True
    ) -> bool:
        if code in _FAULTS and not self.closed:
            log.warning("Closing a WebSocket: %s", _FAULTS[code])
            message = _FAULTS[code].encode()
        # The link goes on sending after the close, so nothing need wait for a slow client.
        return await super().close(code=code, message=message, drain=False)


async def serve_websocket(
    exchange: Http1Exchange, visitor: Visitor, connections: Connections
) -> None:
    offered = exchange.offers("sec-websocket-protocol")
    if offered and _PROTOCOL not in offered:
        # Refused here, because aiohttp would log the offer with the token in it.
        raise HttpError(HTTPStatus.BAD_REQUEST, f"Offer the subprotocol `{_PROTOCOL}`, or none.")
    socket = _Socket(
        timeout=GOODBYE_SECONDS,
        protocols=[_PROTOCOL],
        compress=False,
        max_msg_size=_MAX_ANSWERED_BYTES,
        decode_text=False,
    )
    if not _is_handshake(socket, exchange.request):
        raise HttpError(HTTPStatus.BAD_REQUEST, "The WebSocket handshake is malformed.")
    socket.headers["Acp-Connection-Id"] = secrets.token_urlsafe(16)
    outbox = Outbox()
    with connections.opened(visitor, outbox) as handler:
        exchange.response = socket
        await socket.prepare(exchange.request)
        closed = await converse(
            exchange.link, outbox, handler, _messages(socket), websocket_frames, PING_FRAME
        )
    reason = closed.reason.encode()[:_MAX_REASON_BYTES].decode(errors="ignore")
    await socket.close(code=closed.code, message=reason.encode())


def _is_handshake(socket: _Socket, request: web.BaseRequest) -> bool:
    try:
        return socket.can_prepare(request).ok
    except ValueError:  # For a header that is not ASCII.
        return False


async def _messages(socket: _Socket) -> AsyncIterator[bytes | Oversized]:
    async for message in socket:
        # The transport proposal says to ignore binary frames.
        if message.type is WSMsgType.TEXT:
            yield _within_limit(message.data)
        del message  # It may be large, and the next may be long in coming.


def _within_limit(message: bytes) -> bytes | Oversized:
    if len(message) <= MAX_LINE_BYTES:
        return message
    return Oversized.of(
        message, f"a message of {len(message):,} bytes is over the limit of {MAX_LINE_BYTES:,}"
    )
