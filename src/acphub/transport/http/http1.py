"""HTTP/1.1, by aiohttp."""

import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from http import HTTPStatus
from typing import cast

from aiohttp import web
from aiohttp.http import HttpProcessingError

from acphub.transport.http.exchange import DISCARD_SECONDS, IDLE_SECONDS, Exchange, HttpError, Route
from acphub.transport.link import ClientLink
from acphub.transport.outbox import Closed
from acphub.transport.pages import Response

log = logging.getLogger(__name__)


def _without_request_text(record: logging.LogRecord) -> bool:
    """aiohttp quotes the line that it could not parse, and that line may hold a token."""
    error = record.exc_info[1] if record.exc_info else None
    if isinstance(error, HttpProcessingError | web.RequestPayloadError):
        record.msg, record.args = "Refused malformed HTTP (%s)", (type(error).__name__,)
        record.exc_info = None
        record.levelno, record.levelname = logging.WARNING, "WARNING"
    return True


log.addFilter(_without_request_text)


class Http1Exchange(Exchange):
    def __init__(self, request: web.BaseRequest) -> None:
        link = cast("ClientLink", request.transport)
        target = request.rel_url.raw_path_qs.encode(errors="surrogateescape")
        super().__init__(link, request.method, target, request.raw_headers)
        self.request = request
        self.response = web.StreamResponse()

    async def read_some(self) -> bytes:
        if self._awaits_consent:
            self._awaits_consent = False
            self.link.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        try:
            return await self.request.content.readany()
        except (HttpProcessingError, web.RequestPayloadError):
            raise HttpError(HTTPStatus.BAD_REQUEST, "The request's body is malformed.") from None

    async def respond(self, response: Response) -> None:
        self.response = web.Response(
            status=response.status,
            headers={**self.response_headers, **response.headers},
            body=response.body,
        )
        if self._awaits_consent:
            self.response.force_close()  # The client may or may not send its body now.

    async def begin(self, headers: Mapping[str, str], on_stall: Callable[[Closed], None]) -> None:
        self.response.headers.update({**self.response_headers, **headers})
        self.response.force_close()
        self.link.on_stall = on_stall
        await self.response.prepare(self.request)

    async def write(self, data: bytes) -> None:
        await self.response.write(data)
        await self.link.room()

    async def end(self, data: bytes) -> None:
        with suppress(ConnectionError):
            await self.response.write_eof(data)


def http1_server(route: Route) -> web.Server:
    """A factory of protocols, each of which must be given a `ClientLink` as its transport."""

    async def handle(request: web.BaseRequest) -> web.StreamResponse:
        if request.transport is None:
            return web.Response(status=HTTPStatus.BAD_REQUEST)  # Nobody is left to read it.
        exchange = Http1Exchange(request)
        await route(exchange)
        return exchange.response

    return web.Server(
        handle,
        handler_cancellation=True,
        keepalive_timeout=IDLE_SECONDS,
        lingering_time=DISCARD_SECONDS,
        auto_decompress=False,
        access_log=None,
        logger=log,
    )
