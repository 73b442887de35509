"""One client's cursor into one session's journal.

Replay, live delivery and catching up are all this: read from a position. Messages that must not
overtake updates, such as responses, wait at the position where they belong.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from functools import partial

import msgspec

from acphub.dialects.base import Dialect, Opening, Present
from acphub.hub.clients.rendering import StoreSources, View, render
from acphub.hub.clients.replay import CondensedReplay
from acphub.store.journal import Journal
from acphub.transport.outbox import Delivery, Outbox

# As many as a client can have prompts open.
_MAX_HIDDEN = 1024


class _Held(msgspec.Struct):
    position: int
    line: bytes
    #: Called when its turn comes. False drops the line.
    on_turn: Callable[[], bool | None] | None
    ends_load: bool
    #: Gives the line, where that depends on what the client has been told by then.
    compose: Callable[[], bytes] | None


class Subscription:
    """It starts at the journal's end, and feeds `outbox` until `end`, which calls `on_end`."""

    def __init__(
        self,
        journal: Journal,
        outbox: Outbox,
        view: View,
        dialect: Dialect,
        sources: StoreSources,
        on_end: Callable[[], object],
    ) -> None:
        self.session_id = journal.record.id
        #: The size of the messages that wait for their place.
        self.held_bytes = 0
        #: The folder that the client opened the session from, until it is told that it differs.
        self.other_folder: str | None = None
        #: The asks that this client has been sent, or is about to be, and each request's id.
        self.offered: dict[str, str] = {}
        self._journal = journal
        self._outbox = outbox
        self._on_end = on_end
        self._position = journal.end
        self._view = view
        self._sources = sources
        self._narrator = dialect.narrator(self.session_id, sources)
        self._replay: CondensedReplay | None = None
        self._held: deque[_Held] = deque()
        self._loads = 0
        #: How often the client has asked to follow.
        self.claims = 0
        self._is_over = False
        journal.listeners.add(outbox.wake)
        outbox.add(self)

    @property
    def loading(self) -> bool:
        return self._loads > 0

    @property
    def ready(self) -> bool:
        if self._held and self._held[0].position <= self._position:
            return True
        return self._position < self._journal.committed

    def move_to(self, position: int) -> None:
        self._position, self._replay = position, None
        if self._narrator:
            self._narrator.own_prompts = ()

    def open(self, opening: Opening, present: Present, *, is_paused: bool) -> None:
        """The client opens the session from where this stands. The response is to follow."""
        if self._narrator:
            self._narrator.begin(opening, self._position)
            self.send(b"", compose=partial(self._reach, opening, present), is_paused=is_paused)

    def condense(self) -> None:
        """Send what the journal has so far condensed, if the client takes it that way."""
        if self._view.condensed and self._position < self._journal.end:
            self._replay = CondensedReplay(self._journal, self._position)

    def hide_prompt(self, turn: str) -> None:
        """The client wrote this turn's prompt, and shows it already."""
        if narrator := self._narrator:
            narrator.own_prompts = (*narrator.own_prompts[-_MAX_HIDDEN:], turn)

    def send(
        self,
        line: bytes,
        on_turn: Callable[[], bool | None] | None = None,
        *,
        ends_load: bool = False,
        is_paused: bool = False,
        compose: Callable[[], bytes] | None = None,
    ) -> None:
        """Send `line` after all that the journal has so far or, if that `is_paused`, has stored."""
        position = self._journal.committed if is_paused else self._journal.end
        held = _Held(position, line, on_turn, ends_load, compose)
        self._loads += ends_load
        self.held_bytes += len(line)

        def committed() -> None:
            self._held.append(held)
            if self._is_over:
                self._release_held()
            self._outbox.wake()

        if is_paused:
            committed()
        else:
            self._journal.after_commit(committed)

    async def take(self) -> Delivery | None:
        limit = self._journal.committed
        if self._held:
            limit = self._held[0].position
            if limit <= self._position:
                return self._take_held()
        if self._replay and not self._journal.removed:
            if self._position == self._replay.given:
                return await self._take_replayed(self._replay, limit)
            limit = min(limit, self._replay.given)
        batch = self._journal.read(self._position)
        if batch is None:
            self._position = limit
            return None
        batch = batch.between(self._position, limit)
        if awaited := self._narrator and self._sources.awaited_by(batch):
            await awaited.commit()
            return None
        delivery, self._position = render(self._journal, batch, self._view, self._narrator)
        return delivery

    def ending(self) -> Callable[[], None]:
        """A call that ends this later, unless the client asks to follow again before then."""
        claims = self.claims
        return lambda: self.end() if self.claims == claims else None

    def end(self) -> None:
        """Stop following. Responses that were waiting go out at once."""
        if self._is_over:
            return
        self._is_over = True
        self._on_end()
        self._journal.listeners.discard(self._outbox.wake)
        self._outbox.remove(self)
        self._release_held()

    def _reach(self, opening: Opening, present: Present) -> bytes:
        assert self._narrator is not None
        return self._narrator.reach(opening, present)

    async def _take_replayed(self, replay: CondensedReplay, limit: int) -> Delivery | None:
        """A client could not resume inside a condensed batch.

        One that cannot go whole in this delivery is dropped, and `take` sends its exact lines.
        """
        step = replay.step(limit)
        if step is None:
            await asyncio.sleep(0)  # Gigabytes may condense to a line.
            return None
        batch, positions = step
        if batch.end >= replay.end:
            self._replay = None
        narrator = self._narrator and self._narrator.fork()
        if narrator and self._sources.awaited_by(batch):
            return None
        delivery, end = render(self._journal, batch, self._view, narrator, positions)
        if end < batch.end:
            return None
        self._position, self._narrator = end, narrator
        # Reading the journal again would not give the same lines.
        return delivery and msgspec.structs.replace(delivery, again=None)

    def _take_held(self) -> Delivery | None:
        held = self._held.popleft()
        self._loads -= held.ends_load
        self.held_bytes -= len(held.line)
        line = held.compose() if held.compose else held.line
        if (held.on_turn and held.on_turn() is False) or not line:
            return None
        return Delivery(line, ends_load=held.ends_load)

    def _release_held(self) -> None:
        while self._held:
            if delivery := self._take_held():
                self._outbox.send(delivery.data)
