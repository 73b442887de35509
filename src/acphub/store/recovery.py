"""Finding what is only in the append log: after a crash, or for a backup."""

import itertools
from typing import Any

import apsw
import msgspec

from acphub.protocol.framer import split_lines
from acphub.store import catalogue
from acphub.store.append_log import Entry, Extent, Segment
from acphub.store.batches import batches_of, last_batch_id
from acphub.store.database import value_of
from acphub.store.records import Record
from acphub.store.tail import LARGE_PIECE_BYTES, Piece, Tail, insert_pieces

# The memo with the number of the last segment recovered. Read a second time, its entries would all
# pass for committed, because their records have later revisions by then.
_RECOVERED_THROUGH = "recovered_through"


class Recovered:
    """What the log has of one journal beyond the database: its `tail`, and its `record`."""

    def __init__(self, db: apsw.Connection, key: int, record: Record) -> None:
        self.key = key
        self.record = record
        self.tail = Tail()
        self.is_news = False
        #: None once no further entry counts.
        self._revision = value_of(db, "SELECT revision FROM sessions WHERE key = ?", key)
        last: Any = db.execute(
            "SELECT position + count, before + size FROM batches WHERE session = ?"
            " ORDER BY position DESC LIMIT 1",
            (key,),
        ).get
        self._end, self._size = map(int, last or (0, 0))

    def add(self, entry: Entry, place: Extent) -> None:
        if self._revision is None or entry.needs > self._revision or entry.position > self._end:
            self._revision = None  # It waited for a transaction that never committed.
            return
        if entry.revision > self._revision:
            self.record, self.is_news = msgspec.json.decode(entry.record, type=Record), True
        lines = split_lines(entry.data[0])[self._end - entry.position :]
        offset = place.offset + place.size - sum(map(len, lines))
        for batch in batches_of(lines, self._end):
            size = len(batch.data)
            data = Extent(place.descriptor, offset, size) if size >= LARGE_PIECE_BYTES else None
            columns = (self._size, size, entry.at, entry.source, batch.plain)
            self.tail.add(Piece(batch.position, batch.count, *columns, data or batch.data))
            self._end, self._size, offset = batch.end, self._size + size, offset + size
            self.is_news = True
            if not self.record.peer:
                self.record.updated_at = max(self.record.updated_at, entry.at)


def recover(db: apsw.Connection, segments: list[Segment]) -> list[Recovered]:
    """Read the segments. Store all of the result in one transaction, with `note_recovered`."""
    journals: dict[int, Recovered | None] = {}
    through = recovered_through(db)
    for segment in segments:
        for entry, place in segment.entries() if segment.number > through else ():
            if entry.session not in journals:
                record = catalogue.read(db, entry.session)
                journals[entry.session] = Recovered(db, entry.session, record) if record else None
            if journal := journals[entry.session]:
                journal.add(entry, place)
    return [journal for journal in journals.values() if journal and journal.is_news]


def recovered_through(db: apsw.Connection) -> int:
    return value_of(db, "SELECT value FROM memos WHERE key = ?", _RECOVERED_THROUGH) or 0


def note_recovered(db: apsw.Connection, segments: list[Segment]) -> None:
    number = max([recovered_through(db), *(segment.number for segment in segments)])
    db.execute("REPLACE INTO memos VALUES (?, ?)", (_RECOVERED_THROUGH, number))


def complete_copy(db: apsw.Connection, segments: list[Segment]) -> None:
    """Add to a copy of a database what its original's segments have beyond it."""
    journals = recover(db, segments)
    revisions = itertools.count(last_revision(db) + 1)
    with db:
        catalogue.write(
            db, [catalogue.Saved.of(j.key, next(revisions), j.record) for j in journals]
        )
        next_id = itertools.count(last_batch_id(db) + 1).__next__
        insert_pieces(db, [(journal.key, journal.tail.pieces) for journal in journals], next_id)


def last_revision(db: apsw.Connection) -> int:
    """The revision of the latest change to any record, or removal."""
    queries = ("SELECT max(revision) FROM sessions", "SELECT max(revision) FROM removals")
    return max(int(value_of(db, query) or 0) for query in queries)
