"""Work kept off the hot path: merging and compressing batches, freeing pages, checkpoints.

It waits for a lull in writing, but not for ever, and sleeps without a timer when there is none.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import apsw

from acphub.store.batches import BATCH_BYTES, PACKED_THROUGH, Batch, Packed, stored_data
from acphub.store.database import value_of
from acphub.store.writer import Writer

logger = logging.getLogger(__name__)

T = TypeVar("T")

_LULL_SECONDS = 2.0
_MAX_DELAY_SECONDS = 30.0
# These bound how long one step holds the writer.
_MAX_STEP_ROWS = 500
_VACUUM_STEP_PAGES = 256
_SCAN_ROWS = 50_000


class _Raw(NamedTuple):
    session: int
    position: int
    id: int
    lines: int
    size: int
    at: int
    source: int
    plain: bool


class Upkeep:
    def __init__(self, path: Path, writer: Writer) -> None:
        self._path = path
        self._writer = writer
        self._last_write = self._deadline = time.monotonic()
        self._written = asyncio.Event()
        self._written.set()
        self._tidying = asyncio.Lock()

    def note_write(self) -> None:
        self._last_write = time.monotonic()
        self._written.set()

    async def run(self) -> None:
        while True:
            await self._written.wait()
            self._deadline = time.monotonic() + _MAX_DELAY_SECONDS
            await self._lull()
            self._written.clear()
            try:
                await self._tidy()
            except apsw.Error as error:
                logger.warning("Could not tidy the store: %s", error)

    async def tidy_now(self) -> None:
        """Do all that is due without waiting for a lull."""
        self._deadline = 0
        await self._tidy()

    async def _lull(self) -> None:
        while (
            wait := min(self._last_write + _LULL_SECONDS, self._deadline) - time.monotonic()
        ) > 0:
            await asyncio.sleep(wait)

    async def _tidy(self) -> None:
        async with self._tidying:
            db = apsw.Connection(str(self._path))
            thread = ThreadPoolExecutor(1, "store upkeep")

            async def aside(work: Callable[[apsw.Connection], T]) -> T:
                await self._lull()
                return await asyncio.wrap_future(thread.submit(work, db))

            try:
                more = True
                while more:
                    rows, through, more = await aside(_unpacked)
                    for run in _runs(rows):
                        if packed := await aside(partial(_pack, run=run)):
                            await self._writer.run(partial(_replace, run=run, packed=packed))
                    if through:
                        await self._writer.run(partial(_remember, through=through))
                while await aside(lambda db: db.pragma("freelist_count")):
                    await self._writer.run(_free_some_pages)
                await aside(_checkpoint)
            finally:
                await asyncio.shield(asyncio.wrap_future(thread.submit(db.close)))
                thread.shutdown(wait=False)


def _unpacked(db: apsw.Connection) -> tuple[list[_Raw], int, bool]:
    """Raw rows that are new since the last scan, the last id scanned, and whether more follow."""
    start = value_of(db, "SELECT value FROM memos WHERE key = ?", PACKED_THROUGH) or 0
    rows: list[Any] = db.execute(
        "SELECT session, position, id, count, size, at, source, plain, packed FROM batches"
        " WHERE id > ? ORDER BY id LIMIT ?",
        (start, _SCAN_ROWS),
    ).fetchall()
    raw = sorted(_Raw._make(row[:-1]) for row in rows if not row[-1])
    return raw, rows[-1][2] if rows else 0, len(rows) == _SCAN_ROWS


def _runs(rows: list[_Raw]) -> Iterator[list[_Raw]]:
    """Neighbouring rows of one session that fit in a batch together."""
    for _, of_session in groupby(rows, lambda row: row.session):
        run: list[_Raw] = []
        size = 0
        for row in of_session:
            is_full = size + row.size > BATCH_BYTES or len(run) == _MAX_STEP_ROWS
            if run and (is_full or row.position != run[-1].position + run[-1].lines):
                yield run
                run, size = [], 0
            run.append(row)
            size += row.size
        yield run


def _pack(db: apsw.Connection, run: list[_Raw]) -> Packed | None:
    with db:
        if value_of(db, "SELECT 1 FROM batches WHERE id = ?", run[0].id) is None:
            return None  # The session was removed.
        batches = [Batch(r.position, r.lines, stored_data(db, r.id, False), r.plain) for r in run]
    return Packed.of(Batch.joined(batches))


def _replace(db: apsw.Connection, run: list[_Raw], packed: Packed) -> None:
    first, last = run[0], run[-1]
    db.execute(
        "DELETE FROM batches WHERE session = ? AND position > ? AND position <= ?",
        (first.session, first.position, last.position),
    )
    db.execute(
        "UPDATE batches SET (count, size, at, source, plain, packed, data) = (?, ?, ?, ?, ?, 1, ?)"
        " WHERE id = ?",
        (packed.count, packed.size, last.at, last.source, packed.plain, packed.data, first.id),
    )


def _remember(db: apsw.Connection, through: int) -> None:
    db.execute("REPLACE INTO memos VALUES (?, ?)", (PACKED_THROUGH, through))


def _free_some_pages(db: apsw.Connection) -> None:
    db.execute(f"PRAGMA incremental_vacuum({_VACUUM_STEP_PAGES})").fetchall()


def _checkpoint(db: apsw.Connection) -> None:
    # Two passes do the bulk beside the writer. The last holds the writer off while it copies the
    # little that came meanwhile, and then empties the WAL.
    db.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_PASSIVE)
    db.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_PASSIVE)
    db.set_busy_timeout(20)
    with contextlib.suppress(apsw.BusyError):
        db.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_TRUNCATE)
