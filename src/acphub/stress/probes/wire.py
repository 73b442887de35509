"""What the probe needs of a transport."""

import socket
import ssl
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple
from urllib.parse import SplitResult

from acphub.protocol.limits import KIB

#: How long a relay may take to accept a connection or a message.
PATIENCE_SECONDS = 20


class Fault(Exception):
    """The relay did something that ends the case. `check` names the kind."""

    def __init__(self, check: str, detail: str) -> None:
        super().__init__(detail)
        self.check = check


class Unsuitable(Exception):
    """The target cannot be tested at all. The message says what to do."""


class Message(NamedTuple):
    #: `time.perf_counter()` at the read that completed it.
    at: float
    data: bytes
    #: Order is promised only within one stream. HTTP has several.
    stream: str = ""


class Wire(ABC):
    """One descriptor that messages arrive on."""

    def __init__(self, inbox: list[Message]) -> None:
        self.inbox = inbox
        #: How the other side ended it, in words.
        self.ending: str | None = None

    @abstractmethod
    def fileno(self) -> int: ...

    @abstractmethod
    def read_into(self, buffer: memoryview) -> int | None:
        """Called when readable. 0 is the end, and None is nothing after all."""

    @abstractmethod
    def decode(self, data: bytes, at: float) -> None:
        """Add the messages that `data` completes to the inbox. Empty `data` is the end."""


class ProbeLink(ABC):
    """One ACP connection."""

    inbox: list[Message]
    #: The relay's process, if the link started it.
    pid: int | None = None

    @property
    @abstractmethod
    def wires(self) -> Sequence[Wire]: ...

    @abstractmethod
    def send(self, line: bytes, session_id: str | None) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    def follow(self, session_id: str) -> None:  # noqa: B027
        """Do what it takes to receive this session's messages."""


class SocketWire(Wire):
    def __init__(self, inbox: list[Message], url: SplitResult, protocol: str = "http/1.1") -> None:
        super().__init__(inbox)
        secure = url.scheme in ("wss", "https")
        try:
            address = (url.hostname, url.port or (443 if secure else 80))
            self.socket = socket.create_connection(address, PATIENCE_SECONDS)
            self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            if secure:
                context = ssl.create_default_context()
                context.set_alpn_protocols([protocol])
                self.socket = context.wrap_socket(self.socket, server_hostname=url.hostname)
        except OSError as error:
            raise Fault("connect", f"cannot connect to {host_of(url)}: {error}") from error
        self.socket.setblocking(False)

    def fileno(self) -> int:
        return self.socket.fileno()

    def read_into(self, buffer: memoryview) -> int | None:
        try:
            return self.socket.recv_into(buffer)
        except (BlockingIOError, ssl.SSLWantReadError):
            return None
        except OSError:
            return 0

    def write(self, data: bytes) -> None:
        """A failure is left for the next read to find, which may also tell the reason."""
        self.socket.settimeout(PATIENCE_SECONDS)
        try:
            self.socket.sendall(data)
        except TimeoutError:
            raise Fault("timeout", f"read nothing for {PATIENCE_SECONDS} s") from None
        except OSError:
            pass
        finally:
            self.socket.setblocking(False)

    def read_until(self, done: Callable[[], object]) -> None:
        """Read and decode at once, for handshakes and other short exchanges."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not done():
            if self.ending:
                raise Fault("close", self.ending)
            self.socket.settimeout(max(deadline - time.monotonic(), 1e-6))
            try:
                data = self.socket.recv(64 * KIB)
            except TimeoutError:
                data = None
            except OSError:
                data = b""
            self.socket.setblocking(False)
            if data is None or time.monotonic() > deadline:
                raise Fault("timeout", f"no answer in {PATIENCE_SECONDS} s")
            self.decode(data, time.perf_counter())


def host_of(url: SplitResult) -> str:
    return url.netloc.rpartition("@")[2]


def refused(status: int, body: bytes) -> Fault:
    advice = " Put the token in ACPHUB_TOKEN." if status in (401, 403) else ""
    return Fault("protocol", f"HTTP {status} {body[:200].decode(errors='replace').strip()}{advice}")
