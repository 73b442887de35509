"""Summing `tokens_used` events into the index's `usage` table."""

from collections.abc import Iterable

import apsw
import msgspec

from acphub.protocol.events import TokensUsed
from acphub.protocol.rows import Tokens

#: Usage is kept by the quarter of an hour, on which every time zone's day begins.
SLOT_SECONDS = 15 * 60
SLOT = SLOT_SECONDS * 1000
# Beyond these, an event is nonsense that would overflow a date or a sum.
LAST_SLOT = 250_000_000
_MAX_COUNT = 1 << 40

_COUNTS = ("input", "cache_read", "cache_write", "output")


class Tally:
    def __init__(self) -> None:
        self._sums: dict[tuple[int, int, str], Tokens] = {}

    def add(self, session: int, events: Iterable[TokensUsed]) -> None:
        for event in events:
            key = (min(max(event.at // SLOT, 0), LAST_SLOT), session, (event.model or "")[:200])
            earlier = self._sums.get(key)
            self._sums[key] = earlier + event.tokens if earlier else event.tokens

    def write(self, db: apsw.Connection) -> None:
        added = (f"{n} = coalesce({n} + excluded.{n}, {n}, excluded.{n})" for n in _COUNTS)
        db.executemany(
            "INSERT INTO usage VALUES (?, ?, ?, ?, ?, ?, ?)"
            f" ON CONFLICT DO UPDATE SET {', '.join(added)}",
            [
                (*key, *(n and min(max(n, 0), _MAX_COUNT) for n in msgspec.structs.astuple(tokens)))
                for key, tokens in self._sums.items()
            ],
        )
