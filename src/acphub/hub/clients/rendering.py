"""A batch of the journal, as one client is to get it."""

from functools import lru_cache, partial

import msgspec

from acphub.protocol.events import EVENT_PREFIX
from acphub.protocol.limits import MAX_MESSAGE_BYTES
from acphub.protocol.packets import PacketHeader, header_line
from acphub.protocol.standin import bounded
from acphub.store.batches import Batch
from acphub.store.journal import Journal
from acphub.transport.outbox import Delivery


class View(msgspec.Struct, frozen=True):
    packets: bool
    events: bool
    #: `session/load` gives it history as agents do, in whole messages and finished tool calls.
    condensed: bool = False
    #: How the lines of this client's own prompts start.
    hidden: tuple[bytes, ...] = ()


def render(journal: Journal, batch: Batch, view: View) -> Delivery | None:
    """None if the client sees nothing of this batch."""
    data = batch.data
    if not (batch.plain or view.events):
        hidden = (EVENT_PREFIX, *view.hidden)
        data = b"".join([line for line in batch.lines() if not line.startswith(hidden)])
    if len(data) > MAX_MESSAGE_BYTES:
        data = _stand_in(journal, batch.position)
    # An empty packet still moves the client's position past its own prompt.
    if not (data or view.packets):
        return None
    header = PacketHeader(journal.record.id, batch.end, len(data))
    again = partial(_render_again, journal, batch.position, batch.end, view)
    return Delivery(data, header_line(header) if view.packets else b"", again)


async def _render_again(journal: Journal, start: int, end: int, view: View) -> Delivery:
    run = []
    while start < end and (batch := journal.read(start)):
        run.append(batch.between(start, end))
        start = batch.end
    return (render(journal, Batch.joined(run), view) if run else None) or Delivery(b"")


@lru_cache(maxsize=8)
def _stand_in(journal: Journal, position: int) -> bytes:
    """Made once for all the clients that follow live. A batch this large is a single line."""
    batch = journal.read(position)
    assert batch is not None
    return bounded(batch.data, position)
