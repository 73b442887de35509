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

from msgspec import Struct

from acphub.transport.link import BACKLOG, ClientLink
from acphub.transport.pages import PageHandler
from acphub.transport.settings import (
    DEFAULT_PORT,
    NetworkError,
    NetworkSettings,
    bracketed,
    is_loopback,
    origin_of,
)
from acphub.transport.visitor import Accept, Authenticate

log = logging.getLogger(__name__)

_HANDSHAKE_SECONDS = 10.0
_LOOPBACK_OF_WILDCARD = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class Listening(Struct, frozen=True):
    url: str
    port: int
    public_url: str | None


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
    front = None

    def new_link() -> ClientLink:
        nonlocal front
        # Loading it would be two thirds of a hub's start, and many hubs never need it.
        from acphub.transport.front import Front

        front = front or Front(settings, accept, authenticate, pages)
        return front.new_link()

    server = await asyncio.get_running_loop().create_server(
        new_link,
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
        if front:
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
