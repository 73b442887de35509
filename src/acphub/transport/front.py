"""What serves the network's sockets. It loads the HTTP libraries."""

import asyncio

from h2.errors import ErrorCodes

from acphub.transport.connections import GOODBYE_SECONDS, Connections
from acphub.transport.http.exchange import Route
from acphub.transport.http.guard import Guard
from acphub.transport.http.http1 import http1_server
from acphub.transport.http.http2 import PREFACE, Http2Protocol
from acphub.transport.link import ClientLink, ClientLinks
from acphub.transport.pages import PageHandler
from acphub.transport.router import Router
from acphub.transport.settings import (
    NetworkSettings,
)
from acphub.transport.streaming.streamable import StreamableHttp
from acphub.transport.tasks import Tasks
from acphub.transport.visitor import Accept, Authenticate

MAX_SOCKETS_WITHOUT_TOKEN = 512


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
