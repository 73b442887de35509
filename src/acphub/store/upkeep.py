"""Work kept off the hot path: syncing to disk, emptying the append log, freeing pages, checkpoints.

Syncing follows each write within a second. The rest waits for a lull in writing, but not for ever.
Both sleep without a timer while nothing is written.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import apsw

from acphub.store.append_log import AppendLog, Segment
from acphub.store.database import sync_commits, sync_path
from acphub.store.writer import Writer
from acphub.system import platforms

logger = logging.getLogger(__name__)

T = TypeVar("T")

SYNC_SECONDS = 1.0
_LULL_SECONDS = 2.0
_MAX_DELAY_SECONDS = 30.0
_VACUUM_STEP_PAGES = 1024


class Upkeep:
    """Let a task own `run`, and call `close` after it has ended."""

    def __init__(
        self, path: Path, writer: Writer, log: AppendLog, drain: Callable[[], Awaitable[object]]
    ) -> None:
        """`drain` returns once the database has all that the log has now."""
        self._path = path
        self._writer = writer
        self._log = log
        self._drain = drain
        self._last_write = time.monotonic()
        self._untidy, self._unsynced, self._hurried = (asyncio.Event() for _ in range(3))
        self._untidy.set()
        self._tidying = asyncio.Lock()
        # One thread syncs and deletes segments, so that none is closed while it is being synced.
        self._disk = ThreadPoolExecutor(1, "store sync")
        self._named: list[Segment] | None = None

    def note_write(self) -> None:
        self._last_write = time.monotonic()
        self._untidy.set()
        self._unsynced.set()

    def hurry(self) -> None:
        """Wait for no lull this time."""
        self._hurried.set()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._keep_synced())
            tasks.create_task(self._keep_tidy())

    async def tidy_now(self) -> bool:
        """Empty the append log and the WAL, and give free pages back to the file system.

        Returns False if a reader or the writer kept the WAL from being emptied.
        """
        async with self._tidying:
            await self._empty_log()
            while await self._writer.run(_free_some_pages):
                pass
            return await asyncio.to_thread(_checkpoint, self._path)

    async def close(self, *, is_drained: bool) -> None:
        """Sync for the last time. The log stays for the next hub unless it `is_drained`."""
        segments = self._log.rotate()
        await self._sync()
        for segment in segments:
            await self._on_disk(segment.delete if is_drained else segment.close)
        self._disk.shutdown()

    async def _keep_synced(self) -> None:
        while True:
            await self._unsynced.wait()
            await asyncio.sleep(SYNC_SECONDS)
            # A slow disk must not add a second to each round.
            while self._unsynced.is_set():
                self._unsynced.clear()
                await asyncio.gather(self._sync(), asyncio.sleep(SYNC_SECONDS))

    async def _keep_tidy(self) -> None:
        while True:
            await self._untidy.wait()
            deadline = time.monotonic() + _MAX_DELAY_SECONDS
            while not self._hurried.is_set() and (
                (wait := min(self._last_write + _LULL_SECONDS, deadline) - time.monotonic()) > 0
            ):
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(wait):
                        await self._hurried.wait()
            self._untidy.clear()
            self._hurried.clear()
            try:
                await self.tidy_now()
            except (apsw.Error, OSError) as error:
                logger.warning("Could not tidy the store: %s", error)

    async def _empty_log(self) -> None:
        segments = self._log.rotate()
        await self._drain()
        if segments:
            # Draining skips a session that is being removed, whose lines a job may still read.
            await self._writer.run(lambda db: None)
            await self._on_disk(sync_commits, self._path)
        for segment in segments:
            self._log.segments.remove(segment)
            await self._on_disk(segment.delete)

    async def _sync(self) -> None:
        segments = [*self._log.segments]
        has_new_names, self._named = segments != self._named, segments

        def sync() -> None:
            # The log first: a transaction may end a turn whose last lines are only there.
            for segment in segments:
                platforms.sync_file(segment.descriptor)
            if has_new_names:
                sync_path(self._path.parent)
            sync_commits(self._path)

        try:
            await self._on_disk(sync)
        except OSError as error:
            logger.warning("Could not sync the store to disk: %s", error)

    async def _on_disk(self, work: Callable[..., T], *arguments: object) -> T:
        return await asyncio.shield(asyncio.wrap_future(self._disk.submit(work, *arguments)))


def _free_some_pages(db: apsw.Connection) -> bool:
    """Returns whether more are left."""
    if db.pragma("freelist_count"):
        db.execute(f"PRAGMA incremental_vacuum({_VACUUM_STEP_PAGES})").fetchall()
    return bool(db.pragma("freelist_count"))


def _checkpoint(path: Path) -> bool:
    with contextlib.closing(apsw.Connection(str(path), flags=apsw.SQLITE_OPEN_READWRITE)) as db:
        db.pragma("checkpoint_fullfsync", True)
        db.pragma("schema_version")  # A connection finds the WAL with its first read.
        # Two passes do the bulk beside the writer. The last holds the writer off while it copies
        # the little that came meanwhile, and then empties the WAL.
        db.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_PASSIVE)
        db.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_PASSIVE)
        db.set_busy_timeout(20)
        with contextlib.suppress(apsw.BusyError):
            db.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_TRUNCATE)
            return True
        return False
