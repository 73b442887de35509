"""Token usage: the journals' `tokens_used` events, summed by the indexer and grouped on request."""

from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta, tzinfo
from itertools import groupby
from operator import itemgetter
from typing import Any

import apsw
import msgspec

from acphub.protocol.history import Group
from acphub.protocol.jsonrpc import Json
from acphub.protocol.limits import MIB
from acphub.protocol.zones import zone_named
from acphub.store import pages
from acphub.store.costs.slots import LAST_SLOT, SLOT, SLOT_SECONDS
from acphub.store.database import SqlValue, value_of
from acphub.store.pages import Key
from acphub.store.search.scope import Scope

_PAGE_BYTES = 2 * MIB
_MAX_UNPRICED_MODELS = 100

_SUMS = (
    "'sessions', count(DISTINCT session), 'tokens', json_object('input', sum(input),"
    " 'cacheRead', sum(cache_read), 'cacheWrite', sum(cache_write), 'output', sum(output)),"
    " 'cost', round(sum(cost), 8), 'unpriced', coalesce(sum(unpriced), 0)"
)
#: For each group: what it is grouped by, and its fields in a row.
_GROUPS: dict[Group, tuple[str, str]] = {
    "day": ("day", "'day', day"),
    "month": ("substr(day, 1, 7)", "'month', substr(day, 1, 7)"),
    "model": ("model", "'model', nullif(model, '')"),
    "agent": ("agent", "'agent', agent"),
    "project": ("cwd", "'project', cwd"),
    "session": (
        "session",
        "'sessionId', sessions.id, 'title', substr(CAST(row AS TEXT) ->> 'title', 1, 200)",
    ),
}


class Question(Scope, kw_only=True):
    by: list[Group] = msgspec.field(default_factory=lambda: ["day"])
    #: An IANA name. Days are the hub's own without it.
    timezone: str | None = None
    cursor: str | None = None


def summed(db: apsw.Connection, question: Question) -> Json:
    """A page of rows, in no useful order, and the total. `db` is from `index.reading`."""
    zone = None if question.timezone is None else zone_named(question.timezone)
    after = Key.parse(question.cursor)
    by = [*dict.fromkeys(question.by)]
    in_scope, values = question.condition(db)
    first = (question.since or 0) // SLOT
    last = LAST_SLOT if question.until is None else (question.until - 1) // SLOT
    where = f"WHERE {in_scope} AND +slot BETWEEN {first} AND {last}"
    whole: Any = db.execute(
        f"SELECT json_object({_SUMS}), json_group_array(DISTINCT model) FILTER (WHERE unpriced)"
        f" FROM usage {where}",
        values,
    ).get
    total, unpriced = whole
    models = sorted(msgspec.json.decode(unpriced))[:_MAX_UNPRICED_MODELS]
    reply: Json = {"rows": [], "total": msgspec.Raw(total)}
    reply["unpricedModels"] = [model or None for model in models]
    if not by:
        return reply

    days, source = "", "usage"
    if "day" in by or "month" in by:
        values["days"] = msgspec.json.encode([*_days(db, first, last, zone)]).decode()
        days = (
            "WITH days (day, start, end) AS MATERIALIZED"
            " (SELECT value ->> 0, value ->> 1, value ->> 2 FROM json_each(:days))"
        )
        source = "days CROSS JOIN usage ON slot >= start AND slot < end"
        where = where.replace("WHERE ", "WHERE +", 1)
    if {"agent", "project", "session"} & {*by}:
        source += " CROSS JOIN store.sessions ON key = session"
    # Only a list by session can be long. Its pages start from the cursor's session.
    rank = "session" if "session" in by else "0 + 0"
    groups = ", ".join(_GROUPS[name][0] for name in sorted(by, key=lambda name: name != "session"))
    fields = ", ".join(_GROUPS[name][1] for name in by)
    rows = db.execute(
        f"{days} SELECT {rank}, json_array({groups}), CAST(json_object({fields}, {_SUMS}) AS BLOB)"
        f" FROM {source} {where} AND {rank} <= {after.rank} GROUP BY {groups}"
        + (" ORDER BY session DESC" if "session" in by else ""),
        values,
    )
    page = pages.cut((row for row in _keyed(rows) if row[0] < after), _PAGE_BYTES)
    reply["rows"] = page.array()
    return reply | ({"nextCursor": page.keys[-1].cursor()} if page.more else {})


def _keyed(rows: Iterable[Any]) -> Iterator[tuple[Key, bytes]]:
    for rank, run in groupby(rows, itemgetter(0)):
        keyed = ((Key(rank, pages.digest(group)), row) for _, group, row in run)
        yield from sorted(keyed, reverse=True)


def _days(
    db: apsw.Connection, slot: int, last: int, zone: tzinfo | None
) -> Iterator[tuple[SqlValue, ...]]:
    """Each day that has usage, with its first slot and the next day's."""
    query = "SELECT min(slot) FROM usage WHERE slot BETWEEN ? AND ?"
    while (start := value_of(db, query, slot, last)) is not None:
        day = datetime.fromtimestamp(start * SLOT_SECONDS, zone).date()
        midnight = datetime.combine(day + timedelta(days=1), datetime.min.time(), zone)
        slot = max(int(midnight.timestamp()) // SLOT_SECONDS, start + 1)
        yield day.isoformat(), start, slot
