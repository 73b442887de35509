"""The hub's connection to one keeper, and the start of a keeper."""

import asyncio
import os
import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Self, cast

from acphub.agents.keeper import wire
from acphub.agents.registry import AgentUnavailable
from acphub.home import short_socket_path
from acphub.system import timeouts

#: A keeper answers at once, unless it is ending a tree that resists, or the machine is swamped.
ANSWER_SECONDS = 30

_BOOT = (
    "import sys; sys.path += sys.argv[2:3]; "
    "from acphub.agents.keeper.main import main; main(sys.argv[3])"
)


class KeeperLink(asyncio.Protocol):
    """Reads the keeper's hello, then passes on the agent's output."""

    _transport: asyncio.Transport

    def __init__(self) -> None:
        self._greeting = bytearray()
        self._first: asyncio.Future[tuple[int, int, bytearray] | None]
        self._first = asyncio.get_running_loop().create_future()
        self._on_output: Callable[[bytes], None] | None = None
        self._on_lost: Callable[[], None] | None = None

    @classmethod
    async def over(cls, connection: socket.socket) -> Self:
        _, link = await asyncio.get_running_loop().create_unix_connection(cls, sock=connection)
        return link

    async def hello(self) -> wire.Hello | None:
        """The keeper's state; None if it hangs up, stays silent or is of an unknown version."""
        with suppress(TimeoutError):
            async with timeouts.timeout(ANSWER_SECONDS):
                await asyncio.shield(self._first)
        match self._first.result() if self._first.done() else None:
            case (wire.HELLO, wire.VERSION, payload):
                return wire.Hello.decode(payload)
            case (wire.REFUSED, _, payload):
                raise AgentUnavailable(payload.decode(errors="replace"))
        return None

    def attach(
        self, offset: int, on_output: Callable[[bytes], None], on_lost: Callable[[], None]
    ) -> None:
        self._on_output, self._on_lost = on_output, on_lost
        self.send(wire.ATTACH, offset)
        if self._transport.is_closing():
            asyncio.get_running_loop().call_soon(self.connection_lost, None)

    def send(self, kind: int, number: int = 0, payload: bytes = b"") -> None:
        if not self._transport.is_closing():
            self._transport.write(wire.frame(kind, number, payload))

    @property
    def has_sent_all(self) -> bool:
        return not (self._transport.is_closing() or self._transport.get_write_buffer_size())

    def close(self) -> None:
        """Hang up once all is sent. No callback follows."""
        self._on_output = self._on_lost = None
        self._transport.close()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if self._on_output:
            self._on_output(data)
        elif not self._first.done():
            self._greeting += data
            if first := wire.take_frame(self._greeting):
                self._first.set_result(first)

    def eof_received(self) -> None:
        self._transport.abort()  # Input that is still unsent has no reader.

    def connection_lost(self, exc: Exception | None) -> None:
        if not self._first.done():
            self._first.set_result(None)
        on_lost, self._on_lost = self._on_lost, None
        if on_lost:
            on_lost()


def connect(path: Path) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.setblocking(False)  # A Unix socket connects or fails at once.
        with short_socket_path(path) as name:
            connection.connect(name)
    except OSError:
        connection.close()
        raise
    return connection


def spawn_keeper(path: Path) -> socket.socket:
    """Start a keeper that listens at `path`, and return its first connection. This blocks.

    The connection is made first, so a keeper whose hub dies now reads its end, and goes.
    """
    stem = str(path.with_suffix(""))
    command = [sys.executable, "-I", "-S", "-c", _BOOT, wire.TITLE, str(Path(__file__).parents[2])]
    with socket.socket(socket.AF_UNIX) as listener:
        with short_socket_path(path) as name:
            listener.bind(name)
        path.chmod(0o600)
        listener.listen()
        with connect(path) as connection:
            started = subprocess.run(
                [*command, stem],
                stdin=listener.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                cwd="/",
                env={wire.MARKER: stem, **_loader_environment()},
                start_new_session=True,
            )
            if started.returncode:
                raise OSError(f"its keeper failed: {started.stderr.decode(errors='replace')}")
            return connection.dup()


def _loader_environment() -> dict[str, str]:
    """What a Python with a shared library in an unusual place needs in order to run."""
    names = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")
    return {name: os.environ[name] for name in names if name in os.environ}
