"""A stored journal, read in both directions."""

from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple

import apsw

from acphub.protocol.messages import Entry, decode_entries
from acphub.store.batches import Batch, read_batches, spans_before, stored_end


class Run(NamedTuple):
    """Neighbouring entries, their size in bytes, and whether a hub event may be among them."""

    entries: list[Entry | None]
    size: int
    has_events: bool


class Source(NamedTuple):
    db: apsw.Connection
    key: int
    tail: Batch | None
    #: For each call that was seen to get an update after its end, by position: where that was.
    late_updates: dict[int, int]

    def end(self) -> int:
        return max(stored_end(self.db, self.key), self.tail.end if self.tail else 0)

    def batches(self, start: int, end: int | None = None) -> Iterator[Batch]:
        for batch in self._batches(start):
            part = batch if end is None else batch.between(start, end)
            if part.count:
                yield part
            if end is not None and batch.end >= end:
                return

    def batches_before(self, end: int, step: int) -> Iterator[Batch]:
        """The latest first. About `step` bytes are in memory at a time."""
        while end > 0:
            start = self.step_back(end, step)
            yield from reversed(list(self.batches(start, end)))
            end = start

    def runs(self, start: int, end: int | None = None) -> Iterator[Run]:
        for batch in self.batches(start, end):
            yield Run(decode_entries(batch.lines()), len(batch.data), not batch.plain)

    def step_back(self, position: int, size: int) -> int:
        """A position about `size` bytes before `position`, and at least one entry before it."""
        spans: list[Any] = []
        stored = position
        if self.tail and self.tail.position < position:
            stored = self.tail.position
            spans.append((stored, self.tail.count, len(self.tail.data)))
        rows = spans_before(self.db, self.key, stored)
        try:
            for start, count, batch_size in chain(spans, rows):
                end, entry_size = min(position, start + count), batch_size / count
                if (end - start) * entry_size >= size:
                    return int(max(start, end - max(int(size / entry_size), 1)))
                size -= round((end - start) * entry_size)
                position = start
        finally:
            rows.close()
        return 0

    def _batches(self, position: int) -> Iterator[Batch]:
        for batch in read_batches(self.db, self.key, position):
            yield batch
            position = batch.end
        if self.tail and self.tail.position <= position < self.tail.end:
            yield self.tail.between(position, self.tail.end)
