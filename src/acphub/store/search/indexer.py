"""Bringing the index up to date, in steps that each commit whole or not at all."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import apsw
import msgspec
import zstandard

from acphub.protocol.messages import decode_entries
from acphub.store.batches import BATCH_BYTES, Batch, last_batch_id, read_batches
from acphub.store.costs.book import PriceBook, edition
from acphub.store.costs.rates import Prices
from acphub.store.costs.tally import Tally
from acphub.store.database import open_reader, value_of
from acphub.store.search.index import (
    KINDS,
    SMALL_BACKLOG,
    TIERS,
    USAGE,
    open_index,
)
from acphub.store.search.passages import Bookmark, Cutter
from acphub.store.search.reports import Backlog
from acphub.store.search.shelf import IndexShelf
from acphub.store.search.skim import skim_entries
from acphub.store.search.titles import index_titles

# A step is measured in processor time, or a busy machine would get many small segments to merge.
_STEP_CPU_SECONDS = 0.5
_STEP_SECONDS = 2.0
_STEP_SESSIONS = 2000
_PURGE_STEP_PAGES = 4000
# Most pages are read or written once.
_CACHE_KIB = 256

_CURSORS = range(USAGE + 1)

_encode = msgspec.json.encode
_decode_bookmark = msgspec.json.Decoder(Bookmark).decode


class _Cursor(msgspec.Struct):
    session: int
    position: int
    done: int
    size: int


class _Step(msgspec.Struct):
    started: float = msgspec.field(default_factory=time.monotonic)
    cpu_started: float = msgspec.field(default_factory=time.process_time)

    @property
    def is_over(self) -> bool:
        return (
            time.process_time() > self.cpu_started + _STEP_CPU_SECONDS
            or time.monotonic() > self.started + _STEP_SECONDS
        )


class Indexer:
    """The index's only writer. Call `discover`, then `step` until the `backlog` is empty."""

    def __init__(self, store: Path) -> None:
        #: For the hub's log. The caller empties it.
        self.warnings: list[str] = []
        self._prices: Prices = {}
        self._store = open_reader(store)
        self._index = open_index(store)
        self._index.transaction_mode = "IMMEDIATE"
        for db in (self._store, self._index):
            db.pragma("cache_size", -_CACHE_KIB)

    def close(self) -> None:
        self._index.close()
        self._store.close()

    def discover(self) -> None:
        """Note the sessions that have grown, and drop the ones that were removed."""
        store, index = self._store, self._index
        with index, store:
            marks: Any = index.execute("SELECT last_batch, removal FROM marks").get
            last_batch, removal = marks
            grown = "SELECT session FROM batches WHERE id > ?1"
            if not last_batch:
                grown = "SELECT key FROM sessions WHERE key > ?1"
            index.executemany(
                "INSERT INTO cursors (session, tier, size, bookmark) VALUES (?, ?, ?, ?)"
                " ON CONFLICT DO UPDATE SET size = excluded.size WHERE size < excluded.size",
                (
                    (session, tier, size or 0, _encode(Bookmark(created_at, cwd=cwd)))
                    for session, created_at, cwd, size in store.execute(
                        "SELECT key, created_at, cwd, (SELECT before + size FROM batches"
                        "   WHERE session = key ORDER BY position DESC LIMIT 1)"
                        f" FROM sessions WHERE key IN ({grown})",
                        (last_batch,),
                    )
                    for tier in _CURSORS
                ),
            )
            removals: list[Any] = store.execute(
                "SELECT revision, session, id IN (SELECT id FROM sessions) FROM removals"
                " WHERE revision > ? ORDER BY revision",
                (removal,),
            ).fetchall()
            for _, session, is_replaced in removals:
                self._forget(session, purge=not is_replaced)
            index_titles(store, index)
            if removals:
                index.execute("DELETE FROM rates WHERE model NOT IN (SELECT model FROM usage)")
            removal = removals[-1][0] if removals else removal
            index.execute(
                "UPDATE marks SET (last_batch, removal) = (?, ?)",
                (last_batch_id(store), removal),
            )

    def use_prices(self, prices: Prices) -> None:
        """Have usage summed again if the costs in the index are at other prices."""
        self._prices = prices
        with self._index as index:
            if value_of(index, "SELECT prices FROM marks") != edition(prices):
                index.execute(
                    "DELETE FROM usage; DELETE FROM rates; UPDATE marks SET prices = ?;"
                    " UPDATE cursors SET (position, done) = (0, 0)"
                    f"   WHERE tier = {USAGE} AND session IN (SELECT session FROM costs)",
                    (edition(prices),),
                )

    def backlog(self) -> Backlog:
        backlog = Backlog(purging=value_of(self._index, "SELECT 1 FROM purges") is not None)
        for tier in _CURSORS:
            left: Any = self._index.execute(
                "SELECT count(*), total(size - done) FROM cursors WHERE done < size AND tier = ?",
                (tier,),
            ).get
            backlog.sessions = max(backlog.sessions, left[0])
            backlog.sizes.append(int(left[1]))
        backlog.usage = backlog.sizes.pop(USAGE)
        return backlog

    def step(self, *, usage_first: bool = False) -> None:
        """Do the most urgent work for a moment.

        Usage is last unless it is asked for, which keeps the list of prices out of a large import.
        A search waits for a small backlog, so that goes before a purge, which can take minutes.
        """
        _ = (
            (usage_first and self._sum_usage())
            or self._index_tier(0)
            or (self.backlog().sizes[1] <= SMALL_BACKLOG and self._index_tier(1))
            or self._purge()
            or self._index_tier(1)
            or self._sum_usage()
        )

    def tidy(self) -> bool:
        """Give freed pages back, and empty the WAL, which may hold text that was removed.

        Returns False if a reader was in the way.
        """
        self._index.execute("PRAGMA incremental_vacuum").fetchall()
        try:
            self._index.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_TRUNCATE)
        except apsw.BusyError:
            return False
        return True

    def _sum_usage(self) -> bool:
        tally = Tally(self._index, PriceBook(self._index, self._prices))

        def read(cursor: _Cursor, bookmark: Bookmark, batches: Iterator[Batch]) -> None:
            for batch in batches:
                if not batch.plain:
                    tally.add(cursor.session, batch.data)

        return self._advance(USAGE, read, tally.write)

    def _index_tier(self, tier: int) -> bool:
        shelf = IndexShelf(self._index, TIERS[tier])

        def read(cursor: _Cursor, bookmark: Bookmark, batches: Iterator[Batch]) -> None:
            shelf.session = cursor.session
            cutter = Cutter(TIERS[tier].kinds, cursor.position, bookmark, shelf)
            try:
                for batch in batches:
                    entries = (decode_entries if tier else skim_entries)(batch.lines())
                    cutter.feed(entries, large=len(batch.data) > BATCH_BYTES)
            finally:
                cutter.finish()

        return self._advance(tier, read, shelf.flush)

    def _advance(
        self,
        tier: int,
        read: Callable[[_Cursor, Bookmark, Iterator[Batch]], None],
        write: Callable[[], None],
    ) -> bool:
        """Move a tier's cursors on for one step. Returns whether it had a backlog."""
        rows: list[Any] = self._index.execute(
            "SELECT session, position, done, size, bookmark FROM cursors"
            f" WHERE done < size AND tier = ? ORDER BY size - done > {SMALL_BACKLOG}, session"
            f" LIMIT {_STEP_SESSIONS}",
            (tier,),
        ).fetchall()
        if not rows:
            return False
        step, moved = _Step(), []
        with self._index:
            for *place, saved in rows:
                cursor, bookmark = _Cursor(*place), _decode_bookmark(saved)
                try:
                    read(cursor, bookmark, self._batches(cursor, step))
                except (RecursionError, zstandard.ZstdError) as error:
                    self._skip_batch(cursor, error)
                    bookmark.open.clear()
                moved.append((cursor.position, cursor.done, _encode(bookmark), cursor.session))
                if step.is_over:
                    break
            write()
            self._index.executemany(
                "UPDATE cursors SET (position, done, bookmark) = (?, ?, ?)"
                f" WHERE session = ? AND tier = {tier}",
                moved,
            )
        return True

    def _batches(self, cursor: _Cursor, step: _Step) -> Iterator[Batch]:
        """What the step has time for. The cursor passes a batch once it is dealt with."""
        for batch in read_batches(self._store, cursor.session, cursor.position):
            yield batch
            cursor.position = batch.end
            cursor.done += len(batch.data)
            if cursor.done >= cursor.size or step.is_over:
                return
        cursor.done = cursor.size  # It was removed meanwhile.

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
        has_litter = value_of(index, "SELECT litter FROM marks")
        own = "SELECT id FROM passages WHERE session = ?"
        for number, tier in enumerate(TIERS):
            kinds = tuple(map(KINDS.index, tier.kinds))
            ids = index.execute(f"{own} AND kind IN {kinds}", (session,)).fetchall()
            index.executemany(f"DELETE FROM {tier.table} WHERE rowid = ?", ids)
            # A purge rewrites the whole tier, which an empty session does not call for.
            if purge and (ids or has_litter):
                index.execute("REPLACE INTO purges VALUES (?, 0)", (number,))
        index.execute("UPDATE marks SET litter = ?", (not purge,))
        index.execute(f"DELETE FROM texts WHERE id IN ({own})", (session,))
        for table in ("passages", "titles", "touched", "usage", "costs", "cursors"):
            index.execute(f"DELETE FROM {table} WHERE session = ?", (session,))

    def _purge(self) -> bool:
        """Merge some of a tier's segments into one, which leaves deleted words out.

        Returns whether a purge was due.
        """
        index = self._index
        first: list[Any] = index.execute("SELECT tier, started FROM purges LIMIT 1").fetchall()
        for tier, started in first:
            table = TIERS[tier].table
            with index:
                before = index.total_changes()
                # A negative count starts a merge of everything, and a positive one goes on with it.
                pages = _PURGE_STEP_PAGES if started else -_PURGE_STEP_PAGES
                index.execute(f"INSERT INTO {table} ({table}, rank) VALUES ('merge', ?)", (pages,))
                is_merged = index.total_changes() - before < 2
                index.execute("UPDATE purges SET started = 1 WHERE tier = ?", (tier,))
            if is_merged and self.tidy():
                index.execute("DELETE FROM purges WHERE tier = ?", (tier,))
        return bool(first)
