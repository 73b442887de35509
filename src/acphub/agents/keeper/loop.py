"""The keeper's loop. With a hub attached and a quiet agent, it sleeps with no timer."""

import _socket
import os
import select

from acphub.system.stopwatch import Stopwatch

from . import wire
from .child import PIPE_BYTES, Child
from .held import HeldOutput
from .light import signal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_LISTENER = 0  # The hub passes the listening socket as stdin.
_GRACE_SECONDS = 3.0
_BUSY_SECONDS = 2.0
_STEP_SECONDS = 0.5
_BUSY_BUFFER = 1 << 20
_TRICKLE_BYTES = 4 << 10
_MAX_UNWRITTEN = 128 << 20


class Keeper:
    def __init__(self, child: Child, stem: str, patience: float, signals: int) -> None:
        self._child = child
        self._stem = stem
        self._patience = patience
        self._signals = signals
        self._held = HeldOutput()
        self._link = -1
        self._incoming = bytearray()
        self._sent: int | None = None  # None until the hub attaches.
        self._delivered = 0
        self._clock = Stopwatch(2 * _STEP_SECONDS)
        self._timers: dict[Callable[[], None], float] = {}
        self._reason = ""
        self._stopping = False
        self._ended = False
        self._leaving = False
        self._released = False

    def run(self, link: int, incoming: bytearray) -> None:
        self._greet(link)
        self._incoming = incoming
        self._obey()
        try:
            while not (self._ended and self._may_go()):
                self._wait()
        finally:
            if not self._ended:
                self._child.end_tree()

    def _may_go(self) -> bool:
        return self._released or (self._leaving and self._link < 0 and self._leave_remains())

    def _wait(self) -> None:
        child, link = self._child, self._link
        readers = [_LISTENER, self._signals]
        writers = []
        if link >= 0:
            readers.append(link)
            if self._sent is not None and self._sent < self._held.end:
                writers.append(link)
        if child.stdout >= 0 and self._held.has_room:
            readers.append(child.stdout)
        if child.stderr >= 0:
            readers.append(child.stderr)
        if child.unwritten:
            writers.append(child.stdin)
        timeout = None
        if self._timers:
            timeout = min(max(0, min(self._timers.values()) - self._clock.read()), _STEP_SECONDS)

        if self._sent is not None and child.stdout in readers and not (writers or self._timers):
            readable = self._trickle(readers)
        else:
            readable, _, _ = select.select(readers, writers, (), timeout)

        if child.stdout in readable:
            self._read_output()
        if link in readable:
            self._read_link()
        if child.unwritten:
            child.write()
        if child.stderr in readable:
            child.read_stderr()
        if _LISTENER in readable:
            self._drop_link()
            self._greet(accept())
        if self._signals in readable:
            self._take_signals()
        if self._timers:
            self._run_timers()
        if self._sent is not None:
            self._send_output(self._sent)
        if self._stopping and not child.unwritten:
            child.close_stdin()

    def _run_timers(self) -> None:
        now = self._clock.read()
        for action in [action for action, due in self._timers.items() if due <= now]:
            del self._timers[action]
            action()

    # The agent

    def _trickle(self, readers: list[int]) -> list[int]:
        """Pass small writes straight to the hub until anything else happens; return what did.

        This is nearly all of a keeper's life. Each wake finds the caches cold, so the cost follows
        the number of objects touched.
        """
        stdout, link, space = self._child.stdout, self._link, self._held.space()
        wait, read, write, only_output = select.select, os.read, os.write, [stdout]
        last = len(space) - _TRICKLE_BYTES
        held = sent = 0
        try:
            while (readable := wait(readers, (), ())[0]) == only_output and held <= last:
                data = read(stdout, _TRICKLE_BYTES)
                start, held = held, held + len(data)
                space[start:held] = data
                sent += write(link, data)
                if sent < held or len(data) in (0, _TRICKLE_BYTES):
                    break
        except (BlockingIOError, ConnectionError):
            pass  # The general path meets the same, and deals with it.
        self._sent = self._held.end + sent
        self._held.extend(held)
        return readable

    def _read_output(self) -> int:
        try:
            count = self._held.read(self._child.stdout)
        except BlockingIOError:
            return 0
        if count == 0:
            os.close(self._child.stdout)
            self._child.stdout = -1
            self._stop()
        elif count >= PIPE_BYTES // 2:
            # Large pipes count against an allowance for all the user's pipes, so only borrow one.
            if self._rest not in self._timers:
                self._child.resize_stdout(_BUSY_BUFFER)
            self._timers[self._rest] = self._clock.read() + _BUSY_SECONDS
        return count

    def _rest(self) -> None:
        self._child.resize_stdout(PIPE_BYTES)
        self._held.free_spare()

    def _take_signals(self) -> None:
        if signal.SIGTERM in os.read(self._signals, 4096):
            self._leaving = True
            self._stop("its keeper was told to terminate")
        self._child.reap()
        if self._child.returncode is not None:
            self._end()

    def _stop(self, reason: str = "") -> None:
        if not self._stopping:
            self._stopping = True
            self._reason = reason
            self._child.note_descendants()
            self._timers[self._end] = self._clock.read() + _GRACE_SECONDS

    def _end(self) -> None:
        if self._ended:
            return
        self._ended = self._stopping = True
        # The last output may pass the window by what a pipe holds.
        limit = self._held.end + _BUSY_BUFFER
        while self._child.stdout >= 0 and self._held.end <= limit and self._read_output():
            pass
        # What is written from here on is not read: an agent whose command is ended under it could
        # report that the turn went well.
        self._child.end_tree()
        if self._child.stdout >= 0:
            os.close(self._child.stdout)
            self._child.stdout = -1

    # The hub

    def _hello(self) -> bytes:
        child, held = self._child, self._held
        code, stderr = (child.returncode, child.last_words()) if self._ended else (None, b"")
        ending = (self._stopping, code, self._reason.encode(), stderr)
        return wire.Hello(child.pid, self._delivered, held.first, held.end, *ending).encode()

    def _greet(self, link: int) -> None:
        self._link = link
        self._timers.pop(self._give_up, None)
        os.set_blocking(link, False)
        try:
            os.write(link, self._hello())  # Small enough for an empty socket.
        except ConnectionError:
            return  # What that hub sent is still to be read.

    def _read_link(self) -> bool:
        """Read and obey what the hub has sent. Returns whether there may be more."""
        try:
            data = os.read(self._link, PIPE_BYTES)
        except BlockingIOError:
            return False
        except ConnectionError:
            data = b""
        if not data:
            self._close_link()
            return False
        self._incoming += data
        self._obey()
        return True

    def _obey(self) -> None:
        while taken := wire.take_frame(self._incoming):
            kind, number, payload = taken
            if kind == wire.INPUT:
                self._take_input(number, payload)
            elif kind == wire.ACK:
                self._held.drop_before(number)
            elif kind == wire.ATTACH:
                self._sent = number
            elif kind == wire.CONCEAL:
                self._child.conceal(*bytes(payload).split(b"\0", 1))
            elif kind in (wire.STOP, wire.RELEASE):
                self._released |= kind == wire.RELEASE
                self._stop()

    def _take_input(self, mark: int, line: bytearray) -> None:
        if len(self._child.unwritten) + len(line) > _MAX_UNWRITTEN:
            self._stop(f"it left {_MAX_UNWRITTEN >> 20} MiB of input unread")
        if not self._stopping and self._child.stdin >= 0:
            self._child.unwritten += line
            self._delivered = max(self._delivered, mark)

    def _send_output(self, offset: int) -> None:
        try:
            while offset < self._held.end:
                self._sent = offset = offset + os.write(self._link, self._held.view(offset))
        except BlockingIOError:
            return
        except ConnectionError:
            self._drop_link()
            return
        if self._ended:
            self._drop_link()

    def _drop_link(self) -> None:
        """Hang up, after obeying every whole frame, so that the next hello accounts for them."""
        while self._link >= 0 and self._read_link():
            pass
        if self._link >= 0:
            self._close_link()

    def _close_link(self) -> None:
        os.close(self._link)
        self._link, self._sent = -1, None
        self._incoming.clear()
        self._timers[self._give_up] = self._clock.read() + self._patience

    def _give_up(self) -> None:
        self._leaving = True
        self._stop(f"no hub claimed it within {self._patience:g} seconds")

    def _leave_remains(self) -> bool:
        """Save what is held for the next hub. If the disk refuses, stay, and try again later."""
        path = self._stem + wire.REMAINS_SUFFIX
        draft = path + ".new"
        try:
            with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                file.write(self._hello())
                offset = self._held.first
                while offset < self._held.end:
                    offset += file.write(self._held.view(offset))
            os.rename(draft, path)
        except FileNotFoundError:
            pass  # The hub's home was deleted, so no hub will come.
        except OSError:
            remove(draft)
            self._timers[self._give_up] = self._clock.read() + self._patience
            return False
        return True


def accept() -> int:
    # The `socket` module around `_socket` would add a third to the start.
    listener = _socket.socket(fileno=os.dup(_LISTENER))
    link: int = listener._accept()[0]  # type: ignore[attr-defined]
    listener.close()
    connection = _socket.socket(fileno=link)
    try:
        connection.setsockopt(_socket.SOL_SOCKET, _socket.SO_SNDBUF, _BUSY_BUFFER)
    except OSError:
        return connection.detach()  # macOS refuses once the other end has closed.
    return connection.detach()


def remove(path: str) -> None:
    try:
        os.unlink(path)
    except OSError:
        return
