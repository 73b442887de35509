"""A batch of the journal, as one client is to get it."""

from collections.abc import Iterable
from functools import lru_cache, partial

import msgspec

from acphub.dialects.base import Narrator, event_in
from acphub.protocol.events import SubagentWrote
from acphub.protocol.framer import split_lines
from acphub.protocol.jsonrpc import Json
from acphub.protocol.limits import MAX_MESSAGE_BYTES
from acphub.protocol.packets import PacketHeader, header_line
from acphub.protocol.standin import bounded
from acphub.store.batches import Batch
from acphub.store.journal import Journal
from acphub.store.records import RunState
from acphub.store.store import Store
from acphub.transport.outbox import Delivery

_SUBAGENT_WROTE = b'"subagent_wrote"'


class View(msgspec.Struct, frozen=True):
    packets: bool
    events: bool
    #: `session/load` gives it history as agents do, in whole messages and finished tool calls.
    condensed: bool = False


class StoreSources:
    """What narrators look up, from the store."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def lines(self, session_id: str, start: int, end: int) -> list[bytes]:
        journal = self._store.open(session_id)
        return _read(journal, start, end).lines() if journal else []

    def awaited_by(self, batch: Batch) -> Journal | None:
        """A subagent's journal that has not yet committed what `batch` refers to."""
        has_any = not batch.plain and _SUBAGENT_WROTE in batch.data
        for line in batch.lines() if has_any else ():
            if _SUBAGENT_WROTE in line and isinstance(wrote := event_in(line), SubagentWrote):
                journal = self._store.open(wrote.session_id)
                if journal and journal.committed < wrote.end <= journal.end:
                    return journal
        return None

    def settings(self, session_id: str) -> Json:
        journal = self._store.open(session_id)
        run = journal.record.run if journal else RunState()
        return {"modes": run.modes, "models": run.models, "configOptions": run.config_options}


def render(
    journal: Journal,
    batch: Batch,
    view: View,
    narrator: Narrator | None,
    positions: Iterable[int] | None = None,
) -> tuple[Delivery | None, int]:
    """What the client gets of `batch`, if anything, and the position that it then has.

    That is short of the batch's end if one delivery has no room for all that the lines stand for.
    A condensed batch comes with the `positions` of its lines.
    """
    data, end = batch.data, batch.end
    if len(data) > MAX_MESSAGE_BYTES:
        data = _stand_in(journal, batch.position)
    before = narrator
    if narrator and not narrator.passes(data, batch.plain):
        before, lines = narrator.fork(), split_lines(data)
        data, count = narrator.tell(lines, positions or range(batch.position, end))
        if count < len(lines):
            end = min(batch.position + count, end - 1)
    elif narrator:
        before = None
    # An empty packet still moves the client's position past its own prompt.
    if not (data or view.packets):
        return None, end
    header = PacketHeader(journal.record.id, end, len(data))
    again = partial(_render_again, journal, batch.position, end, view, before)
    return Delivery(data, header_line(header) if view.packets else b"", again), end


async def _render_again(
    journal: Journal, start: int, end: int, view: View, narrator: Narrator | None
) -> Delivery:
    batch = _read(journal, start, end)
    delivery = (
        render(journal, batch, view, narrator and narrator.fork())[0] if batch.count else None
    )
    return delivery or Delivery(b"")


def _read(journal: Journal, start: int, end: int) -> Batch:
    run = []
    while start < end and (batch := journal.read(start)):
        run.append(batch.between(start, end))
        start = batch.end
    return Batch.joined(run) if run else Batch(start, 0, b"", True)


@lru_cache(maxsize=8)
def _stand_in(journal: Journal, position: int) -> bytes:
    """Made once for all the clients that follow live. A batch this large is a single line."""
    batch = journal.read(position)
    assert batch is not None
    return bounded(batch.data, position)
