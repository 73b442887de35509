"""The latest batches of all sessions, so that readers who keep up never touch the disk."""

from collections import deque

from acphub.protocol.limits import MIB
from acphub.store.batches import READ_BYTES, Batch

_MAX_BYTES = 8 * MIB
# What the objects around a batch's bytes cost.
_OVERHEAD_BYTES = 300


class RecentBatches:
    def __init__(self) -> None:
        self._by_place: dict[tuple[int, int], Batch] = {}
        self._order: deque[tuple[int, int]] = deque()
        self._bytes = 0

    def add(self, session: int, batch: Batch) -> None:
        place = (session, batch.position)
        self._by_place[place] = batch
        self._order.append(place)
        self._bytes += len(batch.data) + _OVERHEAD_BYTES
        while self._bytes > _MAX_BYTES:
            self._bytes -= len(self._by_place.pop(self._order.popleft()).data) + _OVERHEAD_BYTES

    def read(self, session: int, position: int) -> Batch | None:
        """The batch that starts at `position`, joined with small ones after it."""
        run: list[Batch] = []
        total = 0
        while batch := self._by_place.get((session, position)):
            total += len(batch.data)
            if run and total > READ_BYTES:
                break
            run.append(batch)
            position += batch.count
        return Batch.joined(run) if run else None
