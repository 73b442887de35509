"""Writing passages to one tier of the index."""

from collections.abc import Iterable

import apsw

from acphub.protocol.limits import KIB
from acphub.store.database import SqlValue, value_of
from acphub.store.search.index import KINDS, Tier, packed_text, read_passage
from acphub.store.search.passages import Passage
from acphub.store.search.words import columns

_BUFFER_BYTES = 128 * KIB


class IndexShelf:
    """Use it inside one transaction, and `flush` it before the commit."""

    def __init__(self, db: apsw.Connection, tier: Tier) -> None:
        #: The key of the session that passages are added to.
        self.session = 0
        self._db = db
        self._table = tier.table
        self._last_id: int = value_of(db, "SELECT passage FROM marks")
        self._passages: list[tuple[SqlValue, ...]] = []
        self._texts: list[tuple[int, bytes]] = []
        self._words: list[tuple[int, bytes, str]] = []
        self._taken: list[tuple[int]] = []
        self._touched: list[tuple[int, int, str]] = []
        self._untouched: list[tuple[int, int]] = []
        self._buffered = 0

    def add(self, passage: Passage) -> int:
        self._last_id = new_id = self._last_id + 1
        place = (passage.item, passage.at, passage.position, passage.offset)
        self._passages.append((new_id, self.session, KINDS.index(passage.kind), *place))
        if passage.offset is None:
            self._texts.append((new_id, packed_text(passage)))
        words, parts = columns(passage.text)
        self._words.append((new_id, words, parts))
        self._buffered += len(words) + 500
        if self._buffered > _BUFFER_BYTES:
            self._write_added()
        return new_id

    def take(self, passage_id: int) -> Passage:
        self._taken.append((passage_id,))
        return read_passage(self._db, passage_id)

    def touch(self, item: int, paths: Iterable[str]) -> None:
        self._touched += [(self.session, item, path) for path in paths]

    def untouch(self, item: int) -> None:
        self._untouched.append((self.session, item))

    def flush(self) -> None:
        self._write_added()
        # Last, because FTS5 starts a new segment whenever it meets a lower id.
        for table in (self._table, "passages", "texts"):
            self._db.executemany(f"DELETE FROM {table} WHERE rowid = ?", sorted(self._taken))
        self._db.executemany("INSERT OR IGNORE INTO touched VALUES (?, ?, ?)", self._touched)
        self._db.executemany("DELETE FROM touched WHERE (session, item) = (?, ?)", self._untouched)
        self._db.execute("UPDATE marks SET passage = ?", (self._last_id,))

    def _write_added(self) -> None:
        self._db.executemany("INSERT INTO passages VALUES (?, ?, ?, ?, ?, ?, ?)", self._passages)
        self._db.executemany("INSERT INTO texts VALUES (?, ?)", self._texts)
        self._db.executemany(
            f"INSERT INTO {self._table} (rowid, words, parts) VALUES (?, ?, ?)", self._words
        )
        self._passages, self._texts, self._words, self._buffered = [], [], [], 0
