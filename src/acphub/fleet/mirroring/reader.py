"""Reading the fleet's streams into the mirrors, and mending what the streams no longer hold."""

import asyncio
import contextlib
import logging
import math
import time
from collections import Counter
from collections.abc import Callable

from nats.js.errors import NotFoundError

from acphub.fleet.bus import streams, subjects, wire
from acphub.fleet.bus.link import NatsLink
from acphub.fleet.bus.streams import Entry, Stream
from acphub.fleet.bus.wire import READ_HISTORY, Beat, Call, History, Row
from acphub.fleet.caller import Caller
from acphub.fleet.membership import allows
from acphub.fleet.mirroring import incoming
from acphub.fleet.mirroring.mirrors import Mirrors
from acphub.fleet.owning.shared_rows import read_row
from acphub.fleet.peers import Peers
from acphub.protocol.jsonrpc import RpcError
from acphub.store.batches import BATCH_BYTES
from acphub.store.store import Store

logger = logging.getLogger(__name__)

_SAVE_SECONDS = 30
_MEND_SECONDS = 1


class Cursor:
    """A place in a stream. What it has passed is stored, and to read that again is harmless."""

    def __init__(self, store: Store, stream: Stream) -> None:
        self._store = store
        self.stream = stream
        created, _, sequence = str(store.memo(self._key(stream.name)) or "").rpartition(" ")
        is_valid = created == stream.created and int(sequence) <= stream.last_sequence
        self.sequence = int(sequence) if is_valid else 0
        self._saved, self._saved_at = self.sequence, time.monotonic()

    @property
    def unsaved_seconds(self) -> float:
        return time.monotonic() - self._saved_at

    def save(self) -> None:
        saved, self._saved, self._saved_at = self._saved, self.sequence, time.monotonic()
        if saved != self.sequence:
            self._store.set_memo(
                self._key(self.stream.name), f"{self.stream.created} {self.sequence}"
            )

    @staticmethod
    def _key(stream: str) -> str:
        return f"fleet cursor {stream}"


class FleetReader:
    def __init__(
        self,
        link: NatsLink,
        name: str,
        mirrors: Mirrors,
        peers: Peers,
        caller: Caller,
        rows: Cursor,
        history: Cursor,
        on_damage: Callable[[str, int], object],
    ) -> None:
        """`on_damage` gets the slot and sequence number of an own row that is unreadable."""
        self._on_damage = on_damage
        self._link = link
        self._name = name
        self._mirrors = mirrors
        self._peers = peers
        self._caller = caller
        self.rows = rows
        self._history = history
        #: All that was stored before this moment of the monotonic clock has been read.
        self.read_until = -math.inf
        #: Set once all rows that there were at the start are read.
        self.has_rows = asyncio.Event()
        self._history_is_shared = asyncio.Event()
        self._history_was_idle = False
        self._mismatches: Counter[str] = Counter()
        self._read_again_for: dict[str, int] = {}

    async def run(self) -> None:
        claims = subjects.KEY_PREFIX + subjects.claim_key("*")
        async for entries in streams.read_all(self._link, subjects.ROWS_STREAM, claims):
            await self._take_entries(entries)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._follow_rows())
            tasks.create_task(self._follow_history())
            tasks.create_task(self._mend())

    async def _follow_rows(self) -> None:
        groups = streams.follow(self._link, subjects.ROWS_STREAM, self.rows.sequence)
        async with contextlib.aclosing(groups):
            async for entries, is_last in groups:
                received_at = time.monotonic()
                had_rows = await self._take_entries(entries)
                if is_last or entries:
                    self.read_until = received_at - (entries[-1].age if entries else 0)
                if entries:
                    self.rows.sequence = entries[-1].sequence
                    self._mirrors.wake()
                if had_rows or self.rows.unsaved_seconds > _SAVE_SECONDS:
                    await self._peers.save()
                    self.rows.save()
                # NATS 2.9 may go on counting overwritten messages as pending.
                if is_last or self.rows.sequence >= self.rows.stream.last_sequence:
                    self.has_rows.set()

    async def _take_entries(self, entries: list[Entry]) -> bool:
        """Returns whether any row changed."""
        rows: list[tuple[str, str, Row | None]] = []
        claims: dict[str, Entry] = {}
        overtaken: set[str] = set()
        for entry in entries:
            stored = subjects.parse_stored(entry.subject)
            if stored is None or stored.kind == "history":
                continue
            if stored.kind == "hub":
                claims[stored.hub] = entry
                overtaken.discard(stored.hub)
                continue
            overtaken.add(stored.hub)
            try:
                row = None if entry.is_deletion else read_row(entry.data, stored.slot)
            except wire.Unreadable as error:
                _warn(stored.hub, error)
                if stored.hub == self._name:
                    self._on_damage(stored.slot, entry.sequence)
            else:
                if stored.hub != self._name:
                    rows.append((stored.hub, stored.slot, row))
        await self._mirrors.take_rows(rows)
        claims.pop(self._name, None)
        for peer, entry in claims.items():
            await self._take_claim(peer, entry, is_current=peer not in overtaken)
        return bool(rows)

    async def _take_claim(self, peer: str, entry: Entry, *, is_current: bool) -> None:
        if entry.is_deletion:
            await self._mirrors.drop(peer, self._mirrors.slots(peer))
            self._peers.forget(peer)
            await self._peers.save()
            return
        try:
            beat, _ = wire.unpack(entry.data, Beat)
        except wire.Unreadable as error:
            _warn(peer, error)
            return
        if self._peers.hear(peer, beat, max(entry.age, 0)):
            await self._mirrors.refresh(peer)
            await self._peers.save()
        if allows(beat.share, "read"):
            self._history_is_shared.set()
        if beat.checksum is not None and is_current and self.has_rows.is_set():
            await self._compare(peer, beat.checksum)

    async def _compare(self, peer: str, checksum: int) -> None:
        """Find rows and withdrawals that this hub never got, as when they expired unread."""
        if checksum in (self._mirrors.checksum(peer), self._read_again_for.get(peer)):
            del self._mismatches[peer]
            return
        # A single mismatch may be a row that crossed the beat.
        self._mismatches[peer] += 1
        if self._mismatches[peer] > 1:
            self._read_again_for[peer] = checksum
            unseen = self._mirrors.slots(peer)
            rows = subjects.row(peer, "*")
            async for entries in streams.read_all(self._link, subjects.ROWS_STREAM, rows):
                await self._take_entries(entries)
                unseen -= {entry.subject.rpartition(".")[2] for entry in entries}
            await self._mirrors.drop(peer, unseen)

    async def _follow_history(self) -> None:
        await self.has_rows.wait()
        # A reader also gets its own history back, so it starts only once there is another's.
        await self._history_is_shared.wait()
        assembler = wire.Assembler()
        groups = streams.follow(self._link, subjects.HISTORY_STREAM, self._history.sequence)
        async with contextlib.aclosing(groups):
            async for entries, is_last in groups:
                for entry in entries:
                    stored = subjects.parse_stored(entry.subject)
                    if stored is None or stored.kind != "history" or stored.hub == self._name:
                        continue
                    if data := assembler.add(entry.subject, entry.data, entry.headers):
                        try:
                            await self._take_history(stored.hub, *wire.unpack(data, History))
                        except wire.Unreadable as error:
                            _warn(stored.hub, error)
                if entries and not assembler.is_midway:
                    self._history.sequence = entries[-1].sequence
                if not entries or self._history.unsaved_seconds > 1:
                    self._history.save()
                self._history_was_idle |= is_last or any(entry.age < 1 for entry in entries)

    async def _take_history(self, peer: str, history: History, frames: list[bytes]) -> None:
        mirror = self._mirrors.find(peer, history.id)
        if (
            not mirror
            or mirror.state.epoch != history.epoch
            or mirror.journal.record.share == "list"
        ):
            await self._fetch_row(peer, subjects.slot_of(history.id))
        position, session_id = history.position, f"{history.id}@{peer}"
        for frame in frames:
            if wire.size_of(frame) <= BATCH_BYTES:  # A thread would cost more than it saves.
                checked = incoming.check(frame, session_id, peer)
            else:
                checked = await asyncio.to_thread(incoming.check, frame, session_id, peer)
            part = History(history.id, history.epoch, position, history.at)
            await self._mirrors.take_history(peer, part, checked)
            position += len(checked.lines)

    async def _fetch_row(self, peer: str, slot: str) -> None:
        """A row is stored before its history, but the two streams are read side by side."""
        with contextlib.suppress(NotFoundError):
            request = self._link.js.get_last_msg(subjects.ROWS_STREAM, subjects.row(peer, slot))
            message = await self._link.wait(request)
            if message.data:
                await self._mirrors.take_rows([(peer, slot, read_row(message.data, slot))])

    async def _mend(self) -> None:
        """Ask owners for the history that the stream did not bring."""
        before: dict[tuple[str, str], int] = {}
        while True:
            await asyncio.sleep(_MEND_SECONDS)
            if not self._history_was_idle:
                continue
            self._history_was_idle = False
            positions = {
                place: mirror.position
                for place in self._mirrors.incomplete()
                if self._peers.is_online(place[0]) and (mirror := self._mirrors.find(*place))
            }
            silent = set()
            for (peer, shared_id), _ in positions.items() & before.items():
                try:
                    if peer not in silent:
                        await self._fetch_history(peer, shared_id)
                except (RpcError, wire.Unreadable) as error:
                    logger.warning("Cannot get missing history from %s: %s", peer, error)
                    if getattr(error, "reason", None) == "peer_offline":
                        silent.add(peer)
            before = positions

    async def _fetch_history(self, peer: str, shared_id: str) -> None:
        while mirror := self._mirrors.find(peer, shared_id):
            has_gap = mirror.state.skipped is not None
            if not (has_gap or mirror.is_behind):
                return
            position = 0 if has_gap else mirror.position
            call = Call(wire.new_id(), READ_HISTORY, shared_id, {"position": position})
            reply, frames = await self._caller.call(peer, call)
            if reply.error:
                raise RpcError.of(reply.error)
            if not (reply.history and frames) or reply.history.epoch != mirror.state.epoch:
                return
            await self._mirrors.start_again(peer, shared_id)
            await self._take_history(peer, reply.history, frames)
            if (after := self._mirrors.find(peer, shared_id)) and after.position <= position:
                return


def _warn(peer: str, error: wire.Unreadable) -> None:
    logger.warning("Skipped a message under %s's name: %s", peer, str(error)[:200])
