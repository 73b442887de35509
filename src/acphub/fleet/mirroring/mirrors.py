"""Peers' sessions in the local store. Each is an ordinary record and journal, written only here."""

import asyncio
import contextlib
import logging
from collections.abc import Iterable
from functools import partial

import msgspec

from acphub.fleet.bus.subjects import slot_of
from acphub.fleet.bus.wire import History, Question, Queued, Row
from acphub.fleet.mirroring.incoming import Checked
from acphub.fleet.peers import Peers
from acphub.hub.api import Hub
from acphub.protocol.events import Noted, event_line, now
from acphub.protocol.jsonrpc import Json
from acphub.protocol.rows import Outcome, Status
from acphub.store import fleet as tables
from acphub.store.batches import Batch
from acphub.store.journal import Journal
from acphub.store.records import Ask, Record

logger = logging.getLogger(__name__)

# Each group holds up the event loop for some milliseconds.
_SESSIONS_A_COMMIT = 64
_MOMENT_SECONDS = 1


class _State(msgspec.Struct, omit_defaults=True):
    """What the owner last said. The record follows once the journal has reached `length`."""

    epoch: str
    mark: int
    status: Status
    length: int = 0
    questions: list[Question] = []
    #: Set if expired history was passed over: how far positions here are behind the owner's.
    skipped: int | None = None
    outcome: Outcome | None = None
    turn: str | None = None
    queue: list[Queued] = []
    unread: str | None = None
    archived: bool = False
    #: The open questions and held prompts that the person here has been told of.
    told: list[str] = []


class Mirror(msgspec.Struct):
    journal: Journal
    peer: str
    state: _State

    @property
    def shared_id(self) -> str:
        return self.journal.record.id.removesuffix(f"@{self.peer}")

    @property
    def position(self) -> int:
        """The owner's position that comes next."""
        return self.journal.end + (self.state.skipped or 0)

    @property
    def is_behind(self) -> bool:
        return self.position < self.state.length


class Mirrors:
    """Each method that writes returns once its changes are committed."""

    def __init__(self, hub: Hub, peers: Peers) -> None:
        self._hub = hub
        self._store = hub.store
        self._peers = peers
        self._writing = asyncio.Lock()
        self._checksums: dict[str, int] = {}
        self._changed = asyncio.Event()
        self._made_at = now()

    async def changed(self) -> None:
        """Wait for the next change, or a moment."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_MOMENT_SECONDS):
                await self._changed.wait()

    def wake(self) -> None:
        self._changed.set()
        self._changed.clear()

    def find(self, peer: str, shared_id: str) -> Mirror | None:
        journal = self._store.open(f"{shared_id}@{peer}")
        state = journal and tables.mirror_state(self._store.db, journal.key)
        if not (journal and state):
            return None
        return Mirror(journal, peer, msgspec.json.decode(state, type=_State))

    def slots(self, peer: str) -> set[str]:
        return tables.slots_of(self._store.db, peer)

    def counts(self) -> dict[str, int]:
        return tables.mirror_counts(self._store.db)

    def checksum(self, peer: str) -> int:
        if peer not in self._checksums:
            self._checksums[peer] = tables.checksum_of(self._store.db, peer)
        return self._checksums[peer]

    def incomplete(self) -> list[tuple[str, str]]:
        """The peer and the shared id of each mirror that lacks history."""
        return list(map(_place, tables.mirrors_behind(self._store.db)))

    async def take_rows(self, rows: Iterable[tuple[str, str, Row | None]]) -> None:
        """Apply a row, or its withdrawal, for each peer and slot."""
        latest = [*{(peer, slot): row for peer, slot, row in rows}.items()]
        for start in range(0, len(latest), _SESSIONS_A_COMMIT):
            await self._take_rows(dict(latest[start : start + _SESSIONS_A_COMMIT]))

    async def _take_rows(self, latest: dict[tuple[str, str], Row | None]) -> None:
        async with self._writing:
            known = {place: self._in_slot(*place) for place in latest}
            outdated = {
                place: mirror
                for place, mirror in known.items()
                if mirror and _is_outdated(mirror, latest[place])
            }
            await asyncio.gather(*map(self._remove, outdated.values()))
            for place, row in latest.items():
                if row is not None:
                    self._take_row(place[0], row, None if place in outdated else known[place])
            await self._committed()
            for peer, _ in latest:
                self._checksums.pop(peer, None)

    async def take_history(self, peer: str, history: History, checked: Checked) -> None:
        """Add the lines that come next. Those that the journal has are passed over."""
        async with self._writing:
            mirror = self.find(peer, history.id)
            if mirror is None or mirror.state.epoch != history.epoch:
                return
            journal, state, position = mirror.journal, mirror.state, history.position
            if journal.record.share == "list":
                return
            if position > mirror.position and not self._peers.is_online(peer):
                self._skip_to(mirror, position)
            was_behind, updated_at = mirror.is_behind, journal.record.updated_at
            known = mirror.position - position
            if known == 0 and checked.packed:
                batch = Batch(journal.end, len(checked.lines), checked.data, checked.plain)
                journal.append_packed(checked.packed, at=history.at)
                if journal.listeners:  # Spares live readers the decompression.
                    journal.after_commit(partial(self._store.recent.add, journal.key, batch))
            elif known >= 0:
                journal.append(checked.lines[known:], plain=checked.plain, at=history.at)
            else:  # There is a gap, which the owner will fill.
                state.length = max(state.length, position + len(checked.lines))
            journal.record.updated_at = updated_at
            if checked.commands is not None and 0 <= known < len(checked.lines):
                journal.record.run.available_commands = checked.commands
                journal.save()
            if was_behind != mirror.is_behind:
                self._show(mirror)
            await journal.commit()
        self.wake()

    async def start_again(self, peer: str, shared_id: str) -> None:
        """Empty a mirror that passed over some history, so that it can be filled whole."""
        async with self._writing:
            mirror = self.find(peer, shared_id)
            if mirror and mirror.state.skipped is not None:
                await self._remove(mirror)
                mirror.state.skipped = None
                self._show(Mirror(self._store.create(mirror.journal.record), peer, mirror.state))
                await self._committed()

    async def refresh(self, peer: str) -> None:
        """Mark a peer's rows as online or offline."""
        await self._show_all(tables.mirrors_of(self._store.db, peer))

    async def restore_questions(self) -> None:
        await self._show_all(tables.mirrors_asking(self._store.db))

    async def drop(self, peer: str, slots: Iterable[str]) -> None:
        await self.take_rows((peer, slot, None) for slot in slots)

    def _take_row(self, peer: str, row: Row, mirror: Mirror | None) -> None:
        state = _State(row.epoch, row.digest, row.status, row.length, row.questions)
        state.outcome, state.turn, state.queue = row.outcome, row.turn, row.queue
        state.unread, state.archived = row.unread, row.archived
        if mirror:
            journal, state.skipped = mirror.journal, mirror.state.skipped
            state.told = mirror.state.told
        elif self._store.open(session_id := f"{row.id}@{peer}"):
            logger.warning("A session of %s is left out: a local one has its id.", peer)
            return
        else:
            record = Record(id=session_id, cwd=row.cwd, peer=peer, created_at=row.created_at)
            record.status, record.outcome = row.status, row.outcome
            journal = self._store.create(record)
        record, run = journal.record, journal.record.run
        record.cwd, record.agent, record.title = row.cwd, row.agent, row.title
        record.name = row.name and f"{row.name}@{peer}"
        record.parent = row.parent and f"{row.parent}@{peer}"
        record.forked_from = row.forked_from and f"{row.forked_from}@{peer}"
        record.project, record.branch = row.project, row.branch
        record.changes, record.limit = row.changes, row.limit
        # This hub may archive a mirror too, so only a change at the owner counts.
        if row.archived != bool(mirror and mirror.state.archived):
            record.archived = row.archived
        record.lineage = [f"{row.started_by}@{peer}"] if row.started_by else []
        record.share, record.updated_at, record.tokens = row.share, row.updated_at, row.tokens
        record.tool_calls, record.recent_tool_calls = row.tool_calls, row.recent_tool_calls
        record.cost, record.unpriced = row.cost, row.unpriced
        run.modes, run.models = row.modes, row.models
        run.config_options = row.config_options
        self._show(Mirror(journal, peer, state))

    def _show(self, mirror: Mirror) -> None:
        """Save a mirror. Neither a question nor a turn's end overtakes the updates before it."""
        journal, state, record = mirror.journal, mirror.state, mirror.journal.record
        record.offline = not self._peers.is_online(mirror.peer)
        can_answer = record.share == "control" and not (record.offline or mirror.is_behind)
        news = self._take_news(mirror) if can_answer else []
        if record.offline or not mirror.is_behind:
            record.status, record.outcome = state.status, state.outcome
            record.unread = state.unread
            self._ask(record.id, [] if record.offline else state.questions)
        elif state.status == "running":
            record.status = state.status
            self._ask(record.id, [])
        record.archived &= record.offline or not record.is_busy
        journal.save()
        saved = tables.SavedMirror(
            *(journal.key, mirror.peer, slot_of(mirror.shared_id), state.mark),
            *(mirror.is_behind or state.skipped is not None, bool(state.questions)),
            msgspec.json.encode(state),
        )
        journal.also(lambda db: tables.save_mirror(db, saved))
        for event, details in news:
            journal.after_commit(partial(self._hub.session_of(journal).notify, event, details))

    def _take_news(self, mirror: Mirror) -> list[tuple[str, Json]]:
        """For the notify hooks: what the owner's last row has that nobody here was told of."""
        state, record = mirror.state, mirror.journal.record
        news: list[tuple[str, Json]] = []
        # Joining a fleet, or coming back to it, brings many ends that are old.
        if state.unread not in (None, record.unread) and record.updated_at >= self._made_at:
            news.append(("turn_ended", {"turn": state.unread, "outcome": state.outcome}))
        for it in state.questions:
            if it.ask not in state.told:
                news.append(
                    ("needs_person", {"ask": it.ask, "method": it.method, "params": it.params})
                )
        held = [it.turn for it in state.queue if it.held]
        if untold := [turn for turn in held if turn not in state.told]:
            news.append(("needs_person", {"held": untold}))
        state.told = [it.ask for it in state.questions] + held
        return news

    def _ask(self, session_id: str, questions: list[Question]) -> None:
        if questions or self._hub.has_asks:
            asks = {
                q.ask: Ask(None, q.method, q.params | {"sessionId": session_id}, q.at)
                for q in questions
            }
            self._hub.session(session_id).mirror_asks(asks)

    def _skip_to(self, mirror: Mirror, position: int) -> None:
        text = (
            f"{position - mirror.position:,} entries here are past the fleet's retention. "
            f"They return when {mirror.peer} is online."
        )
        mirror.journal.append([event_line(mirror.journal.record.id, Noted(text, "warning"))], at=1)
        mirror.state.skipped = position - mirror.journal.end
        self._show(mirror)

    async def _show_all(self, sessions: list[str]) -> None:
        for start in range(0, len(sessions), _SESSIONS_A_COMMIT):
            async with self._writing:
                for session_id in sessions[start : start + _SESSIONS_A_COMMIT]:
                    if mirror := self.find(*_place(session_id)):
                        self._show(mirror)
                await self._committed()

    async def _remove(self, mirror: Mirror) -> None:
        await self._hub.delete(self._hub.session(mirror.journal.record.id))

    async def _committed(self) -> None:
        await self._store.write(lambda db: None)

    def _in_slot(self, peer: str, slot: str) -> Mirror | None:
        found = tables.mirror_in_slot(self._store.db, peer, slot)
        return self.find(*_place(found)) if found else None


def _place(session_id: str) -> tuple[str, str]:
    """A mirror's peer and shared id."""
    shared_id, _, peer = session_id.rpartition("@")
    return peer, shared_id


def _is_outdated(mirror: Mirror, row: Row | None) -> bool:
    if row is None or row.epoch != mirror.state.epoch:
        return True
    return row.share == "list" and mirror.journal.end > 0
