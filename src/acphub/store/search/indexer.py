"""Bringing the index up to date, in steps that each commit whole or not at all."""

import contextlib
import time
from pathlib import Path
from typing import Any

import apsw
import msgspec
import zstandard

from acphub.protocol.events import TokensUsed
from acphub.protocol.messages import decode_entries
from acphub.store.batches import BATCH_BYTES, read_batches
from acphub.store.database import open_reader, value_of
from acphub.store.search.index import (
    KINDS,
    SMALL_BACKLOG,
    TIERS,
    newest_batch,
    open_index,
    packed_through,
)
from acphub.store.search.passages import Bookmark, Cutter
from acphub.store.search.reports import Backlog
from acphub.store.search.shelf import IndexShelf
from acphub.store.search.skim import skim_entries
from acphub.store.search.tally import Tally

# A step is measured in processor time, or a busy machine would get many small segments to merge.
_STEP_CPU_SECONDS = 0.5
_STEP_SECONDS = 2.0
_STEP_SESSIONS = 2000
_PURGE_STEP_PAGES = 4000
# Most pages are read or written once.
_CACHE_KIB = 256

_encode = msgspec.json.encode
_decode_bookmark = msgspec.json.Decoder(Bookmark).decode


class _Cursor(msgspec.Struct):
    session: int
    position: int
    done: int
    size: int


class _Step(msgspec.Struct):
    tier: int
    shelf: IndexShelf
    tally: Tally
    started: float = msgspec.field(default_factory=time.monotonic)
    cpu_started: float = msgspec.field(default_factory=time.process_time)

    @property
    def is_over(self) -> bool:
        return (
            time.process_time() > self.cpu_started + _STEP_CPU_SECONDS
            or time.monotonic() > self.started + _STEP_SECONDS
        )


class Indexer:
    def __init__(self, store: Path) -> None:
        #: For the hub's log. The caller empties it.
        self.warnings: list[str] = []
        self._store = open_reader(store)
        self._index = open_index(store)
        self._index.transaction_mode = "IMMEDIATE"
        for db in (self._store, self._index):
            db.pragma("cache_size", -_CACHE_KIB)

    def close(self) -> None:
        self._index.close()
        self._store.close()

    def discover(self) -> None:
        """Note the sessions that have grown, and drop the ones that were removed.

        Upkeep merges a new batch into an older row, so an id above the last one seen would miss
        some. It never changes a row that it has passed, so look from where it stood last time.
        """
        store, index = self._store, self._index
        with index, store:
            marks: Any = index.execute("SELECT packed, removal FROM marks").get
            packed, removal = marks
            grown = "SELECT session FROM batches WHERE id > ?1"
            if not packed:
                grown = "SELECT key FROM sessions WHERE key > ?1"
            index.executemany(
                "INSERT INTO cursors (session, tier, size, bookmark) VALUES (?, ?, ?, ?)"
                " ON CONFLICT DO UPDATE SET size = excluded.size WHERE size < excluded.size",
                (
                    (session, tier, size or 0, _encode(Bookmark(created_at)))
                    for session, created_at, size in store.execute(
                        "SELECT key, created_at, (SELECT before + size FROM batches"
                        "   WHERE session = key ORDER BY position DESC LIMIT 1)"
                        f" FROM sessions WHERE key IN ({grown})",
                        (packed,),
                    )
                    for tier in range(len(TIERS))
                ),
            )
            removals: list[Any] = store.execute(
                "SELECT revision, session, id IN (SELECT id FROM sessions) FROM removals"
                " WHERE revision > ? ORDER BY revision",
                (removal,),
            ).fetchall()
            for _, session, is_replaced in removals:
                self._forget(session, purge=not is_replaced)
            removal = removals[-1][0] if removals else removal
            index.execute(
                "UPDATE marks SET (packed, last_batch, removal) = (?, ?, ?)",
                (packed_through(store), newest_batch(store), removal),
            )

    def backlog(self) -> Backlog:
        backlog = Backlog(purging=value_of(self._index, "SELECT 1 FROM purges") is not None)
        for tier in range(len(TIERS)):
            left: Any = self._index.execute(
                "SELECT count(*), total(size - done) FROM cursors WHERE done < size AND tier = ?",
                (tier,),
            ).get
            backlog.sessions = max(backlog.sessions, left[0])
            backlog.sizes.append(int(left[1]))
        return backlog

    def step(self) -> None:
        """Do the most urgent work for a moment."""
        with self._index:
            if any(map(self._advance_tier, range(len(TIERS)))):
                return
            has_purged = self._purge()
        if has_purged:
            self.tidy()

    def tidy(self) -> None:
        """Give freed pages back, and empty the WAL: both may hold text that was removed."""
        self._index.execute("PRAGMA incremental_vacuum").fetchall()
        with contextlib.suppress(apsw.BusyError):
            self._index.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_TRUNCATE)

    def _advance_tier(self, tier: int) -> bool:
        """Returns whether the tier had a backlog."""
        rows: list[Any] = self._index.execute(
            "SELECT session, position, done, size, bookmark FROM cursors"
            f" WHERE done < size AND tier = ? ORDER BY size - done > {SMALL_BACKLOG}, session"
            f" LIMIT {_STEP_SESSIONS}",
            (tier,),
        ).fetchall()
        if not rows:
            return False
        step = _Step(tier, IndexShelf(self._index, TIERS[tier]), Tally())
        moved = []
        for *place, saved in rows:
            cursor = _Cursor(*place)
            bookmark = _decode_bookmark(saved)
            try:
                self._advance(cursor, bookmark, step)
            except (RecursionError, zstandard.ZstdError) as error:
                self._skip_batch(cursor, error)
                bookmark.open.clear()
            moved.append((cursor.position, cursor.done, _encode(bookmark), cursor.session, tier))
            if step.is_over:
                break
        step.shelf.flush()
        step.tally.write(self._index)
        self._index.executemany(
            "UPDATE cursors SET (position, done, bookmark) = (?, ?, ?)"
            " WHERE session = ? AND tier = ?",
            moved,
        )
        return True

    def _advance(self, cursor: _Cursor, bookmark: Bookmark, step: _Step) -> None:
        step.shelf.session = cursor.session
        cutter = Cutter(TIERS[step.tier].kinds, cursor.position, bookmark, step.shelf)
        try:
            for batch in read_batches(self._store, cursor.session, cursor.position):
                entries = (decode_entries if step.tier else skim_entries)(batch.lines())
                cutter.feed(entries, large=len(batch.data) > BATCH_BYTES)
                if step.tier == 0 and not batch.plain:
                    step.tally.add(cursor.session, [e for e in entries if type(e) is TokensUsed])
                cursor.position = batch.end
                cursor.done += len(batch.data)
                if cursor.done >= cursor.size or step.is_over:
                    return
            cursor.done = cursor.size  # It was removed meanwhile.
        finally:
            cutter.finish()

    def _skip_batch(self, cursor: _Cursor, error: Exception) -> None:
        """One batch that cannot be read must not keep all that follows out of the index."""
        found: Any = self._store.execute(
            "SELECT sessions.id, position + count, before + size"
            " FROM batches JOIN sessions ON key = session"
            " WHERE session = ? AND position <= ? ORDER BY position DESC LIMIT 1",
            (cursor.session, cursor.position),
        ).get
        start = cursor.position
        name, cursor.position, cursor.done = found or ("", start, cursor.size)
        self.warnings.append(
            f"Positions {start} to {cursor.position - 1} of session {name[:80]!r} cannot be read "
            f"({error}), and are left out of search and usage."
        )

    def _forget(self, session: int, *, purge: bool) -> None:
        """Delete a session's rows. Its words stay in the segments, unreachable, until a purge."""
        index = self._index
        own = "SELECT id FROM passages WHERE session = ?"
        for number, tier in enumerate(TIERS):
            kinds = tuple(map(KINDS.index, tier.kinds))
            ids = index.execute(f"{own} AND kind IN {kinds}", (session,)).fetchall()
            index.executemany(f"DELETE FROM {tier.table} WHERE rowid = ?", ids)
            if purge:
                index.execute("REPLACE INTO purges VALUES (?, 0)", (number,))
        index.execute(f"DELETE FROM texts WHERE id IN ({own})", (session,))
        for table in ("passages", "usage", "cursors"):
            index.execute(f"DELETE FROM {table} WHERE session = ?", (session,))

    def _purge(self) -> bool:
        """Merge some of a tier's segments into one, which leaves deleted words out.

        Returns whether that finished a purge.
        """
        index = self._index
        first: list[Any] = index.execute("SELECT tier, started FROM purges LIMIT 1").fetchall()
        for tier, started in first:
            table = TIERS[tier].table
            before = index.total_changes()
            # A negative count starts a merge of everything, and a positive one goes on with it.
            pages = _PURGE_STEP_PAGES if started else -_PURGE_STEP_PAGES
            index.execute(f"INSERT INTO {table} ({table}, rank) VALUES ('merge', ?)", (pages,))
            if index.total_changes() - before < 2:
                index.execute("DELETE FROM purges WHERE tier = ?", (tier,))
                return True
            index.execute("UPDATE purges SET started = 1 WHERE tier = ?", (tier,))
        return False
