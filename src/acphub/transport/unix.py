"""Newline-delimited JSON-RPC on the private Unix socket, which `acphub acp` joins to stdio."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path

from acphub.home import short_socket_path
from acphub.protocol.framer import Framer, Oversized
from acphub.protocol.limits import MIB
from acphub.transport.connections import GOODBYE_SECONDS, Connections
from acphub.transport.duplex import converse
from acphub.transport.link import BACKLOG, ClientLink, ClientLinks
from acphub.transport.outbox import CloseCode, Closed, Outbox
from acphub.transport.settings import STALL_SECONDS
from acphub.transport.tasks import Tasks
from acphub.transport.visitor import Accept, Grant, Refused, Visitor

log = logging.getLogger(__name__)

_OWNER = Visitor(Grant("owner"), local=True)


@asynccontextmanager
async def serve_unix(
    path: Path, accept: Accept, stall_seconds: float = STALL_SECONDS
) -> AsyncIterator[Callable[[], None]]:
    """Listen at `path`. Its folder must be closed to other users: no token is asked for.

    Yields a function that makes the socket anew if it was deleted.
    """
    connections, links, tasks = Connections(accept), ClientLinks(), Tasks()

    def connected(link: ClientLink, _first_bytes: bytes) -> asyncio.Protocol:
        reader = asyncio.StreamReader(limit=MIB)
        links.add(link)
        tasks.start(_serve(link, reader, connections))
        return asyncio.StreamReaderProtocol(reader)

    async def listen() -> None:
        path.unlink(missing_ok=True)
        with short_socket_path(path) as name:
            listener = socket.socket(socket.AF_UNIX)
            listener.bind(name)
        path.chmod(0o600)
        listener.listen(BACKLOG)
        server = await asyncio.get_running_loop().create_unix_server(
            lambda: ClientLink(connected, stall_seconds), sock=listener, backlog=BACKLOG
        )
        servers.append(server)

    def listen_again() -> None:
        if servers and not path.exists():
            log.warning("The socket %s was deleted. Making another.", path)
            servers.pop().close()
            tasks.start(listen())

    servers: list[asyncio.Server] = []
    await listen()
    try:
        yield listen_again
    finally:
        while servers:
            servers.pop().close()
        path.unlink(missing_ok=True)
        connections.stop()
        await tasks.finish(GOODBYE_SECONDS)
        await links.close()


async def _serve(link: ClientLink, reader: asyncio.StreamReader, connections: Connections) -> None:
    outbox = Outbox()
    try:
        with connections.opened(_OWNER, outbox) as handler:
            closed = await converse(
                link, outbox, handler, _lines(reader), lambda sent: sent.header + sent.data
            )
        if closed.code is not CloseCode.NORMAL:
            link.write(closed.notice)
    except Refused as refusal:
        log.warning("Refused a local connection: %s", refusal)
        link.write(Closed(CloseCode.TRY_LATER, str(refusal)).notice)
    finally:
        link.close()


async def _lines(reader: asyncio.StreamReader) -> AsyncIterator[bytes | Oversized]:
    framer = Framer()
    while data := await reader.read(MIB):
        lines = framer.feed(data)[::-1]
        while lines:
            yield lines.pop()  # Keep no line while waiting for the next.
    for line in framer.finish():
        yield line
