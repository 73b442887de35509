"""Choosing old sessions."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime

from acphub.protocol.rows import Row, iso_time


def old_sessions(rows: Iterable[Row], before: datetime) -> list[Row]:
    """This hub's sessions that, like all their subagents, have been at rest since before then.

    A subagent goes or stays with its session, and is listed only if that is gone. Oldest first.
    """
    limit = iso_time(int(before.timestamp() * 1000))
    own = {row.session_id: row for row in rows if not row.peer}
    subagents: defaultdict[str | None, list[Row]] = defaultdict(list)
    for row in own.values():
        subagents[row.parent if row.parent in own else None].append(row)

    def is_old(top: Row) -> bool:
        tree = [top]
        for row in tree:
            tree += subagents[row.session_id]
        return all(is_at_rest(row) and (row.updated_at or limit) < limit for row in tree)

    return sorted(filter(is_old, subagents[None]), key=lambda row: row.updated_at or "")


def is_at_rest(row: Row) -> bool:
    return row.status not in ("running", "waiting")
