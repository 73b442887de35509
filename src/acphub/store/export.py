"""A session's journal, or the file it was imported from, as pages of zstd frames.

A journal is stored as such frames, so most of it is never decompressed in the hub.
"""

import struct
from typing import Any, NamedTuple, Self

import apsw
import zstandard

from acphub.protocol.history import Exported
from acphub.protocol.jsonrpc import Code, RpcError
from acphub.protocol.limits import MAX_RANGE_BYTES, MIB
from acphub.store import archive
from acphub.store.pages import Key

# Small, because encoding a page holds the hub's event loop.
_PAGE_BYTES = 2 * MIB
_PLACE = struct.Struct(">QQ")


class _Place(NamedTuple):
    """Where a page starts, in bytes and by the last position before it, and where the export ends.

    The end is fixed by the first page, so the export of a session that grows is still finite.
    """

    offset: int
    position: int
    end: int

    def cursor(self, session: int) -> str | None:
        rest = _PLACE.pack(self.position << 24 | session & 0xFFFFFF, self.end)
        return Key(self.offset, rest).cursor() if self.offset < self.end else None

    @classmethod
    def parse(cls, cursor: str, session: int) -> Self:
        key = Key.parse(cursor)
        both, end = _PLACE.unpack(key.digest)
        if (both ^ session) & 0xFFFFFF:
            raise RpcError(
                Code.INVALID_PARAMS, "The session was replaced during the export. Export it again."
            )
        return cls(key.rank, both >> 24, end)


def journal_page(db: apsw.Connection, session: int, cursor: str | None) -> Exported:
    """The next part of the journal of the session with key `session`. Call it in a transaction."""
    entries = None
    if cursor is None:
        last: Any = db.execute(
            "SELECT position + count, before + size FROM batches WHERE session = ?"
            " ORDER BY position DESC LIMIT 1",
            (session,),
        ).get
        entries, end = last or (0, 0)
        offset = position = 0
    else:
        offset, position, end = _Place.parse(cursor, session)
    rows: Any = db.execute(
        "SELECT id, position, before, size, packed FROM batches WHERE session = ?1 AND position >="
        " (SELECT max(position) FROM batches WHERE session = ?1 AND position <= ?2)"
        " ORDER BY position",
        (session, position),
    )
    frames = bytearray()
    for row_id, start, before, size, packed in rows:
        if offset >= end or len(frames) > _PAGE_BYTES:
            break
        if before + size <= offset:
            continue
        with db.blob_open("main", "batches", "data", row_id, False) as blob:
            is_whole = offset == before and before + size <= end
            if packed and is_whole and blob.length() <= MAX_RANGE_BYTES:
                frames += blob.read()
                length = size
            else:
                length = min(before + size - offset, end - offset, MAX_RANGE_BYTES)
                frames += _frame(_part(blob, packed, offset - before, length))
        offset, position = offset + length, start
        if offset < before + size:
            break
    rows.close(force=True)
    return Exported(bytes(frames), end, entries, _Place(offset, position, end).cursor(session))


def original_page(db: apsw.Connection, session: int, cursor: str | None) -> Exported:
    """The next part of the files that a session was imported from, one after the other."""
    originals = archive.session_originals(db, session)
    if not originals:
        raise RpcError(
            Code.NOT_FOUND,
            "This session has no original file, because it was not imported from one. "
            "Export it as jsonl, which has everything.",
        )
    first = _Place(0, 0, sum(original.size for original in originals))
    offset, _, end = first if cursor is None else _Place.parse(cursor, session)
    frames, before = bytearray(), 0
    for original in originals:
        stop = min(end - before, original.size)
        for chunk in archive.read_original(db, original, offset - before, stop):
            frames += _frame(chunk)
            offset += len(chunk)
            if len(frames) > _PAGE_BYTES:
                return Exported(bytes(frames), end, None, _Place(offset, 0, end).cursor(session))
        before += original.size
        if offset < min(before, end):
            raise RpcError(Code.INTERNAL_ERROR, "The archive lacks a part. Import the file again.")
    return Exported(bytes(frames), end)


def _frame(data: bytes) -> bytes:
    # The fastest level that still shrinks text: the frame is only for the wire.
    return zstandard.ZstdCompressor(-3, write_checksum=True).compress(data)


def _part(blob: Any, packed: bool, offset: int, length: int) -> bytes:
    """A range of a batch, without holding the rest: one line may have hundreds of megabytes."""
    source = zstandard.ZstdDecompressor().stream_reader(blob, closefd=False) if packed else blob
    source.seek(offset)
    part: bytes = source.read(length)
    return part
