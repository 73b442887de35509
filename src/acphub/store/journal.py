"""One session's journal and record.

Writing takes no waiting: changes are staged, and all that one pass of the event loop stages for a
journal commits whole or not at all, in order. Readers see only what is committed.

Lines alone commit with a write to the append log, and reach the database later. With `save` or
`also` they commit in a transaction, which takes the journal's tail along. A tail that is too long
for that stays in the log, and the entries from then on name the transaction that they depend on.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, Protocol

import apsw
import msgspec

from acphub.protocol.events import now
from acphub.store import catalogue
from acphub.store.append_log import Entry, Extent
from acphub.store.batches import BATCH_BYTES, Batch, Packed, batches_of, fetch_batch, read_batch
from acphub.store.recent import RecentBatches
from acphub.store.records import Record
from acphub.store.tail import LARGE_PIECE_BYTES, Piece, Tail, insert_pieces
from acphub.store.writer import Job

# While updates stream, the record's `updated_at` moves in steps of this.
_UPDATED_MILLISECONDS = 2000


class Changes(msgspec.Struct):
    """What one pass of the event loop staged for one journal."""

    pieces: list[Piece] = []
    batches: list[Batch] = []
    jobs: list[Job[object]] = []
    callbacks: list[Callable[[], object]] = []
    #: It commits only when a transaction does.
    needs_transaction: bool = False
    #: It may go through the append log, which takes no packed lines.
    can_be_logged: bool = True
    has_record: bool = False
    # The rest is set when it is sealed.
    #: The journal's length once this is committed.
    end: int = 0
    saved: catalogue.Saved | None = None


class Writes(msgspec.Struct):
    """What one transaction writes for one journal."""

    journal: "Journal"
    pieces: list[Piece]
    saved: catalogue.Saved | None
    #: What commits with it, if anything does.
    changes: Changes | None = None


class Committer(Protocol):
    """What a journal needs of its store."""

    db: apsw.Connection
    recent: RecentBatches
    next_revision: Callable[[], int]

    def stage(self, journal: "Journal") -> None: ...

    async def drain(self, journals: "Iterable[Journal]") -> None: ...

    async def settle(self, journals: "Iterable[Journal]") -> bool: ...


class Journal:
    """Get one from `Store.open` or `Store.create`. There is one object a session."""

    def __init__(self, store: Committer, key: int, record: Record) -> None:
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
        self._take_later_source()
        #: Readers may read up to here.
        self.committed = self.end
        self.removed = False
        #: Called after each commit, and after removal.
        self.listeners: set[Callable[[], object]] = set()
        self._staged: Changes | None = None
        self._in_flight: deque[Changes] = deque()
        self._tail = Tail()
        #: The revision of the last transaction that later entries of the log depend on.
        self._needs = 0
        self._is_record_ahead = False

    def append(self, lines: list[bytes], *, plain: bool | None = None, at: int = 0) -> None:
        """Add whole lines of valid JSON in UTF-8, each ending in `\\n`, with no `\\r`.

        `at` is when they happened, if not now. Nothing here bounds what is staged: a writer that
        has much to add awaits `commit` as it goes.
        """
        for batch in batches_of(lines, self.end, plain):
            self._add_piece(batch.count, len(batch.data), batch.plain, batch.data, at)
            self._stage().batches.append(batch)

    def append_packed(self, batch: Packed, *, at: int = 0) -> None:
        """Add lines as a row of their own."""
        self._add_piece(batch.count, batch.size, batch.plain, batch, at)
        changes = self._stage()
        changes.needs_transaction, changes.can_be_logged = True, False

    def save(self) -> None:
        """Store `record` as it is at the end of this pass of the event loop."""
        changes = self._stage()
        changes.has_record = changes.needs_transaction = True

    def save_soon(self) -> None:
        """As safe as `save` and far cheaper, but lists show the change up to a second later."""
        self._stage().has_record = True

    def also(self, job: Job[object]) -> None:
        """Save, and run `job` in the same transaction. It must not fail: that stops the hub."""
        self.save()
        self._stage().jobs.append(job)

    def after_commit(self, callback: Callable[[], object]) -> None:
        """Call back once all that is staged so far is committed: at once, if it is already."""
        changes = self._staged or (self._in_flight[-1] if self._in_flight else None)
        if changes is None:
            callback()
        else:
            changes.callbacks.append(callback)

    async def commit(self) -> None:
        """Wait until all that is staged so far is committed.

        The database then has what `save` and `also` wrote, but perhaps not the latest lines.
        """
        committed = asyncio.Event()
        self.after_commit(committed.set)
        await committed.wait()

    async def flush(self) -> None:
        """Wait until the database has all that is staged so far, lines included."""
        await self.commit()
        await self._store.drain([self])

    def read(self, position: int) -> Batch | None:
        """The next committed lines from `position` on, or None at the end."""
        if position >= self.committed or self.removed:
            return None
        if batch := self._store.recent.read(self.key, position):
            return batch
        piece = self._tail.piece_at(position)
        batch = piece.batch() if piece else read_batch(self._store.db, self.key, position)
        return batch and batch.between(position, self.committed)

    def fetch(self, position: int) -> Callable[[], Batch | None] | None:
        """A `read` that another thread can finish, if it would have to decompress."""
        if position >= self.committed or self._tail.piece_at(position):
            return None
        return fetch_batch(self._store.db, self.key, position)

    async def tail_from(self, position: int) -> Batch | None:
        """For a reader of the database: the committed lines from `position` on that it may lack.

        They are few: a long tail is stored first, or cut short if the disk refuses that.
        """
        if self.size - self._stored_size > BATCH_BYTES:
            await self._store.settle([self])
        run: list[Batch] = []
        room = 0 if self.removed else 2 * BATCH_BYTES
        for piece in self._tail.pieces:
            if room > 0 and piece.end > position and piece.position < self.committed:
                run.append(piece.batch().between(position, self.committed))
                room -= piece.size
        return Batch.joined(run) if run else None

    @property
    def _stored_size(self) -> int:
        return self._tail.pieces[0].before if self._tail.pieces else self.size

    def position_of_last(self, size: int, end: int | None = None) -> int:
        """The position from which about `size` bytes remain, up to `end` if that is given."""
        wanted = (self.size if end is None else self._offset_of(end)) - size
        low, high = 0, self.committed
        while wanted > 0 and low < high:
            piece = self._piece_at((low + high) // 2)
            if wanted < piece.before:
                high = piece.position
            elif wanted >= piece.before + piece.size:
                low = piece.end
            else:
                share = piece.count * (wanted - piece.before) // piece.size
                return min(piece.position + share, self.committed)
        return min(low, self.committed)

    def time_of(self, position: int) -> int:
        """About when the committed line at `position` was added."""
        return self._piece_at(position).at

    def _offset_of(self, position: int) -> int:
        piece = self._piece_at(position)
        return piece.before + piece.size * (position - piece.position) // max(piece.count, 1)

    def _piece_at(self, position: int) -> Piece:
        """Without its lines, if they are in the database."""
        if piece := self._tail.piece_at(position):
            return piece
        row: Any = self._store.db.execute(
            "SELECT position, count, before, size, at, source, plain, x'' FROM batches"
            " WHERE session = ? AND position <= ? ORDER BY position DESC LIMIT 1",
            (self.key, position),
        ).get
        return Piece(*row) if row else Piece(0, 0, 0, 0, 0, 0, True, b"")

    def _add_piece(self, count: int, size: int, plain: bool, data: bytes | Packed, at: int) -> None:
        at = at or now()
        piece = Piece(self.end, count, self.size, size, at, self.source, plain, data)
        self._stage().pieces.append(piece)
        self.end += count
        self.size += size
        if at - self.record.updated_at > _UPDATED_MILLISECONDS:
            self.record.updated_at = at
            self._is_record_ahead = True

    def _take_later_source(self) -> None:
        """A record saved after the last batch knows more, perhaps of another agent's output."""
        if (process := self.record.run.process) and self.end <= process.position:
            self.source = process.offset

    def _stage(self) -> Changes:
        if self._staged is None:
            self._staged = Changes()
            self._store.stage(self)
        return self._staged

    # The rest is for the store, in the order in which it calls it.

    def take_up(self, tail: Tail) -> Writes:
        """Begin with lines that an earlier hub committed. Returns the transaction to run."""
        self._tail = tail
        if tail.pieces:
            last = tail.pieces[-1]
            self.end = self.committed = last.end
            self.size, self.source = last.before + last.size, last.source
            self._take_later_source()
        return Writes(self, tail.hand_over(tail.size), self._saved())

    def seal(self) -> Entry | None:
        """End the staging. Returns what to write to the append log, if anything."""
        changes, self._staged = self._staged, None
        assert changes is not None
        if self.removed:
            changes = Changes(callbacks=changes.callbacks, end=self.committed)
        else:
            changes.end = self.end
        self._in_flight.append(changes)
        if changes.has_record or (changes.needs_transaction and self._is_record_ahead):
            changes.saved = self._saved()
            self._is_record_ahead = not changes.needs_transaction
            if changes.needs_transaction:
                self._needs = changes.saved.revision
        if changes.needs_transaction:
            size = self._tail.size + sum(piece.size for piece in changes.pieces)
            if size <= BATCH_BYTES or not (changes.can_be_logged and changes.pieces):
                return None
        elif self.removed:
            return None
        saved = None if changes.needs_transaction else changes.saved
        position, at = self.end, 0
        if changes.pieces:
            position, at = changes.pieces[0].position, changes.pieces[-1].at
        return Entry(
            self.key,
            position,
            at,
            changes.pieces[-1].source if changes.pieces else 0,
            self._needs,
            saved.revision if saved else 0,
            [batch.data for batch in changes.batches],
            saved.record[1] if saved else b"",
        )

    def logged(self, descriptor: int, offset: int) -> Writes | None:
        """The sealed lines are in the log at this place. Returns the transaction to run, if any."""
        changes = self._in_flight[-1]
        for piece in changes.pieces:
            if piece.size >= LARGE_PIECE_BYTES:
                piece.data = Extent(descriptor, offset, piece.size)
            offset += piece.size
            self._tail.add(piece)
        return Writes(self, [], changes.saved, changes) if changes.needs_transaction else None

    def not_logged(self) -> Writes:
        """The sealed changes need no log, or it refused them. Returns the transaction to run."""
        changes = self._in_flight[-1]
        changes.needs_transaction = True
        for piece in changes.pieces:
            self._tail.add(piece)
        if changes.saved:
            self._needs = changes.saved.revision
        takes_tail = changes.pieces or self._tail.size <= BATCH_BYTES
        pieces = self._tail.hand_over(self._tail.size if takes_tail and not self.removed else 0)
        return Writes(self, pieces, changes.saved, changes)

    @property
    def backlog(self) -> int:
        """The bytes of lines that no transaction has been given yet."""
        return 0 if self.removed else self._tail.size

    @property
    def is_drained(self) -> bool:
        """The database has all that is sealed."""
        return self.removed or not (self._tail.pieces or self._is_record_ahead or self._in_flight)

    def drain_step(self, size: int) -> Writes:
        """The next `size` bytes of the tail, and the record if it is ahead. Nothing is staged."""
        if self.removed:
            return Writes(self, [], None)
        saved = self._saved() if self._is_record_ahead else None
        self._is_record_ahead = False
        return Writes(self, self._tail.hand_over(size), saved)

    def written(self, writes: Writes) -> None:
        """A transaction has committed."""
        self._tail.drop(len(writes.pieces))
        if writes.changes:
            writes.changes.needs_transaction = False

    def publish(self) -> list[Callable[[], object]] | None:
        """Let readers see what waits for no transaction. Returns whom to tell, if that is news."""
        if not self._in_flight or self._in_flight[0].needs_transaction:
            return None
        callbacks = []
        while self._in_flight and not self._in_flight[0].needs_transaction:
            changes = self._in_flight.popleft()
            self.committed = max(self.committed, changes.end)
            if self.listeners:
                for batch in changes.batches:
                    self._store.recent.add(self.key, batch)
            callbacks += changes.callbacks
        return [*callbacks, *self.listeners]

    def _saved(self) -> catalogue.Saved:
        if process := self.record.run.process:
            process.offset, process.position = self.source, self.end
        return catalogue.Saved.of(self.key, self._store.next_revision(), self.record)


def write_all(db: apsw.Connection, all_writes: list[Writes], next_id: Callable[[], int]) -> None:
    catalogue.write(db, [writes.saved for writes in all_writes if writes.saved])
    insert_pieces(db, [(writes.journal.key, writes.pieces) for writes in all_writes], next_id)
    for writes in all_writes:
        for job in writes.changes.jobs if writes.changes else ():
            job(db)
