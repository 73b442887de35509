"""A journal's tail: its latest lines, which the database does not have yet."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from operator import attrgetter

import apsw
import msgspec
import zstandard

from acphub.protocol.limits import KIB
from acphub.store.append_log import Extent
from acphub.store.batches import BATCH_BYTES, LAST_BATCH, Batch, Packed

#: A piece of this size stays in the append log alone. Smaller ones are joined in memory.
LARGE_PIECE_BYTES = 16 * KIB


class Piece(msgspec.Struct, gc=False):
    """Neighbouring lines, with the columns of their row in `batches`."""

    position: int
    count: int
    before: int
    size: int
    at: int
    source: int
    plain: bool
    #: A `bytearray` is still growing.
    data: bytes | bytearray | Extent | Packed

    @property
    def end(self) -> int:
        return self.position + self.count

    def batch(self) -> Batch:
        match self.data:
            case Extent():
                data = self.data.read()
            case Packed():
                data = zstandard.decompress(self.data.data)
            case _:
                data = bytes(self.data)
        return Batch(self.position, self.count, data, self.plain)


class Tail:
    """Pieces are added, then handed to the writer, then dropped once it has stored them."""

    def __init__(self) -> None:
        self.pieces: list[Piece] = []
        #: The size of the pieces that are not handed over.
        self.size = 0
        self._handed = 0

    def add(self, piece: Piece) -> None:
        self.size += piece.size
        if type(piece.data) is bytes and piece.size < LARGE_PIECE_BYTES:
            last = self.pieces[-1] if len(self.pieces) > self._handed else None
            if last and type(last.data) is bytearray and last.size < LARGE_PIECE_BYTES:
                last.data += piece.data
                last.count += piece.count
                last.size += piece.size
                last.at, last.source = piece.at, piece.source
                last.plain = last.plain and piece.plain
                return
            piece.data = bytearray(piece.data)
        self.pieces.append(piece)

    def hand_over(self, size: int) -> list[Piece]:
        """The next pieces that fit in `size` bytes, or one larger. They change no more."""
        start = self._handed
        for piece in islice(self.pieces, start, None):
            if size <= 0 or (piece.size > size and self._handed > start):
                break
            size -= piece.size
            self.size -= piece.size
            self._handed += 1
        return self.pieces[start : self._handed]

    def drop(self, count: int) -> None:
        del self.pieces[:count]
        self._handed -= count

    def piece_at(self, position: int) -> Piece | None:
        """The last piece that starts at or before `position`."""
        index = bisect_right(self.pieces, position, key=attrgetter("position"))
        return self.pieces[index - 1] if index else None


def insert_pieces(
    db: apsw.Connection, tails: Iterable[tuple[int, list[Piece]]], next_id: Callable[[], int]
) -> None:
    """Join and compress each session's pieces into rows, which never change afterwards."""
    last_id = None
    for session, pieces in tails:
        for run in _runs(pieces):
            last_id = next_id()
            row = (last_id, session, run[0].position, *_columns(run))
            db.execute("INSERT INTO batches VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, 1, ?)", row)
    if last_id is not None:
        db.execute("REPLACE INTO memos VALUES (?, ?)", (LAST_BATCH, last_id))


def _runs(pieces: list[Piece]) -> Iterator[list[Piece]]:
    run: list[Piece] = []
    for piece in pieces:
        if run and (
            piece.before + piece.size - run[0].before > BATCH_BYTES
            or Packed in (type(piece.data), type(run[0].data))
        ):
            yield run
            run = []
        run.append(piece)
    if run:
        yield run


def _columns(run: list[Piece]) -> tuple[int, int, int, int, int, bool, bytes]:
    first, last = run[0], run[-1]
    packed = first.data
    if not isinstance(packed, Packed):
        packed = Packed.of(Batch.joined([piece.batch() for piece in run]))
    return packed.count, first.before, packed.size, last.at, last.source, packed.plain, packed.data
