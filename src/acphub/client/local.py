"""Reaching this machine's hub with blocking calls, and starting it if need be."""

import os
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from acphub.client.errors import NotRunning, Refused, Unreachable
from acphub.home import Home, short_socket_path
from acphub.protocol import jsonrpc
from acphub.protocol.jsonrpc import Envelope, RpcError
from acphub.system.stopwatch import Stopwatch

T = TypeVar("T")

#: Python's arguments for a hub in the background.
BACKGROUND_HUB = ("-P", "-m", "acphub", "serve", "--background")
#: Makes a hub listen again after its socket was deleted. Any other process ignores it.
LISTEN_AGAIN = signal.SIGURG

_START_SECONDS = 60
_USUAL_START_SECONDS = 1.0
_POLL_SECONDS = 0.01
# The hub is spawned by a process that exits at once. It is then nobody's child, and survives an
# editor that ends its agent's whole process tree.
_SPAWN = "import os, sys; os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ)"


def connect_if_running(home: Home) -> socket.socket | None:
    """A socket connected to the hub, or None if none listens."""
    connection = socket.socket(socket.AF_UNIX)
    try:
        with short_socket_path(home.socket) as path:
            connection.connect(path)
    except OSError as error:
        connection.close()
        if isinstance(error, FileNotFoundError | ConnectionRefusedError):
            return None
        raise Refused(
            f"Cannot open {home.socket}: {error.strerror}. Set ACPHUB_HOME to a folder of your own."
        ) from error
    return connection


def connect_if_alive(home: Home) -> socket.socket | None:
    """As `connect_if_running`, but a hub that has lost its socket gets a moment to make another."""
    connection = connect_if_running(home)
    if connection is None and is_locked(home) and signal_hub(home, LISTEN_AGAIN):
        waited = Stopwatch()
        while not connection and is_locked(home) and waited.read() < _USUAL_START_SECONDS:
            time.sleep(_POLL_SECONDS)
            connection = connect_if_running(home)
    return connection


def connect_or_start(home: Home, *, after_loss: bool = False) -> socket.socket:
    """A socket connected to the hub, which is started if it does not run.

    Starters may race: each spawns a hub, and all but the one that gets the lock exit quietly.
    `after_loss` leaves a hub alone that was stopped on purpose.
    """
    waited, next_call = Stopwatch(_START_SECONDS / 4), _USUAL_START_SECONDS
    complaint = ""
    while (connection := connect_if_running(home)) is None:
        if after_loss and home.stopped.exists():
            raise NotRunning("The hub was stopped. The next request starts it again.")
        if waited.read() > _START_SECONDS:
            raise Refused(f"The hub did not start in {_START_SECONDS} s. See `acphub logs`.")
        if not is_locked(home):
            if complaint:
                raise Refused(f"The hub did not start. {complaint.removeprefix('Error: ')}")
            complaint = _spawn(home)
        elif waited.read() > next_call:
            signal_hub(home, LISTEN_AGAIN)
            next_call *= 2
        time.sleep(_POLL_SECONDS)
    return connection


def is_locked(home: Home) -> bool:
    """Whether a hub's process exists. It may still be starting, or on its way out."""
    import fcntl

    try:
        with home.lock.open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def signal_hub(home: Home, number: int) -> list[int]:
    """Reach a hub that takes no connection. Returns the ids of the processes that were found."""
    import psutil

    lock, found = os.path.realpath(home.lock), []
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            command = process.cmdline()
            is_hub = "serve" in command and any(word.endswith("acphub") for word in command)
            if is_hub and any(file.path == lock for file in process.open_files()):
                process.send_signal(number)
                found.append(process.pid)
    return found


def _spawn(home: Home) -> str:
    """Run a hub until it listens or gives up, and return what it wrote on stderr."""
    import subprocess

    environment = agent_environment()
    if "ACPHUB_HOME" in environment:
        environment["ACPHUB_HOME"] = str(home.root)
    try:
        spawner = subprocess.run(
            [sys.executable, "-I", "-S", "-c", _SPAWN, sys.executable, *BACKGROUND_HUB],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            cwd="/",
            env=environment,
            start_new_session=True,
            timeout=_START_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return ""
    return spawner.stderr.decode(errors="replace").strip()


def agent_environment() -> dict[str, str]:
    """This process's environment, without what aims clients at another hub."""
    environment = dict(os.environ)
    # The hub tells by it which project this is. Only shells keep it current.
    with suppress(OSError):
        if os.path.realpath(environment.get("PWD") or "/") != os.getcwd():
            environment["PWD"] = os.getcwd()
    return {
        name: value
        for name, value in environment.items()
        # JSON cannot carry the surrogates that stand for bytes of another encoding.
        if name not in ("ACPHUB_URL", "ACPHUB_TOKEN") and _is_unicode(name + value)
    }


def _is_unicode(text: str) -> bool:
    return text.encode(errors="replace").decode() == text


def exchange(
    connection: socket.socket,
    method: str,
    params: object,
    kind: type[T],
    on_notification: Callable[[Envelope], object] | None = None,
) -> T:
    """Make one request and close the socket. Short commands use this to go without asyncio."""
    try:
        with connection, connection.makefile("rb", buffering=256 * 1024) as replies:
            connection.sendall(jsonrpc.request(0, method, params))
            for line in replies:
                reply = jsonrpc.decode_envelope(line)
                if isinstance(reply, Envelope) and reply.is_response:
                    if reply.error:
                        raise RpcError.of(reply.error)
                    return jsonrpc.decode_params(reply.result, kind)
                if isinstance(reply, Envelope) and on_notification:
                    on_notification(reply)
    except ConnectionError:
        pass
    raise Unreachable("The hub closed the connection. See `acphub logs`, and try again.")
