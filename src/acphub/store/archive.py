"""The original bytes of imported transcripts.

Most of a transcript is also in its journal, byte for byte. So each chunk is compressed with the
journal lines made from it as its dictionary, and costs little more than what the journal lacks.
"""

from collections.abc import Iterator
from typing import Any, Self

import apsw
import msgspec
import zstandard

from acphub.protocol.limits import MIB
from acphub.store.batches import stored_data

MAX_CHUNK_BYTES = 4 * MIB

# The window spans a chunk and its dictionary. With a smaller hash table the matches are missed.
_PARAMETERS = zstandard.ZstdCompressionParameters.from_level(
    1, window_log=23, hash_log=17, write_checksum=True
)


class Original(msgspec.Struct, array_like=True):
    """One file of a transcript. `converted` and `size` count uncompressed bytes."""

    transcript: str
    number: int
    segment: str
    path: bytes
    converted: int = 0
    size: int = 0


class Chunk(msgspec.Struct, array_like=True):
    """An original's bytes from `start` on. Its dictionary is `count` lines from `position` on."""

    start: int
    position: int
    count: int
    data: bytes

    @classmethod
    def of(cls, start: int, data: bytes, position: int, lines: list[bytes]) -> Self:
        if sum(map(len, lines)) > MAX_CHUNK_BYTES:
            lines = []
        compressor = zstandard.ZstdCompressor(
            compression_params=_PARAMETERS, dict_data=_dictionary(lines)
        )
        return cls(start, position, len(lines), compressor.compress(data))


def originals(db: apsw.Connection, transcript: str) -> list[Original]:
    rows: Any = db.execute(
        "SELECT * FROM originals WHERE transcript = ? ORDER BY number", (transcript,)
    )
    return [Original(*row) for row in rows]


def session_originals(db: apsw.Connection, session: int) -> list[Original]:
    """The files that the session with key `session` was imported from, oldest first."""
    rows: Any = db.execute(
        "SELECT originals.* FROM transcripts JOIN originals ON transcript = id WHERE session = ?"
        " ORDER BY transcripts.rowid, number",
        (session,),
    )
    return [Original(*row) for row in rows]


def read_chunk(db: apsw.Connection, original: Original, offset: int) -> bytes:
    """The bytes from `offset` to the end of the chunk that holds it. Empty at the end."""
    found: Any = db.execute(
        "SELECT session, start, archive.position, count, data"
        " FROM archive JOIN transcripts ON id = transcript"
        " WHERE transcript = ? AND number = ? AND start <= ? ORDER BY start DESC LIMIT 1",
        (original.transcript, original.number, offset),
    ).get
    if found is None:
        return b""
    session, start, position, count, data = found
    # An import's batches arrive compressed, so they are never merged with their neighbours.
    batches: list[Any] = db.execute(
        "SELECT id FROM batches WHERE session = ? AND position >= ? AND position < ?"
        " ORDER BY position",
        (session, position, position + count),
    ).fetchall()
    lines = [stored_data(db, batch, packed=True) for (batch,) in batches]
    decompressor = zstandard.ZstdDecompressor(dict_data=_dictionary(lines))
    return decompressor.decompress(data)[offset - start :]


def read_original(
    db: apsw.Connection, original: Original, start: int = 0, end: int | None = None
) -> Iterator[bytes]:
    end = original.size if end is None else end
    while start < end and (data := read_chunk(db, original, start)[: end - start]):
        yield data
        start += len(data)


def write(db: apsw.Connection, original: Original, chunks: list[Chunk]) -> None:
    """Save an original's row and its next chunks, in place of any from there on."""
    key = original.transcript, original.number
    db.execute(
        "REPLACE INTO originals VALUES (?, ?, ?, ?, ?, ?)", msgspec.structs.astuple(original)
    )
    db.execute(
        "DELETE FROM archive WHERE transcript = ? AND number = ? AND start >= ?",
        (*key, chunks[0].start if chunks else original.size),
    )
    for chunk in chunks:
        values = (*key, *msgspec.structs.astuple(chunk))
        db.execute("INSERT INTO archive VALUES (?, ?, ?, ?, ?, ?)", values)


def _dictionary(lines: list[bytes]) -> zstandard.ZstdCompressionDict | None:
    if not lines:
        return None
    return zstandard.ZstdCompressionDict(b"".join(lines), zstandard.DICT_TYPE_RAWCONTENT)
