"""The store: the way to every journal, and the owner of the writer."""

import asyncio
import contextlib
import itertools
import logging
from collections.abc import AsyncIterator, Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import apsw

from acphub.store import catalogue
from acphub.store.batches import PACKED_THROUGH
from acphub.store.database import SqlValue, StoreError, damaged, open_reader, open_writer, value_of
from acphub.store.journal import Changes, Journal, write_changes
from acphub.store.origin import stays_backup
from acphub.store.recent import RecentBatches
from acphub.store.records import Record
from acphub.store.upkeep import Upkeep
from acphub.store.writer import Job, Writer

logger = logging.getLogger(__name__)

T = TypeVar("T")


class Store:
    """Use it from one event loop, through `open_store`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        writing = open_writer(path)
        #: This is a backup that someone looks into. Nothing may change it unasked, nor act on
        #: what belongs to the hub that it was taken from.
        self.is_backup = stays_backup(writing, path.parent)
        #: For reads on the event loop. Other threads and processes use `open_reader(path)`.
        self.db = open_reader(path)
        self.recent = RecentBatches()
        #: Why nothing can be written just now.
        self.problem: str | None = None
        #: Called when `problem` changes.
        self.on_problem: Callable[[], object] = lambda: None
        #: Called with each journal that has had a commit or was removed.
        self.listeners: set[Callable[[Journal], object]] = set()
        #: Rises with each committed change to a record.
        self.revision: int = self._largest(
            "SELECT max(revision) FROM sessions", "SELECT max(revision) FROM removals"
        )
        self._revisions = itertools.count(self.revision + 1)
        last_key = self._largest("SELECT seq FROM sqlite_sequence WHERE name = 'sessions'")
        self._keys = itertools.count(last_key + 1)
        last_batch = max(
            self._largest("SELECT max(id) FROM batches"), self.memo(PACKED_THROUGH) or 0
        )
        self.next_batch_id = itertools.count(last_batch + 1).__next__
        self._loop = asyncio.get_running_loop()
        #: Gets an exception if a journal cannot be written for any cause but the disk.
        self.failure: asyncio.Future[None] = self._loop.create_future()
        self._journals: WeakValueDictionary[str, Journal] = WeakValueDictionary()
        self._being_removed: set[int] = set()
        self._staged: list[Journal] = []
        self._revised = asyncio.Event()
        self._writer = Writer(writing, self._set_problem)
        self.upkeep = Upkeep(path, self._writer)

    def open(self, session_id: str) -> Journal | None:
        """The journal of the session with exactly this id."""
        journal = self._journals.get(session_id)
        if journal is None:
            key = value_of(self.db, "SELECT key FROM sessions WHERE id = ?", session_id)
            if key is None or key in self._being_removed:
                return None
            if record := catalogue.read(self.db, key):
                journal = self._journals[session_id] = Journal(self, key, record)
        return journal

    def create(self, record: Record) -> Journal:
        """Add a session. Its id must be free."""
        assert self.open(record.id) is None
        journal = self._journals[record.id] = Journal(self, next(self._keys), record)
        journal.save()
        return journal

    async def remove(self, journal: Journal) -> None:
        """Delete a session and every row that refers to it. Upkeep then drops the freed pages."""
        if journal.removed:
            return
        self._flush()
        journal.removed = True
        del self._journals[journal.record.id]
        self._being_removed.add(journal.key)
        revision = next(self._revisions)
        removed = asyncio.Event()

        def delete(db: apsw.Connection) -> None:
            db.execute("DELETE FROM sessions WHERE key = ?", (journal.key,))
            removal = (revision, journal.key, journal.record.id)
            db.execute("INSERT INTO removals VALUES (?, ?, ?)", removal)

        def deleted(outcome: Exception | None) -> None:
            if self._failed(outcome):
                return
            self._being_removed.discard(journal.key)
            self._advance(revision)
            removed.set()

        self._writer.post(delete, deleted)
        self._tell(journal, [*journal.listeners])
        await removed.wait()

    async def write(self, job: Job[T]) -> T:
        """Run `job` on the writer thread, after all that is staged. Keep it short."""
        self._flush()
        result = await self._writer.run(job)
        self.upkeep.note_write()
        return result

    async def revised_after(self, revision: int) -> None:
        """Wait until a record changes, or a session is removed, after `revision`."""
        while self.revision <= revision:
            await self._revised.wait()

    def memo(self, key: str) -> Any:
        """A small stored value, or None."""
        return value_of(self.db, "SELECT value FROM memos WHERE key = ?", key)

    def set_memo(self, key: str, value: SqlValue) -> None:
        """Store a small value soon. To wait for it, `write` afterwards."""
        self._writer.post(
            lambda db: db.execute("REPLACE INTO memos VALUES (?, ?)", (key, value)).fetchall(),
            self._failed,
        )

    def stage(self, journal: Journal) -> None:
        """For journals: this one has changes for the next transaction."""
        if not self._staged:
            self._loop.call_soon(self._flush)
        self._staged.append(journal)

    async def close(self) -> None:
        self._flush()
        self.db.close()
        await self._writer.close()

    def _flush(self) -> None:
        journals, self._staged = self._staged, []
        if journals:
            changes = [journal.seal(self._revisions.__next__) for journal in journals]
            job = partial(write_changes, all_changes=changes)
            self._writer.post(job, partial(self._committed, journals, changes))

    def _committed(
        self, journals: list[Journal], changes: list[Changes], outcome: Exception | None
    ) -> None:
        if self._failed(outcome):
            return
        self._advance(max((each.saved.revision for each in changes if each.saved), default=0))
        for journal in journals:
            self._tell(journal, journal.publish())

    def _tell(self, journal: Journal, callbacks: list[Callable[[], object]]) -> None:
        callbacks += [partial(listener, journal) for listener in self.listeners]
        for callback in callbacks:
            try:
                callback()
            except Exception:
                logger.exception("A reader of the journal failed")

    def _advance(self, revision: int) -> None:
        self.upkeep.note_write()
        if revision > self.revision:
            self.revision = revision
            self._revised.set()
            self._revised.clear()

    def _failed(self, outcome: object) -> bool:
        # Positions were handed out, so going on would leave a gap. The keepers hold the output.
        if isinstance(outcome, Exception) and not self.failure.done():
            logger.error("The journal cannot be written", exc_info=outcome)
            self.failure.set_exception(
                damaged(self.path, outcome)
                if isinstance(outcome, apsw.CorruptError)
                else StoreError(f"The journal cannot be written: {outcome!r}")
            )
        return self.failure.done()

    def _set_problem(self, problem: str | None) -> None:
        self.problem = problem
        self.on_problem()

    def _largest(self, *queries: str) -> int:
        return max(int(value_of(self.db, query) or 0) for query in queries)


@contextlib.asynccontextmanager
async def open_store(path: Path) -> AsyncIterator[Store]:
    """Open, create or migrate the store at `path`. Raises `StoreError`."""
    store = Store(path)
    upkeep = asyncio.create_task(store.upkeep.run())
    try:
        yield store
    finally:
        upkeep.cancel()
        await asyncio.wait([upkeep])
        await store.close()
