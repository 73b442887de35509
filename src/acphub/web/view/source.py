"""A stored journal, read in both directions."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import apsw

from acphub.protocol.messages import Entry, decode_entries
from acphub.store.batches import read_batches, stored_end


class Run(NamedTuple):
    """Neighbouring entries, their size in bytes, and whether a hub event may be among them."""

    entries: list[Entry | None]
    size: int
    has_events: bool


class Source(NamedTuple):
    db: apsw.Connection
    key: int

    def end(self) -> int:
        return stored_end(self.db, self.key)

    def runs(self, start: int, end: int | None = None) -> Iterator[Run]:
        for batch in read_batches(self.db, self.key, start):
            part = batch if end is None else batch.between(start, end)
            if part.count:
                yield Run(decode_entries(part.lines()), len(part.data), not part.plain)
            if end is not None and batch.end >= end:
                return

    def step_back(self, position: int, size: int) -> int:
        """A position about `size` bytes before `position`, and at least one entry before it."""
        rows: Any = self.db.execute(
            "SELECT position, count, size FROM batches WHERE session = ? AND position < ?"
            " ORDER BY position DESC",
            (self.key, position),
        )
        try:
            for start, count, batch_size in rows:
                end, entry_size = min(position, start + count), batch_size / count
                if (end - start) * entry_size >= size:
                    return int(max(start, end - max(int(size / entry_size), 1)))
                size -= (end - start) * entry_size
        finally:
            rows.close(force=True)
        return 0
