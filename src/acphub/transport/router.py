"""Sends each request through the guard, and on to a page, a WebSocket or Streamable HTTP."""

import logging
import time
from http import HTTPStatus

from acphub.transport.connections import Connections
from acphub.transport.http.exchange import Bodies, Exchange, HttpError
from acphub.transport.http.guard import Guard
from acphub.transport.http.http1 import Http1Exchange
from acphub.transport.pages import MAX_PAGE_BODY_BYTES, PageHandler, PageRequest, Response
from acphub.transport.streaming.streamable import StreamableHttp
from acphub.transport.visitor import Refused
from acphub.transport.websocket import serve_websocket

log = logging.getLogger(__name__)

_METHODS = "GET, POST, DELETE"
_WARNING_INTERVAL_SECONDS = 1.0


class Router:
    """A `Route`. It answers every refusal, and logs it."""

    def __init__(
        self,
        guard: Guard,
        connections: Connections,
        streamable: StreamableHttp,
        pages: PageHandler | None,
    ) -> None:
        self._guard = guard
        self._connections = connections
        self._streamable = streamable
        self._pages = pages
        self._page_bodies = Bodies(MAX_PAGE_BODY_BYTES)
        self._quiet_until: dict[int, float] = {}

    async def __call__(self, exchange: Exchange) -> None:
        try:
            self._guard.check_site(exchange)
            await (self._acp if exchange.path == "/acp" else self._page)(exchange)
            return
        except HttpError as error:
            response = error.response
        except Refused as refusal:
            response = HttpError(
                HTTPStatus.SERVICE_UNAVAILABLE, f"No connection: {refusal}", {"retry-after": "1"}
            ).response
        except ConnectionError:
            return
        self._warn(exchange, response)
        await exchange.respond(response)

    async def _acp(self, exchange: Exchange) -> None:
        if exchange.method == "OPTIONS" and "access-control-request-method" in exchange.headers:
            await exchange.respond(_preflight())
            return
        visitor = self._guard.identify(exchange)
        upgrades = exchange.headers.get("upgrade", "").lower() == "websocket"
        match exchange.method:
            case "GET" if upgrades and isinstance(exchange, Http1Exchange):
                await serve_websocket(exchange, visitor, self._connections)
            case "GET":
                await self._streamable.get(exchange, visitor)
            case "POST":
                body = await self._streamable.read_body(exchange, visitor)
                # The token may have been revoked while the body came.
                await self._streamable.post(exchange, self._guard.identify(exchange), body)
            case "DELETE":
                await self._streamable.delete(exchange, visitor)
            case _:
                raise HttpError(
                    HTTPStatus.METHOD_NOT_ALLOWED, f"/acp takes {_METHODS}.", {"allow": _METHODS}
                )

    async def _page(self, exchange: Exchange) -> None:
        if self._pages is None:
            raise HttpError(HTTPStatus.NOT_FOUND, "ACP is at /acp.")
        method = "GET" if exchange.method == "HEAD" else exchange.method
        body = b"" if method == "GET" else await self._page_bodies.read(exchange, "anyone")
        request = PageRequest(method, exchange.path, exchange.query, exchange.headers, body)
        try:
            response = await self._pages(request)
        except Exception:
            log.exception("A page failed")
            raise HttpError(
                HTTPStatus.INTERNAL_SERVER_ERROR, "The hub failed; see `acphub logs`."
            ) from None
        await exchange.respond(response)

    def _warn(self, exchange: Exchange, response: Response) -> None:
        """Log a refusal, but so that strangers cannot fill the log. Its text quotes no request."""
        now = time.monotonic()
        if now >= self._quiet_until.get(response.status, 0):
            self._quiet_until[response.status] = now + _WARNING_INTERVAL_SECONDS
            log.warning(
                "Refused a request from %s with %d: %s",
                exchange.link.address,
                response.status,
                response.body.decode().strip(),
            )


def _preflight() -> Response:
    """A browser's question before a request from another site, which carries no token."""
    return Response(
        HTTPStatus.NO_CONTENT,
        {
            "access-control-allow-methods": _METHODS,
            "access-control-allow-headers": (
                "Authorization, Content-Type, Acp-Connection-Id, Acp-Session-Id, "
                "Acp-Protocol-Version, Last-Event-ID"
            ),
            "access-control-max-age": "600",
        },
    )
