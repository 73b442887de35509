"""Making NATS hold what this hub shares, and nothing else.

The publisher stores nothing of its own. On each link it reads back the rows under its name, and
then visits every session. A visit takes a snapshot of the row, publishes the history up to that
moment, and then the row if it differs; so a row never tells of more than mirrors can read.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import msgspec

from acphub.fleet.bus import streams, subjects, wire
from acphub.fleet.bus.link import NatsLink
from acphub.fleet.bus.wire import History, Question, Row
from acphub.fleet.masking.secrets import Secrets
from acphub.fleet.membership import Sharing
from acphub.fleet.owning.levels import level_of_session
from acphub.fleet.owning.outgoing import Outgoing, Portion
from acphub.fleet.owning.rota import Rota
from acphub.fleet.owning.shared_rows import pack_row, read_row, row_of, shared_id
from acphub.protocol.limits import KIB
from acphub.protocol.rows import Status
from acphub.store.fleet import own_sessions
from acphub.store.journal import Journal
from acphub.store.store import Store

_VISITORS = 16
_PORTIONS_AT_ONCE = 2
_PORTIONS_A_VISIT = 16
#: A row whose status and questions are the same goes out at most this often.
_ROW_SECONDS = 0.5
#: After a few small portions in a row, chunks gather, so that a fast talker costs few messages.
_GATHER_AFTER = 4
_GATHER_SECONDS = 0.05
_GATHER_BYTES = 4 * KIB
#: How long the start of what may be a secret waits for its end.
_HOLD_SECONDS = 2
#: Rows are published again this many times within the retention, so that they never expire.
_RENEWALS = 7


class _Stored(NamedTuple):
    """The row that NATS has."""

    sequence: int
    at: float
    digest: int = 0
    mark: int = 0
    epoch: str = ""
    may_have_history: bool = True
    status: Status = "idle"
    questions: list[Question] = []  # noqa: RUF012
    turn: str | None = None

    @classmethod
    def of(cls, row: Row, data: bytes, sequence: int, age: float) -> "_Stored":
        about = (row.mark, row.epoch, row.share != "list", row.status, row.questions, row.turn)
        return cls(sequence, time.time() - age, wire.digest(data), *about)


class Published(NamedTuple):
    """Where a session stands in the two streams."""

    sequence: int
    length: int


class _Snapshot(NamedTuple):
    row: Row
    end: int
    waiters: list[asyncio.Future[Published]]


class _Session(msgspec.Struct):
    slot: str
    #: None for a row on NATS that no session here accounts for.
    local_id: str | None = None
    shared_id: str = ""
    epoch: str = ""
    stored: _Stored | None = None
    #: The sequence number at which something else last overwrote the row.
    damaged_at: int = 0
    #: How much of the history NATS has acknowledged.
    length: int = 0
    changed: bool = True
    snapshot: _Snapshot | None = None
    outgoing: Outgoing | None = None
    held_since: float | None = None
    small_portions: int = 0
    waiters: list[asyncio.Future[Published]] = []


class Publisher:
    def __init__(
        self,
        link: NatsLink,
        name: str,
        store: Store,
        secrets: Secrets,
        sharing: Callable[[], Sharing],
        worktrees: Path,
    ) -> None:
        self._link = link
        self._name = name
        self._store = store
        self._secrets = secrets
        self._sharing = sharing
        self._worktrees = worktrees
        self._sessions: dict[str, _Session] = {}
        self._rota = Rota()
        self._portions = asyncio.Semaphore(_PORTIONS_AT_ONCE)
        self._renew_after = 0.0
        self._checksum = 0
        self._unvisited: set[str] = set()
        self._has_read_back = asyncio.Event()
        #: Set while every row has had a visit since the start, or since the sharing changed.
        self.is_in_step = asyncio.Event()

    @property
    def checksum(self) -> int | None:
        return self._checksum if self.is_in_step.is_set() else None

    @property
    def is_idle(self) -> bool:
        return self.is_in_step.is_set() and self._rota.is_idle

    @property
    def row_count(self) -> int:
        return sum(session.stored is not None for session in self._sessions.values())

    async def run(self, retention_seconds: float) -> None:
        self._renew_after = retention_seconds / _RENEWALS
        await self._read_back()
        self._store.listeners.add(self._note_change)
        try:
            async with asyncio.TaskGroup() as tasks:
                for _ in range(_VISITORS):
                    tasks.create_task(self._work())
                while True:
                    self.visit_all()
                    await asyncio.sleep(self._renew_after / 4)
        finally:
            self._store.listeners.discard(self._note_change)

    def visit_all(self) -> None:
        if not self._has_read_back.is_set():
            return
        # Oldest first, so that the newest history is the last to leave a full stream.
        local = [self._session(local_id).slot for local_id in own_sessions(self._store.db)]
        self._unvisited = set(self._sessions)
        for slot in [*self._unvisited.difference(local), *local]:
            self._sessions[slot].changed = True
            self._rota.add(slot, urgent=False)
        self.is_in_step.clear()
        self._note_visit("")

    def note_damage(self, slot: str, sequence: int) -> None:
        if session := self._sessions.get(slot):
            session.damaged_at, session.changed = sequence, True
            self._rota.add(slot)

    async def local_id(self, session_id: str) -> str | None:
        """The session that others know by this id."""
        await self._has_read_back.wait()
        session = self._sessions.get(subjects.slot_of(session_id))
        return session.local_id if session else None

    def epoch(self, journal: Journal) -> str:
        return _epoch(self._session(journal.record.id), journal)

    async def publish(self, local_id: str) -> Published:
        """Wait until NATS has a session as it is now."""
        await self._has_read_back.wait()
        session, done = self._session(local_id), asyncio.Future[Published]()
        session.waiters.append(done)
        session.changed = True
        self._rota.add(session.slot)
        return await done

    async def _read_back(self) -> None:
        own = subjects.row(self._name, "*")
        async for entries in streams.read_all(self._link, subjects.ROWS_STREAM, own):
            for entry in filter(lambda entry: not entry.is_deletion, entries):
                session = _Session(entry.subject.rpartition(".")[2])
                session.stored = _Stored(entry.sequence, 0)
                with contextlib.suppress(wire.Unreadable):
                    row = read_row(entry.data, session.slot)
                    session.stored = _Stored.of(row, entry.data, entry.sequence, entry.age)
                    session.length, session.epoch = row.length, row.epoch
                self._sessions[session.slot] = session
        for session in self._sessions.values():
            self._checksum ^= session.stored.digest if session.stored else 0
        self._has_read_back.set()

    def _session(self, local_id: str) -> _Session:
        session_id = shared_id(local_id, self._secrets)
        slot = subjects.slot_of(session_id)
        session = self._sessions.get(slot) or self._sessions.setdefault(slot, _Session(slot))
        session.local_id, session.shared_id = local_id, session_id
        return session

    def _note_change(self, journal: Journal) -> None:
        if journal.record.peer is None:
            session = self._session(journal.record.id)
            session.changed = True
            self._rota.add(session.slot)

    def _note_visit(self, slot: str) -> None:
        self._unvisited.discard(slot)
        if not self._unvisited:
            self.is_in_step.set()

    async def _work(self) -> None:
        while True:
            slot = await self._rota.take()
            sharing, session = self._sharing(), self._sessions.get(slot)
            pause = await self._visit(session, sharing) if session else 0
            if sharing is self._sharing():
                self._note_visit(slot)
            self._rota.release(slot, pause)

    async def _visit(self, session: _Session, sharing: Sharing) -> float:
        """Take one step. Returns how long to leave the session alone."""
        journal = None if session.local_id is None else self._store.open(session.local_id)
        level = level_of_session(sharing, self._worktrees, journal.record) if journal else "none"
        if journal is None or level == "none" or journal.record.peer:
            session.changed = False
            await self._withdraw(session)
            return 0
        epoch, stored, snapshot = _epoch(session, journal), session.stored, session.snapshot
        if stored and stored.may_have_history and (stored.epoch != epoch or level == "list"):
            await self._withdraw_history(session)
        if snapshot is None or (snapshot.row.epoch, snapshot.row.share) != (epoch, level):
            row = row_of(journal, session.shared_id, epoch, level, self._secrets)
            waiters = session.waiters + (snapshot.waiters if snapshot else [])
            snapshot = _Snapshot(row, 0 if level == "list" else journal.end, waiters)
            session.snapshot, session.waiters, session.changed = snapshot, [], False
            await journal.commit()
        pause = 0.0
        if session.length < snapshot.end:
            is_live = bool(snapshot.waiters) or snapshot.row.status in ("running", "waiting")
            # At a first visit, the rows of other sessions go before this one's old history.
            if not await self._announce(session, snapshot.row) or is_live:
                pause = await self._send_history(session, journal, snapshot.row, sharing)
            if session.length < snapshot.end:
                self._rota.add(session.slot, urgent=is_live)
                return pause
        await self._conclude(session, snapshot)
        return pause

    async def _announce(self, session: _Session, row: Row) -> bool:
        """Store the row ahead of its history, if that tells no lie. Returns whether it is new."""
        stored = session.stored
        if stored is None or stored.mark != row.mark:
            await self._put(session, row)
            return True
        if row.status == "running" != stored.status:
            await self._put(session, row)
        elif time.time() - stored.at > 4 * _ROW_SECONDS:  # A new link goes on from its length.
            same = {"status": stored.status, "questions": stored.questions}
            await self._put(session, msgspec.structs.replace(row, **same))
        return False

    async def _conclude(self, session: _Session, snapshot: _Snapshot) -> None:
        row, stored = snapshot.row, session.stored
        session.snapshot = None
        is_news = not stored or (stored.mark, stored.status, stored.questions, stored.turn) != (
            *(row.mark, row.status, row.questions, row.turn),
        )
        wait = stored.at + _ROW_SECONDS - time.time() if stored else 0
        if is_news or snapshot.waiters or not 0 < wait <= _ROW_SECONDS:
            await self._put(session, row)
        else:
            self._rota.add_later(session.slot, wait)
        _tell(snapshot.waiters, session)
        if session.changed:
            self._rota.add(session.slot)
        elif row.status not in ("running", "waiting"):
            session.outgoing, session.small_portions = None, 0

    async def _send_history(
        self, session: _Session, journal: Journal, row: Row, sharing: Sharing
    ) -> float:
        outgoing = session.outgoing = session.outgoing or Outgoing(
            self._store, journal, self._secrets, f"{row.id}@{self._name}", session.length
        )
        held = time.monotonic() - session.held_since if session.held_since else 0
        may_go_on = journal.record.status in ("running", "waiting") and held < _HOLD_SECONDS
        sending, size = None, 0
        # One portion is made while NATS takes the one before.
        async with self._portions, asyncio.TaskGroup() as tasks:
            for _ in range(_PORTIONS_A_VISIT):
                if sharing is not self._sharing() or journal.removed:
                    break
                portion = await outgoing.take(journal.committed, hold=may_go_on)
                if sending:
                    await sending
                if portion is None:
                    session.held_since = session.held_since or time.monotonic()
                    return _GATHER_SECONDS
                session.held_since, size = None, sum(map(len, portion.frames))
                sending = tasks.create_task(self._send(session, row, portion))
                if size < _GATHER_BYTES or portion.end >= journal.committed or held:
                    break
        session.small_portions = session.small_portions + 1 if size < _GATHER_BYTES else 0
        return _GATHER_SECONDS if session.small_portions > _GATHER_AFTER else 0

    async def _send(self, session: _Session, row: Row, portion: Portion) -> None:
        history = History(row.id, row.epoch, portion.position, portion.at)
        data = wire.pack(history, self._secrets, portion.frames)
        await self._link.store_in_parts(subjects.history(self._name, session.slot), data)
        session.length = portion.end

    async def _put(self, session: _Session, row: Row) -> None:
        row.length = session.length
        data, stored = pack_row(row, self._secrets, self._link.max_payload), session.stored
        digest = wire.digest(data)
        is_there = stored and stored.digest == digest and stored.sequence > session.damaged_at
        if stored and is_there and time.time() - stored.at < self._renew_after:
            return
        # Counted as it is sent, because a beat that follows is stored after it.
        self._checksum ^= digest ^ (stored.digest if stored else 0)
        sequence = await self._link.store(subjects.row(self._name, session.slot), data)
        session.stored = _Stored.of(row, data, sequence, 0)

    async def _withdraw(self, session: _Session) -> None:
        # The row goes last: while it stands, the next link knows that there is more to withdraw.
        if stored := session.stored:
            if stored.may_have_history:
                await self._withdraw_history(session)
            row = subjects.row(self._name, session.slot)
            self._checksum ^= stored.digest
            await self._link.store(row, b"", streams.DELETION)
        _tell(session.waiters + (session.snapshot.waiters if session.snapshot else []), None)
        session.stored, session.snapshot, session.waiters = None, None, []
        if not session.changed:
            del self._sessions[session.slot]

    async def _withdraw_history(self, session: _Session) -> None:
        # A rollup needs no more than the right to publish; a purge could name anyone's subject.
        history = subjects.history(self._name, session.slot)
        await self._link.store(history, b"", {"Nats-Rollup": "sub"})
        session.length, session.outgoing, session.held_since = 0, None, None


def _epoch(session: _Session, journal: Journal) -> str:
    birth = f"{journal.key}-{journal.record.created_at}"
    if session.epoch.partition(" ")[0] != birth:
        session.epoch = birth
    elif session.length > journal.end and session.stored and session.stored.epoch == session.epoch:
        # A power cut or a restored backup took the journal's end, which mirrors still have.
        session.epoch = f"{birth} {wire.new_id()}"
    return session.epoch


def _tell(waiters: list[asyncio.Future[Published]], session: _Session | None) -> None:
    stored = session and session.stored
    place = Published(stored.sequence, session.length) if session and stored else Published(0, 0)
    for waiter in waiters:
        if not waiter.done():
            waiter.set_result(place)
