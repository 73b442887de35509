"""What has arrived for a session and has not been read yet."""

import asyncio
import os
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Generic, NamedTuple, TypeVar

from acphub.protocol.limits import MIB

T = TypeVar("T")

_HIGH_WATER = 2 * MIB
_MAX_MEMORY = 32 * MIB


class Demand:
    """What the backlogs of one connection share: who waits for it, and how much they hold."""

    def __init__(self) -> None:
        self.count = 0
        self.in_memory = 0
        self.changed = asyncio.Event()

    @contextmanager
    def waiting(self) -> Iterator[None]:
        self.count += 1
        self.changed.set()
        try:
            yield
        finally:
            self.count -= 1


class _Spilled(NamedTuple):
    offset: int
    size: int


class Backlog(Generic[T]):
    """A queue of lines, with markers of type `T` between them.

    When it is full the connection stops reading, so the server feels a slow reader. It reads on
    while someone waits for anything else, which would otherwise be stuck behind these lines; what
    then exceeds a bound on memory goes to a temporary file.
    """

    def __init__(self, demand: Demand) -> None:
        self._demand = demand
        self._items: deque[bytes | _Spilled | T] = deque()
        self._in_memory = 0
        self._in_file = 0
        self._file: IO[bytes] | None = None
        self._filled = asyncio.Event()
        #: False while nobody could read it, and all is dropped.
        self.is_wanted = True

    def mark(self, marker: T) -> None:
        if self.is_wanted:
            self._items.append(marker)
            self._filled.set()

    async def put(self, lines: bytes) -> None:
        """Add whole lines, and wait until the connection should read more."""
        if not self.is_wanted:
            return
        if self._demand.in_memory < _MAX_MEMORY or self._in_memory < _HIGH_WATER:
            self._items.append(lines)
            self._count(len(lines))
        else:
            self._items.append(self._spill(lines))
        if not self._filled.is_set():
            self._filled.set()
            await asyncio.sleep(0)  # Its reader may be one of those counted as waiting.
        while self._in_memory + self._in_file > _HIGH_WATER and not self._demand.count:
            self._demand.changed.clear()
            await self._demand.changed.wait()

    async def get(self) -> bytes | T:
        while not self._items:
            self._filled.clear()
            with self._demand.waiting():
                await self._filled.wait()
        item = self._items.popleft()
        self._demand.changed.set()
        if isinstance(item, _Spilled):
            return self._unspill(item)
        if isinstance(item, bytes):
            self._count(-len(item))
        return item

    def clear(self) -> None:
        self._items.clear()
        self._count(-self._in_memory)
        self._in_file = 0
        self._demand.changed.set()
        self._close_file()

    def abandon(self) -> None:
        self.is_wanted = False
        self.clear()

    def remove(self, kind: type) -> None:
        """Take out the markers of a kind."""
        self._items = deque(item for item in self._items if not isinstance(item, kind))

    def _count(self, size: int) -> None:
        self._in_memory += size
        self._demand.in_memory += size

    def _spill(self, lines: bytes) -> _Spilled:
        import tempfile

        self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
        place = _Spilled(self._file.tell(), len(lines))
        self._file.write(lines)
        self._file.flush()
        self._in_file += place.size
        return place

    def _unspill(self, place: _Spilled) -> bytes:
        assert self._file is not None
        lines = os.pread(self._file.fileno(), place.size, place.offset)
        self._in_file -= place.size
        if not self._in_file:
            self._close_file()
        return lines

    def _close_file(self) -> None:
        if self._file is not None:
            self._file.close()
            self._file = None
