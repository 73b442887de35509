"""The store: the way to every journal, and the owner of the writer."""

import asyncio
import contextlib
import itertools
import logging
from collections import deque
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias, TypeVar
from weakref import WeakValueDictionary

import apsw

from acphub.protocol.limits import KIB, MIB
from acphub.store import catalogue
from acphub.store.append_log import AppendLog, Entry
from acphub.store.batches import BATCH_BYTES, last_batch_id
from acphub.store.database import SqlValue, StoreError, damaged, open_reader, open_writer, value_of
from acphub.store.journal import Journal, Writes, write_all
from acphub.store.origin import stays_backup
from acphub.store.recent import RecentBatches
from acphub.store.records import Record
from acphub.store.recovery import (
    Recovered,
    last_revision,
    note_recovered,
    recover,
    recovered_through,
)
from acphub.store.tail import LARGE_PIECE_BYTES
from acphub.store.upkeep import Upkeep
from acphub.store.writer import Job, Writer

logger = logging.getLogger(__name__)

T = TypeVar("T")
Work: TypeAlias = Coroutine[Any, Any, None]
#: Keeps the service of this name running.
Supervise: TypeAlias = Callable[[str, Callable[[], Work]], Work]

# The append log is emptied without waiting for a lull once it has this much, or this much in small
# entries, which the tails hold in memory.
_MAX_LOG_BYTES = 512 * MIB
_MAX_HELD_BYTES = 8 * MIB
_SAVE_SOON_SECONDS = 1.0
# What a journal counts for in a step of draining, besides its lines.
_JOURNAL_STEP_BYTES = 8 * KIB


class Store:
    """Use it from one event loop, through `open_store`.

    Records, and all that `write` and `Journal.also` do, are in the database once they are
    committed. A journal's latest lines may be in the append log alone: read them with
    `Journal.read`, or `settle` before reading the database.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        writing = open_writer(path)
        #: This is a backup that someone looks into. Nothing may change it unasked, nor act on
        #: what belongs to the hub that it was taken from.
        self.is_backup = stays_backup(writing, path.parent)
        #: The id of the last batch that the database had before this hub took up the append log.
        self.last_batch_found = last_batch_id(writing)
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
        self.revision = last_revision(self.db)
        self.next_revision: Callable[[], int] = itertools.count(self.revision + 1).__next__
        last_key = value_of(self.db, "SELECT seq FROM sqlite_sequence WHERE name = 'sessions'")
        self._keys = itertools.count((last_key or 0) + 1)
        self._next_batch_id = itertools.count(last_batch_id(self.db) + 1).__next__
        self._loop = asyncio.get_running_loop()
        #: Gets an exception if a journal cannot be written for any cause but the disk.
        self.failure: asyncio.Future[None] = self._loop.create_future()
        self._journals: WeakValueDictionary[str, Journal] = WeakValueDictionary()
        self._being_removed: set[int] = set()
        self._staged: list[Journal] = []
        self._undrained: dict[Journal, None] = {}
        self._saved_soon: dict[Journal, None] = {}
        self._held_bytes = 0
        self._is_closed = False
        self._revised = asyncio.Event()
        self._progress = asyncio.Event()
        try:
            self._log = AppendLog(path, recovered_through(self.db))
            recovered = recover(self.db, self._log.segments)
        except OSError as error:
            raise StoreError(f"Cannot read the store's latest updates: {error}.") from error
        self._writer = Writer(writing, self._set_problem)
        self.upkeep = Upkeep(path, self._writer, self._log, self.drain)
        #: Until the database has what an earlier hub left in the log, nothing is added to that.
        self._recovering = self._take_up(recovered) if self._log.segments else None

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
        revision = self.next_revision()
        removed = asyncio.Event()

        def delete(db: apsw.Connection) -> None:
            db.execute("DELETE FROM sessions WHERE key = ?", (journal.key,))
            removal = (revision, journal.key, journal.record.id)
            db.execute("INSERT INTO removals VALUES (?, ?, ?)", removal)

        def deleted(outcome: Exception | None) -> None:
            if self._failed(outcome):
                return
            self._being_removed.discard(journal.key)
            self._undrained.pop(journal, None)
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

    async def drain(self, journals: Iterable[Journal] | None = None) -> None:
        """Wait until the database has all that is staged, for these journals or for all."""
        await self._drain(journals, lambda: False)

    async def settle(self, journals: Iterable[Journal] | None = None) -> bool:
        """`drain`, unless the disk refuses. Returns whether the database has it all."""
        return await self._drain(journals, lambda: bool(self.problem) or self.failure.done())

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
        """For journals: this one has changes for the next commit."""
        if not self._staged:
            self._loop.call_soon(self._flush)
        self._staged.append(journal)

    async def close(self) -> None:
        is_drained = False
        try:
            is_drained = await self.settle()
        finally:
            self._flush()
            self._is_closed = True
            self.db.close()
            await self._writer.close()
            await self.upkeep.close(is_drained=is_drained and not self._undrained)

    def _take_up(self, recovered: list[Recovered]) -> "asyncio.Future[None]":
        """The journals can be read at once, so a full disk does not keep the hub from starting."""
        all_writes = []
        for each in recovered:
            journal = self._journals[each.record.id] = Journal(self, each.key, each.record)
            self._undrained[journal] = None
            all_writes.append(journal.take_up(each.tail))
        return self._transact(all_writes, partial(note_recovered, segments=[*self._log.segments]))

    def _flush(self) -> None:
        journals, self._staged = self._staged, []
        if not journals or self._is_closed or self.failure.done():
            return
        entries = {journal: entry for journal in journals if (entry := journal.seal())}
        descriptor, offsets = self._append(entries) if entries else (-1, {})
        all_writes = []
        for journal in journals:
            self._undrained[journal] = None
            offset = offsets.get(journal)
            writes = journal.not_logged() if offset is None else journal.logged(descriptor, offset)
            if writes:
                all_writes.append(writes)
        if all_writes:
            self._transact(all_writes)
        for journal in offsets:
            self._publish(journal)

    def _append(self, entries: dict[Journal, Entry]) -> tuple[int, dict[Journal, int]]:
        """Returns where in the log each journal's lines are."""
        if self._recovering and not self._recovering.done():
            return -1, {}
        if not self._log.size:
            self._held_bytes = 0
        try:
            segment = self._log.current()
            offsets = segment.append([*entries.values()])
        except OSError:
            return -1, {}  # A transaction takes them instead, and the writer waits for the disk.
        for journal, entry in entries.items():
            if entry.data and len(entry.data[-1]) < LARGE_PIECE_BYTES:
                self._held_bytes += len(entry.data[-1])
            if entry.record:
                if not self._saved_soon:
                    self._loop.call_later(_SAVE_SOON_SECONDS, self._save_records)
                self._saved_soon[journal] = None
        self.upkeep.note_write()
        if segment.size > _MAX_LOG_BYTES or self._held_bytes > _MAX_HELD_BYTES:
            self.upkeep.hurry()
        return segment.descriptor, dict(zip(entries, offsets, strict=True))

    def _save_records(self) -> None:
        self._flush_all()
        journals, self._saved_soon = self._saved_soon, {}
        if not self._is_closed:
            steps = [journal.drain_step(0) for journal in journals]
            self._transact([step for step in steps if step.saved])

    def _flush_all(self) -> None:
        """Also what the callbacks of these commits stage."""
        while self._staged:
            self._flush()

    async def _drain(
        self, journals: Iterable[Journal] | None, gives_up: Callable[[], bool]
    ) -> bool:
        """In steps of a batch's size, so that other transactions come between them."""
        self._flush_all()
        chosen = self._undrained if journals is None else journals
        goals = deque((each, each.end) for each in chosen if not each.is_drained)
        while goals:
            if gives_up():
                return False
            self._flush_all()
            step, room = [], BATCH_BYTES
            while goals and room > 0:
                journal, end = goals[0]
                step.append(writes := journal.drain_step(room))
                room -= sum(piece.size for piece in writes.pieces) + _JOURNAL_STEP_BYTES
                if journal.backlog and writes.pieces and writes.pieces[-1].end < end:
                    break
                goals.popleft()
            written = self._transact(step)
            while not written.done():
                if gives_up():
                    return False
                await self._progress.wait()
        return True

    def _transact(
        self, all_writes: list[Writes], also: Job[object] = lambda db: None
    ) -> "asyncio.Future[None]":
        written = self._loop.create_future()

        def committed(outcome: Exception | None) -> None:
            if self._failed(outcome):
                return
            for writes in all_writes:
                writes.journal.written(writes)
            self._advance(max((w.saved.revision for w in all_writes if w.saved), default=0))
            for writes in all_writes:
                self._publish(writes.journal)
                if writes.journal.is_drained:
                    self._undrained.pop(writes.journal, None)
            written.set_result(None)
            self._note_progress()

        def job(db: apsw.Connection) -> None:
            write_all(db, all_writes, self._next_batch_id)
            also(db)

        self._writer.post(job, committed)
        return written

    def _publish(self, journal: Journal) -> None:
        if (callbacks := journal.publish()) is not None:
            self._tell(journal, callbacks)

    def _note_progress(self) -> None:
        self._progress.set()
        self._progress.clear()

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
            self._note_progress()
        return self.failure.done()

    def _set_problem(self, problem: str | None) -> None:
        self.problem = problem
        self._note_progress()
        self.on_problem()


@contextlib.asynccontextmanager
async def open_store(
    path: Path, supervise: Supervise = lambda name, run: run()
) -> AsyncIterator[Store]:
    """Open, create or migrate the store at `path`. Raises `StoreError`."""
    store = Store(path)
    upkeep = asyncio.create_task(supervise("store upkeep", store.upkeep.run))
    try:
        await store.settle()
        yield store
    finally:
        upkeep.cancel()
        await asyncio.wait([upkeep])
        await store.close()
