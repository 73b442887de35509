"""Work kept off the hot path: merging and compressing batches, freeing pages, checkpoints.

It waits for a lull in writing, but not for ever, and sleeps without a timer when there is none.
Each query gives one row: beside a busy event loop, a thread waits for the GIL after every row.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias, TypeVar

import apsw
import msgspec

from acphub.store.batches import BATCH_BYTES, PACKED_THROUGH, Batch, Packed, stored_data
from acphub.store.database import value_of
from acphub.store.writer import Writer

logger = logging.getLogger(__name__)

T = TypeVar("T")

_LULL_SECONDS = 2.0
_MAX_DELAY_SECONDS = 30.0
_VACUUM_STEP_PAGES = 256
_SCAN_ROWS = 20_000


class _Raw(NamedTuple):
    session: int
    position: int
    id: int
    lines: int
    size: int
    at: int
    source: int
    plain: int


_Run: TypeAlias = list[_Raw]

_decode_rows = msgspec.json.Decoder(list[_Raw]).decode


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
                    for runs in _steps(rows):
                        packed = await aside(partial(_pack, runs=runs))
                        await self._writer.run(partial(_replace, packed=packed))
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
    found: list[Any] = db.execute(
        "SELECT json_group_array("
        "   json_array(session, position, id, count, size, at, source, plain)"
        "   ORDER BY session, position) FILTER (WHERE NOT packed), max(id), count(*)"
        " FROM (SELECT session, position, id, count, size, at, source, plain, packed"
        "   FROM batches WHERE id > ? ORDER BY id LIMIT ?)",
        (start, _SCAN_ROWS),
    ).fetchall()
    [(rows, through, count)] = found
    return _decode_rows(rows), through or 0, count == _SCAN_ROWS


def _steps(rows: list[_Raw]) -> Iterator[list[_Run]]:
    """A batch's worth of rows at a time, in runs of neighbours from one session.

    Sessions that stream at once share pages, so a transaction for each would write them all again.
    """
    runs: list[_Run] = []
    size = 0
    for row in rows:
        if runs and size + row.size > BATCH_BYTES:
            yield runs
            runs, size = [], 0
        last = runs[-1][-1] if runs else None
        if last and (last.session, last.position + last.lines) == (row.session, row.position):
            runs[-1].append(row)
        else:
            runs.append([row])
        size += row.size
    if runs:
        yield runs


def _pack(db: apsw.Connection, runs: list[_Run]) -> list[tuple[_Run, Packed]]:
    packed = []
    with db:
        for run in runs:
            # The session may have been removed since the scan.
            if value_of(db, "SELECT 1 FROM batches WHERE id = ?", run[0].id):
                count, plain = sum(row.lines for row in run), all(row.plain for row in run)
                packed.append((run, Packed.of(Batch(0, count, _joined(db, run), plain))))
    return packed


def _joined(db: apsw.Connection, run: _Run) -> bytes:
    if len(run) == 1:  # It may be 64 MiB, which a query would copy three times.
        return stored_data(db, run[0].id, packed=False)
    data: bytes = value_of(
        db,
        "SELECT CAST(group_concat(data, '' ORDER BY position) AS BLOB) FROM batches"
        " WHERE session = ? AND position BETWEEN ? AND ?",
        *(run[0].session, run[0].position, run[-1].position),
    )
    return data


def _replace(db: apsw.Connection, packed: list[tuple[_Run, Packed]]) -> None:
    merged = msgspec.json.encode([row.id for run, _ in packed for row in run[1:]]).decode()
    db.execute("DELETE FROM batches WHERE id IN (SELECT value FROM json_each(?))", (merged,))
    db.executemany(
        "UPDATE batches SET (count, size, at, source, plain, packed, data) = (?, ?, ?, ?, ?, 1, ?)"
        " WHERE id = ?",
        [
            (new.count, new.size, run[-1].at, run[-1].source, new.plain, new.data, run[0].id)
            for run, new in packed
        ],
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
