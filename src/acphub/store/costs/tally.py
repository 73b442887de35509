"""Pricing `tokens_used` events, and summing them into the index."""

import time
from collections.abc import Iterator

import apsw
import msgspec
from msgspec.structs import astuple, replace

from acphub.protocol.events import EVENT_PREFIX, TokensUsed
from acphub.protocol.messages import decode_entries
from acphub.protocol.rows import Tokens
from acphub.store.costs.book import PriceBook
from acphub.store.costs.slots import slot_of
from acphub.store.database import value_of

# Beyond these, an event is nonsense that would overflow a sum.
_MAX_COUNT = 1 << 40
_MAX_COST = 1e9
_MAX_NAME = 200

_COLUMNS = ("input", "cache_read", "cache_write", "output", "cost", "unpriced")
_MARK = b'"tokens_used"'


class _Sum(msgspec.Struct):
    tokens: Tokens = Tokens()
    cost: float | None = None
    unpriced: int = 0


class Tally:
    """Use it inside one transaction, and `write` it before the commit."""

    def __init__(self, index: apsw.Connection, book: PriceBook) -> None:
        self._index = index
        self._book = book
        self._sums: dict[tuple[int, int, str], _Sum] = {}

    def add(self, session: int, lines: bytes) -> None:
        entries = decode_entries([*_usage_lines(lines)])
        events = [_bounded(entry) for entry in entries if type(entry) is TokensUsed]
        for used, cost in zip(events, self._book.costs(events), strict=True):
            key = (slot_of(used.at), session, used.model or "")
            total = self._sums.get(key) or self._sums.setdefault(key, _Sum())
            total.tokens += used.tokens
            if cost is None:
                total.unpriced += sum(filter(None, astuple(used.tokens)))
            else:
                total.cost = (total.cost or 0) + cost

    def write(self) -> None:
        added = (f"{n} = coalesce({n} + excluded.{n}, {n}, excluded.{n})" for n in _COLUMNS)
        self._index.executemany(
            "INSERT INTO usage VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"
            f" ON CONFLICT DO UPDATE SET {', '.join(added)}",
            [(*key, *astuple(it.tokens), it.cost, it.unpriced) for key, it in self._sums.items()],
        )
        # By the clock, so that serials go on rising in an index that was made anew.
        serial = max(value_of(self._index, "SELECT max(serial) FROM costs") or 0, time.time_ns())
        self._index.executemany(
            "REPLACE INTO costs SELECT ?1, ?2, round(sum(cost), 8), sum(unpriced),"
            " CAST(total(input) + total(cache_read) + total(cache_write) + total(output) AS INT)"
            " FROM usage WHERE session = ?2",
            enumerate({session for _, session, _ in self._sums}, serial + 1),
        )


def _usage_lines(lines: bytes) -> Iterator[bytes]:
    """Found without splitting the rest, which is nearly all."""
    end = 0
    while (at := lines.find(_MARK, end)) >= 0:
        start, end = lines.rfind(b"\n", 0, at) + 1, lines.index(b"\n", at) + 1
        if lines.startswith(EVENT_PREFIX, start):
            yield lines[start:end]


def _bounded(used: TokensUsed) -> TokensUsed:
    """An imported or a peer's event may claim anything."""
    tokens = Tokens(*(_count(each, _MAX_COUNT) for each in astuple(used.tokens)))
    return replace(
        used,
        tokens=tokens,
        model=used.model and used.model[:_MAX_NAME],
        provider=used.provider and used.provider[:_MAX_NAME],
        service=used.service and used.service[:_MAX_NAME],
        cache_write_hour=_count(used.cache_write_hour, tokens.cache_write or 0),
        web_searches=_count(used.web_searches, _MAX_COUNT),
        cost=used.cost if used.cost and 0 < used.cost < _MAX_COST else None,
    )


def _count(count: int | None, most: int) -> int | None:
    return count and min(max(count, 0), most)
