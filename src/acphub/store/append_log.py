"""The append log: where journals' new lines are written first.

One `write` commits the lines of every session, at the cost of their own bytes. The log is a series
of segment files beside the database, each deleted once the database has all that is in it.

A segment is a series of entries. Each is a CRC-32 of the rest, a `_HEADER`, the lines, and perhaps
the session's record. Reading stops at the first entry that is not whole.
"""

import contextlib
import itertools
import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec
from zlib_ng.zlib_ng import crc32

_CHECKSUM = struct.Struct("<I")
# The sizes of the lines and of the record, then the numbers of an `Entry`.
_HEADER = struct.Struct("<IIQQqQQQ")
_HEAD_BYTES = _CHECKSUM.size + _HEADER.size
_INFIX = "-append-"
_CREATE = os.O_RDWR | os.O_CREAT | os.O_EXCL


class Entry(msgspec.Struct, gc=False):
    """What one pass of the event loop added to one journal."""

    session: int
    position: int
    at: int
    source: int
    #: The entry counts only if the database has at least this revision of the session's record.
    needs: int
    #: The revision of `record`, if there is one.
    revision: int
    data: list[bytes]
    record: bytes


class Extent(NamedTuple):
    """Some bytes of a segment that is still open. Any thread can read them."""

    descriptor: int
    offset: int
    size: int

    def read(self) -> bytes:
        return os.pread(self.descriptor, self.size, self.offset)


class Segment:
    def __init__(self, database: Path, number: int, flags: int) -> None:
        self.number = number
        self.path = Path(f"{database}{_INFIX}{number}")
        self.descriptor = os.open(self.path, flags, 0o600)
        self.size = 0

    def append(self, entries: list[Entry]) -> list[int]:
        """Returns the offset of each entry's lines. After an `OSError` nothing counts as added."""
        buffers: list[bytes] = []
        offsets, end = [], self.size
        for entry in entries:
            size = sum(map(len, entry.data))
            header = _HEADER.pack(
                size,
                len(entry.record),
                entry.session,
                entry.position,
                entry.at,
                entry.source,
                entry.needs,
                entry.revision,
            )
            checksum = crc32(header)
            parts = [*entry.data, entry.record] if entry.record else entry.data
            for part in parts:
                checksum = crc32(part, checksum)
            buffers += (_CHECKSUM.pack(checksum) + header, *parts)
            offsets.append(end + _HEAD_BYTES)
            end += _HEAD_BYTES + size + len(entry.record)
        data, written = memoryview(b"".join(buffers)), 0
        while written < len(data):
            written += os.pwrite(self.descriptor, data[written:], self.size + written)
        self.size = end
        return offsets

    def entries(self) -> Iterator[tuple[Entry, Extent]]:
        """Each entry from the start, and where its lines are."""
        end, offset = os.fstat(self.descriptor).st_size, 0
        with open(self.descriptor, "rb", closefd=False) as file:
            while offset + _HEAD_BYTES <= end:
                [checksum] = _CHECKSUM.unpack(file.read(_CHECKSUM.size))
                header = file.read(_HEADER.size)
                size, record_size, *numbers = _HEADER.unpack(header)
                place = Extent(self.descriptor, offset + _HEAD_BYTES, size)
                offset = place.offset + size + record_size
                if offset > end:
                    return
                data, record = file.read(size), file.read(record_size)
                if crc32(record, crc32(data, crc32(header))) != checksum:
                    return
                session, position, at, source, needs, revision = numbers
                yield Entry(session, position, at, source, needs, revision, [data], record), place

    def close(self) -> None:
        os.close(self.descriptor)

    def delete(self) -> None:
        self.path.unlink(missing_ok=True)
        self.close()


class AppendLog:
    """The segments that an earlier hub left, and new ones numbered past those and past `after`."""

    def __init__(self, database: Path, after: int) -> None:
        #: Oldest first. Whoever deletes one takes it out.
        self.segments = open_segments(database)
        self._database = database
        self._numbers = itertools.count(max([after, *(s.number for s in self.segments)]) + 1)
        self._current: Segment | None = None

    @property
    def size(self) -> int:
        """Bytes written since the last `rotate`."""
        return self._current.size if self._current else 0

    def current(self) -> Segment:
        """The segment to append to. Raises `OSError`."""
        if self._current is None:
            self._current = Segment(self._database, next(self._numbers), _CREATE)
            self.segments.append(self._current)
        return self._current

    def rotate(self) -> list[Segment]:
        """Returns the segments so far, to which nothing more is appended."""
        self._current = None
        return [*self.segments]


def open_segments(database: Path) -> list[Segment]:
    """The segments on disk, oldest first, for reading. Close each.

    A snapshot of the database that begins afterwards lacks nothing but what these have. That holds
    beside a running hub too, which deletes a segment only after storing its lines.
    """
    start = database.name + _INFIX
    endings = [name[len(start) :] for name in os.listdir(database.parent) if name.startswith(start)]
    segments = []
    for number in sorted(int(ending) for ending in endings if ending.isdecimal()):
        with contextlib.suppress(FileNotFoundError):
            segments.append(Segment(database, number, os.O_RDONLY))
    return segments
