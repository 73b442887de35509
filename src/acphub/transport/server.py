"""The network server: HTTP/1.1, HTTP/2 and WebSocket on one port, with or without TLS."""

import asyncio
import errno
import logging
import os
import socket
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NoReturn

from h2.errors import ErrorCodes
from msgspec import Struct

from acphub.transport.connections import GOODBYE_SECONDS, Connections
from acphub.transport.http.exchange import Route
from acphub.transport.http.guard import Guard
from acphub.transport.http.http1 import http1_server
from acphub.transport.http.http2 import PREFACE, Http2Protocol
from acphub.transport.link import BACKLOG, ClientLink, ClientLinks
from acphub.transport.pages import PageHandler
from acphub.transport.peer import Accept, Authenticate
from acphub.transport.router import Router
from acphub.transport.settings import (
    DEFAULT_PORT,
    NetworkError,
    NetworkSettings,
    bracketed,
    is_loopback,
    origin_of,
)
from acphub.transport.streaming.streamable import StreamableHttp
from acphub.transport.tasks import Tasks

log = logging.getLogger(__name__)

MAX_SOCKETS_WITHOUT_TOKEN = 512

_HANDSHAKE_SECONDS = 10.0
_LOOPBACK_OF_WILDCARD = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class Listening(Struct, frozen=True):
    url: str
    port: int
    public_url: str | None


class Front:
    """Gives each new socket the protocol that its client speaks."""

    def __init__(
        self,
        settings: NetworkSettings,
        accept: Accept,
        authenticate: Authenticate,
        pages: PageHandler | None,
    ) -> None:
        self._stall_seconds = settings.stall_seconds
        self._tasks = Tasks()
        self._links = ClientLinks()
        self._connections = Connections(accept, settings.max_connections)
        streamable = StreamableHttp(self._connections, self._tasks, settings.abandon_seconds)
        guard = Guard(settings, authenticate)
        self._route: Route = Router(guard, self._connections, streamable, pages)
        self._http1 = http1_server(self._route)
        self._http2: dict[ClientLink, Http2Protocol] = {}

    def new_link(self) -> ClientLink:
        return ClientLink(self._choose, self._stall_seconds)

    async def close(self) -> None:
        self._connections.stop()
        self._http1.pre_shutdown()
        await asyncio.gather(
            self._tasks.finish(GOODBYE_SECONDS), self._http1.shutdown(GOODBYE_SECONDS)
        )
        for protocol in self._http2.values():
            protocol.go_away(ErrorCodes.NO_ERROR, "the hub is stopping")
        await self._links.close()
        await self._tasks.finish(0)

    def _choose(self, link: ClientLink, first_bytes: bytes) -> asyncio.Protocol | None:
        """HTTP/2 starts with its preface, also after ALPN."""
        if not first_bytes:
            self._admit(link)
        if first_bytes.startswith(PREFACE):
            protocol = self._http2[link] = Http2Protocol(self._route, self._tasks)
            link.gone.add_done_callback(lambda _: self._http2.pop(link))
            return protocol
        return None if PREFACE.startswith(first_bytes) else self._http1()

    def _admit(self, link: ClientLink) -> None:
        """The oldest socket without a token makes way, so idle strangers lock nobody out."""
        if len(self._links.open) >= MAX_SOCKETS_WITHOUT_TOKEN:
            strangers = [other for other in self._links.open if not other.trusted]
            for stranger in strangers[: 1 - MAX_SOCKETS_WITHOUT_TOKEN]:
                stranger.abort()
        self._links.add(link)


@asynccontextmanager
async def serve_network(
    settings: NetworkSettings,
    port: int | None,
    preferred_port: int | None,
    accept: Accept,
    authenticate: Authenticate,
    pages: PageHandler | None,
) -> AsyncIterator[Listening]:
    """Listen at `port`, else the configured one, else the preferred, default or any free one.

    Raises `NetworkError`.
    """
    tls = _tls_context(settings.tls_cert, settings.tls_key) if settings.tls_cert else None
    required = settings.port if port is None else port
    ports = [preferred_port or DEFAULT_PORT, DEFAULT_PORT, 0] if required is None else [required]
    listener = _bind(settings.host, ports)
    front = Front(settings, accept, authenticate, pages)
    server = await asyncio.get_running_loop().create_server(
        front.new_link,
        sock=listener,
        backlog=BACKLOG,
        ssl=tls,
        ssl_handshake_timeout=_HANDSHAKE_SECONDS if tls else None,
    )
    if not tls and not is_loopback(settings.host):
        log.warning("Listening on %s without TLS: let only your proxy reach it", settings.host)
    bound = listener.getsockname()[1]
    host = bracketed(_LOOPBACK_OF_WILDCARD.get(settings.host, settings.host))
    try:
        yield Listening(
            f"{'https' if tls else 'http'}://{host}:{bound}",
            bound,
            origin_of(settings.public_url) if settings.public_url else None,
        )
    finally:
        server.close()
        await front.close()


def _bind(host: str, ports: list[int]) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    for port in ports:
        try:
            return socket.create_server((host, port), family=family, dualstack_ipv6=host == "::")
        except OSError as error:
            failure = error
    if failure.errno == errno.EADDRINUSE:
        raise NetworkError(
            f"Port {port} on {host} is in use. Choose another with --port, or with port under "
            "[network] in config.toml."
        )
    raise NetworkError(
        f"Cannot listen on {host}, port {port}: {failure.strerror}. "
        "Check host and port under [network] in config.toml."
    )


def _tls_context(certificate: str, key: str | None) -> ssl.SSLContext:
    def no_password() -> NoReturn:
        raise NetworkError("The TLS key is encrypted. Point tls_key at a key with no password.")

    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.set_alpn_protocols(["h2", "http/1.1"])
    try:
        context.load_cert_chain(
            os.path.expanduser(certificate), os.path.expanduser(key or certificate), no_password
        )
    except OSError as error:
        raise NetworkError(
            f"Cannot load the TLS certificate {certificate} with the key {key or certificate}: "
            f"{error.strerror}. tls_cert and tls_key under [network] must name matching PEM files."
        ) from None
    return context
