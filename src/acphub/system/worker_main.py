"""A worker process's own side: its start, and its pipe to the hub. See `workers`."""

import os
import select
import struct
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

#: Goes before each message, both ways.
LENGTH = struct.Struct("<Q")


class HubPipe:
    """Whole messages on stdin and stdout. What is sent waits until the worker next listens."""

    def __init__(self) -> None:
        self._output = sys.stdout.buffer

    def receive(self) -> bytes | None:
        """The hub's next message, or None once it wants no more. All that was sent goes first."""
        self._output.flush()
        header = _read(LENGTH.size)
        return header and _read(*LENGTH.unpack(header))

    def has_message(self) -> bool:
        self._output.flush()
        return bool(select.select([0], [], [], 0)[0])

    def send(self, message: bytes) -> None:
        self._output.write(LENGTH.pack(len(message)))
        self._output.write(message)


def _read(size: int) -> bytes | None:
    """Unbuffered, so that `has_message` can ask the system."""
    parts = []
    while size:
        if not (part := os.read(0, size)):
            return None
        parts.append(part)
        size -= len(part)
    return b"".join(parts)


def run_worker(serve: Callable[[Path, HubPipe], object], niceness: int = 0) -> None:
    """`serve` gets the store's path, and must bear being killed at any moment."""
    # Ctrl-C then reaches only the hub, which ends this process. A new session would do that too,
    # but Linux gives each session an equal share of the processor, however nice it is.
    os.setpgid(0, 0)
    os.nice(niceness)
    with suppress(BrokenPipeError):  # The hub is gone.
        serve(Path(sys.argv[1]), HubPipe())
        sys.stdout.buffer.flush()
