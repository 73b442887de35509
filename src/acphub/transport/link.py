"""One client's socket: backpressure, the watch for progress, and a close that arrives.

A link sits between the event loop's transport and the protocol that speaks on it, as TLS does. So
it sees every byte that is written, whichever library writes it.
"""

import asyncio
import logging
import socket
from collections.abc import Callable, Iterable
from contextlib import suppress
from time import monotonic
from typing import Any, cast

from acphub.protocol.limits import KIB
from acphub.system import platforms
from acphub.system.stopwatch import Stopwatch
from acphub.transport.outbox import CloseCode, Closed

log = logging.getLogger(__name__)

BACKLOG = 1024

_HIGH_WATER_BYTES = 64 * KIB
_LINGER_SECONDS = 1.0
_FLUSH_POLL_SECONDS = 0.005

# The default buffer is less than one delivery, which makes the hub and the relay take turns.
_UNIX_OPTIONS = [(socket.SOL_SOCKET, socket.SO_SNDBUF, 1024 * KIB)]
_TCP_OPTIONS = [
    (socket.IPPROTO_TCP, socket.TCP_NODELAY, 1),
    # Without this the kernel queues megabytes, and a heartbeat waits behind them on a slow network.
    (socket.IPPROTO_TCP, platforms.TCP_NOTSENT_LOWAT, 512 * KIB),
]


def report_stall(address: str, seconds: float) -> Closed:
    reason = f"the client read nothing for {seconds:g} s"
    log.warning("Closing a stream to %s: %s", address, reason)
    return Closed(CloseCode.POLICY, reason)


class ClientLink(asyncio.Transport, asyncio.Protocol):
    """`choose` picks the protocol once the first bytes tell which; until then it returns None."""

    def __init__(
        self, choose: Callable[["ClientLink", bytes], asyncio.Protocol | None], stall_seconds: float
    ) -> None:
        super().__init__()
        self.stall_seconds = stall_seconds
        #: How often to check for progress, and to show an idle client and its proxies some life.
        self.beat_seconds = stall_seconds / 8
        self.address = "local"
        #: A request on this socket had a valid token.
        self.trusted = False
        #: Says goodbye to a client that has stopped reading, and closes the link.
        self.on_stall: Callable[[Closed], None] | None = None
        self._loop = asyncio.get_running_loop()
        self.gone: asyncio.Future[None] = self._loop.create_future()
        self._choose = choose
        self._first_bytes = b""
        self._protocol: asyncio.Protocol | None = None
        self._room = asyncio.Event()
        self._room.set()
        self._closing = False
        self._stalled = False
        self._written = 0
        self._taken = 0
        self._clock = Stopwatch(max(self.beat_seconds, _LINGER_SECONDS) + 1)
        self._progress_at = 0.0

    # What the event loop calls.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast("asyncio.Transport", transport)
        self._transport.set_write_buffer_limits(_HIGH_WATER_BYTES)
        self._socket: socket.socket = transport.get_extra_info("socket")
        self._timer = self._loop.call_later(self.beat_seconds, self._check_progress)
        is_local = self._socket.family == socket.AF_UNIX
        if not is_local:
            # A client that has already reset the connection has no name.
            self.address = (transport.get_extra_info("peername") or ("unknown",))[0]
        for level, option, value in _UNIX_OPTIONS if is_local else _TCP_OPTIONS:
            with suppress(OSError):  # Only tuning, which a sandbox or a reset socket may refuse.
                self._socket.setsockopt(level, option, value)
        self.data_received(b"")

    def data_received(self, data: bytes) -> None:
        if self._closing:
            return
        if self._protocol is None:
            data = self._first_bytes = self._first_bytes + data
            self._protocol = self._choose(self, data)
            if self._protocol is None:
                return
            self._first_bytes = b""
            self._protocol.connection_made(self)
        if data:
            self._protocol.data_received(data)

    def eof_received(self) -> bool:
        return bool(self._protocol and self._protocol.eof_received())

    def pause_writing(self) -> None:
        if self._protocol is not None:
            self._room.clear()
            self._protocol.pause_writing()

    def resume_writing(self) -> None:
        if self._protocol is not None:
            self._room.set()
            self._protocol.resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        self._detach()
        self.gone.set_result(None)

    # What the protocol calls.

    def write(self, data: "bytes | bytearray | memoryview[Any]") -> None:
        if not self.is_closing():
            self._written += len(data)
            self._transport.write(data)

    def writelines(self, list_of_data: Iterable["bytes | bytearray | memoryview[Any]"]) -> None:
        self.write(b"".join(list_of_data))

    def get_write_buffer_size(self) -> int:
        return self._transport.get_write_buffer_size()

    def get_extra_info(self, name: str, default: Any = None) -> Any:
        return self._transport.get_extra_info(name, default)

    def pause_reading(self) -> None:
        if not self.is_closing():
            self._transport.pause_reading()

    def resume_reading(self) -> None:
        if not self.is_closing():
            self._transport.resume_reading()

    def is_closing(self) -> bool:
        return self._closing or self._transport.is_closing()

    def close(self) -> None:
        """Send what is written, then close.

        Meanwhile input is read and dropped: closing a socket with unread input resets it, and the
        client would never see why it was closed.
        """
        if self.is_closing():
            return
        self._transport.resume_reading()
        self._detach()
        self._timer.cancel()
        self._timer = self._loop.call_later(_LINGER_SECONDS, self._check_progress)
        if self._transport.can_write_eof():
            self._transport.write_eof()
        elif not self.unsent:
            self._transport.close()

    def abort(self) -> None:
        if not self.gone.done():
            self._detach()
            self._transport.abort()

    @property
    def has_room(self) -> bool:
        return self._room.is_set()

    async def room(self) -> None:
        """Wait until the socket can take more. Raises `ConnectionResetError` once it is closed."""
        while not self._room.is_set():
            await self._room.wait()
        if self.is_closing():
            raise ConnectionResetError

    async def flushed(self) -> None:
        """Wait until all that is written so far has reached the client's machine."""
        written = self._written
        while not self.is_closing() and self._written - self.unsent < written:
            await asyncio.sleep(_FLUSH_POLL_SECONDS)

    def _detach(self) -> None:
        self._closing = True
        self._room.set()
        protocol, self._protocol, self.on_stall = self._protocol, None, None
        if protocol is not None:
            self._loop.call_soon(protocol.connection_lost, None)

    @property
    def unsent(self) -> int:
        """Bytes written and not yet taken. The kernel's share shows a slow reader's progress."""
        if self._transport.is_closing():
            return 0
        return self._transport.get_write_buffer_size() + platforms.unsent_bytes(self._socket)

    def _check_progress(self) -> None:
        now, pending = self._clock.read(), self.unsent
        waits_for_client = bool(pending) or self._protocol is None or self.is_closing()
        if self._written - pending > self._taken or not waits_for_client:
            self._progress_at = now
        self._taken = self._written - pending
        delay = _LINGER_SECONDS if self._closing else self.beat_seconds
        self._timer = self._loop.call_later(delay, self._check_progress)
        if now - self._progress_at < self.stall_seconds:
            if self._closing and not pending:
                self._transport.close()
        elif self._stalled or self._protocol is None or self.is_closing():
            self.abort()
        else:
            # The client gets as long again to wake up and read why it was closed.
            self._stalled, self._progress_at = True, now
            why = report_stall(self.address, self.stall_seconds)
            if self.on_stall is None:
                self.close()
            else:
                self.on_stall(why)


class ClientLinks:
    """The open links of one server, oldest first."""

    def __init__(self) -> None:
        self.open: dict[ClientLink, None] = {}

    def add(self, link: ClientLink) -> None:
        self.open[link] = None
        link.gone.add_done_callback(lambda _: self.open.pop(link))

    async def close(self) -> None:
        """Give the last bytes a moment to leave, and close every socket."""
        links = list(self.open)
        for link in links:
            link.close()
        deadline = monotonic() + _LINGER_SECONDS
        while any(link.unsent for link in links) and monotonic() < deadline:
            await asyncio.sleep(_FLUSH_POLL_SECONDS)
        for link in links:
            link.abort()
        await asyncio.gather(*(link.gone for link in links))
