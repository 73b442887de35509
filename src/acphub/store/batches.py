"""Batches: runs of journal lines, as they are held in memory and in the `batches` table.

A batch is at most `BATCH_BYTES`, or a single longer line.
"""

from collections.abc import Callable, Generator, Iterator
from itertools import repeat
from typing import Any, Self

import apsw
import msgspec
import zstandard

from acphub.protocol.events import EVENT_PREFIX
from acphub.protocol.framer import split_lines
from acphub.protocol.limits import KIB, MIB
from acphub.protocol.optional import OPTIONAL_PREFIX
from acphub.protocol.prompts import PROMPT_PREFIX
from acphub.store.database import value_of

BATCH_BYTES = MIB
#: A reader that is behind gets small batches joined up to this size.
READ_BYTES = 256 * KIB

#: The memo with the id of the last row written, which outlives that row's removal.
LAST_BATCH = "packed_through"

_ZSTD_LEVEL = 3
_NOT_PLAIN = (EVENT_PREFIX, PROMPT_PREFIX, OPTIONAL_PREFIX)


class Batch(msgspec.Struct, gc=False):
    """`count` whole lines from `position` on. `plain` is whether they `are_plain`."""

    position: int
    count: int
    data: bytes
    plain: bool

    @property
    def end(self) -> int:
        return self.position + self.count

    def lines(self) -> list[bytes]:
        return [self.data] if self.count == 1 else split_lines(self.data)

    def between(self, start: int, end: int) -> "Batch":
        """The part of this batch from `start` to before `end`."""
        start, end = max(start, self.position), min(end, self.end)
        if (start, end) == (self.position, self.end):
            return self
        lines = self.lines()[start - self.position : end - self.position]
        return Batch(start, len(lines), b"".join(lines), self.plain)

    @classmethod
    def joined(cls, run: list[Self]) -> Self:
        if len(run) == 1:
            return run[0]
        data = b"".join([batch.data for batch in run])
        first, last = run[0], run[-1]
        return cls(first.position, last.end - first.position, data, all(b.plain for b in run))


class Packed(msgspec.Struct):
    """A compressed batch that has no position yet. Any thread or process can make one."""

    count: int
    size: int
    plain: bool
    data: bytes

    @classmethod
    def of(cls, batch: Batch, level: int = _ZSTD_LEVEL) -> Self:
        compressor = zstandard.ZstdCompressor(level, write_checksum=True)
        return cls(batch.count, len(batch.data), batch.plain, compressor.compress(batch.data))


def are_plain(lines: list[bytes]) -> bool:
    """Whether every version 1 client gets these lines as they are."""
    return not any(map(bytes.startswith, lines, repeat(_NOT_PLAIN)))


def batches_of(lines: list[bytes], position: int = 0, plain: bool | None = None) -> Iterator[Batch]:
    """Cut whole lines into batches. `plain` is worked out from the lines unless it is given."""
    # An agent's read nearly always fits, and joining its lines is faster than adding their sizes.
    may_fit = plain and lines and len(lines[0]) < BATCH_BYTES
    if may_fit and len(data := b"".join(lines)) <= BATCH_BYTES:
        yield Batch(position, len(lines), data, True)
        return
    for run in _runs(lines):
        yield Batch(position, len(run), b"".join(run), are_plain(run) if plain is None else plain)
        position += len(run)


def _runs(lines: list[bytes]) -> Iterator[list[bytes]]:
    start = size = 0
    if sum(map(len, lines)) > BATCH_BYTES:
        for index, line in enumerate(lines):
            if size and size + len(line) > BATCH_BYTES:
                yield lines[start:index]
                start, size = index, 0
            size += len(line)
    if lines:
        yield lines[start:] if start else lines


def read_batch(db: apsw.Connection, session: int, position: int) -> Batch | None:
    """The stored lines of the session with key `session` from `position` on, a batch at a time.

    Returns None at the end. Works on any connection.
    """
    return fetch_batch(db, session, position)()


def fetch_batch(db: apsw.Connection, session: int, position: int) -> Callable[[], Batch | None]:
    """`read_batch` in two steps. The second decompresses, and any thread can take it."""
    rows = db.execute(
        "SELECT id, position, count, size, plain, packed FROM batches"
        " WHERE session = :session AND position >= (SELECT max(position) FROM batches"
        "   WHERE session = :session AND position <= :position) ORDER BY position",
        {"session": session, "position": position},
    )
    found: list[tuple[int, int, bytes, bool, bool]] = []
    total = 0
    try:
        # The open query holds one snapshot, so no row is removed under this loop.
        for row_id, start, count, size, plain, packed in rows:
            total += size
            if found and total > READ_BYTES:
                break
            found.append((start, count, stored_data(db, row_id, False), bool(plain), packed))
    finally:
        rows.close(force=True)

    def unpack() -> Batch | None:
        run = [
            Batch(start, count, zstandard.decompress(data) if packed else data, plain)
            for start, count, data, plain, packed in found
        ]
        if not run or run[-1].end <= position:
            return None
        run[0] = run[0].between(position, run[0].end)
        return Batch.joined(run)

    return unpack


def stored_end(db: apsw.Connection, session: int) -> int:
    """The position after the session's last stored line."""
    query = "SELECT position + count FROM batches WHERE session = ? ORDER BY position DESC LIMIT 1"
    return int(value_of(db, query, session) or 0)


def last_batch_id(db: apsw.Connection) -> int:
    """Ids only rise, so a reader finds what is new by them."""
    noted = value_of(db, "SELECT value FROM memos WHERE key = ?", LAST_BATCH)
    return int(max(value_of(db, "SELECT max(id) FROM batches") or 0, noted or 0))


def read_batches(db: apsw.Connection, session: int, position: int = 0) -> Iterator[Batch]:
    """Each batch from `position` to the end. No query stays open between them."""
    while batch := read_batch(db, session, position):
        yield batch
        position = batch.end


def turn_lines(db: apsw.Connection, key: int, position: int) -> Iterator[bytes]:
    """A journal's lines from `position` on, without the batches that have no event or prompt."""
    rows: list[Any] = db.execute(
        "SELECT id, position, packed FROM batches"
        " WHERE session = ? AND position + count > ? AND NOT plain ORDER BY position",
        (key, position),
    ).fetchall()
    for row_id, start, packed in rows:
        yield from split_lines(stored_data(db, row_id, packed))[max(position - start, 0) :]


def spans_before(
    db: apsw.Connection, key: int, position: int
) -> Generator[tuple[int, int, int], None, None]:
    """The position, count and size of each batch before `position`, backwards. Close it."""
    rows: Any = db.execute(
        "SELECT position, count, size FROM batches WHERE session = ? AND position < ?"
        " ORDER BY position DESC",
        (key, position),
    )
    try:
        yield from rows
    finally:
        rows.close(force=True)


def stored_data(db: apsw.Connection, row_id: int, packed: bool) -> bytes:
    # The blob interface copies once where a SELECT copies twice.
    with db.blob_open("main", "batches", "data", row_id, False) as blob:
        data = blob.read()
    return zstandard.decompress(data) if packed else data
