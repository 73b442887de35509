"""One session's journal and record.

Writing takes no waiting: changes are staged, and all that is staged in one pass of the event loop
commits in one transaction. Readers see only what is committed.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import apsw
import msgspec

from acphub.protocol.events import now
from acphub.store import catalogue
from acphub.store.batches import Batch, Packed, batches_of, read_batch
from acphub.store.records import Record
from acphub.store.writer import Job

if TYPE_CHECKING:
    from acphub.store.store import Store

# While updates stream, the row's `updatedAt` is written this often.
_ROW_REFRESH_MILLISECONDS = 2000

BatchRow = tuple[int, int, int, int, int, int, int, int, bool, bool, bytes]


class Changes(msgspec.Struct):
    """What one transaction writes for one session."""

    #: The journal's length once this is committed.
    end: int = 0
    saved: catalogue.Saved | None = None
    rows: list[BatchRow] = []
    batches: list[Batch] = []
    jobs: list[Job[object]] = []
    callbacks: list[Callable[[], object]] = []


class Journal:
    """Get one from `Store.open` or `Store.create`. There is one object a session."""

    def __init__(self, store: "Store", key: int, record: Record) -> None:
        self._store = store
        self.key = key
        #: Change it, then call `save`.
        self.record = record
        #: The next position, and the size in bytes, counting what is not yet committed.
        self.end = self.size = 0
        #: The offset in the agent's output that the next batch is stored with.
        self.source = 0
        last: list[Any] = store.db.execute(
            "SELECT position + count, before + size, source FROM batches"
            " WHERE session = ? ORDER BY position DESC LIMIT 1",
            (key,),
        ).fetchall()
        if last:
            self.end, self.size, self.source = last[0]
        #: Readers may read up to here.
        self.committed = self.end
        self.removed = False
        #: Called after each commit, and after removal.
        self.listeners: set[Callable[[], object]] = set()
        self._staged: Changes | None = None
        self._record_changed = False
        self._in_flight: deque[Changes] = deque()

    def append(self, lines: list[bytes], *, plain: bool | None = None, at: int = 0) -> None:
        """Add whole lines of valid JSON in UTF-8, each ending in `\\n`, with no `\\r`.

        `at` is when they happened, if not now. Nothing here bounds what is staged: a writer that
        has much to add awaits `flush` as it goes.
        """
        for batch in batches_of(lines, self.end, plain):
            self._add_row(batch.count, len(batch.data), batch.plain, False, batch.data, at)
            self._stage().batches.append(batch)

    def append_packed(self, batch: Packed, *, at: int = 0) -> None:
        self._add_row(batch.count, batch.size, batch.plain, True, batch.data, at)

    def save(self) -> None:
        """Store `record` as it is at the end of this pass of the event loop."""
        self._record_changed = True
        self._stage()

    def also(self, job: Job[object]) -> None:
        """Run `job` in the same transaction. It must not fail: that stops the hub."""
        self._stage().jobs.append(job)

    def after_commit(self, callback: Callable[[], object]) -> None:
        """Call back once all that is staged so far is committed: at once, if it is already."""
        changes = self._staged or (self._in_flight[-1] if self._in_flight else None)
        if changes is None:
            callback()
        else:
            changes.callbacks.append(callback)

    async def flush(self) -> None:
        """Wait until all that is staged so far is committed."""
        committed = asyncio.Event()
        self.after_commit(committed.set)
        await committed.wait()

    def read(self, position: int) -> Batch | None:
        """The next committed lines from `position` on, or None at the end."""
        if position >= self.committed or self.removed:
            return None
        batch = self._store.recent.read(self.key, position)
        if batch is None and (batch := read_batch(self._store.db, self.key, position)):
            return batch.between(position, self.committed)
        return batch

    def position_of_last(self, size: int) -> int:
        """The position from which about `size` bytes remain."""
        wanted = self.size - size
        low, high = 0, self.committed
        while wanted > 0 and low < high:
            found: list[Any] = self._store.db.execute(
                "SELECT position, count, before, size FROM batches"
                " WHERE session = ? AND position <= ? ORDER BY position DESC LIMIT 1",
                (self.key, (low + high) // 2),
            ).fetchall()
            [(start, count, before, length)] = found
            if wanted < before:
                high = start
            elif wanted >= before + length:
                low = start + count
            else:
                return min(int(start + count * (wanted - before) / length), self.committed)
        return min(low, self.committed)

    def _add_row(
        self, count: int, size: int, plain: bool, packed: bool, data: bytes, at: int
    ) -> None:
        at = at or now()
        place = (self._store.next_batch_id(), self.key, self.end, count, self.size, size)
        self._stage().rows.append((*place, at, self.source, plain, packed, data))
        self.end += count
        self.size += size
        if at - self.record.updated_at > _ROW_REFRESH_MILLISECONDS:
            self.record.updated_at = at
            self._record_changed = True

    def _stage(self) -> Changes:
        if self._staged is None:
            self._staged = Changes()
            self._store.stage(self)
        return self._staged

    def seal(self, revision: Callable[[], int]) -> Changes:
        """For the store: hand over what is staged."""
        changes, self._staged = self._staged or Changes(), None
        changes.end = self.end
        if self.removed:
            changes = Changes(self.committed, callbacks=changes.callbacks)
        elif self._record_changed:
            if process := self.record.hosting.process:
                process.offset, process.position = self.source, self.end
            changes.saved = catalogue.Saved.of(self.key, revision(), self.record)
        self._record_changed = False
        self._in_flight.append(changes)
        return changes

    def publish(self) -> list[Callable[[], object]]:
        """For the store: the oldest sealed changes are committed. Returns whom to tell."""
        changes = self._in_flight.popleft()
        self.committed = max(self.committed, changes.end)
        if self.listeners:
            for batch in changes.batches:
                self._store.recent.add(self.key, batch)
        return [*changes.callbacks, *self.listeners]


def write_changes(db: apsw.Connection, all_changes: list[Changes]) -> None:
    catalogue.write(db, [changes.saved for changes in all_changes if changes.saved])
    if rows := [row for changes in all_changes for row in changes.rows]:
        db.executemany("INSERT INTO batches VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)
    for changes in all_changes:
        for job in changes.jobs:
            job(db)
