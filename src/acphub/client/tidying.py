"""Choosing old sessions, and deleting them."""

from collections import defaultdict
from collections.abc import AsyncIterator, Iterable
from datetime import datetime
from typing import TYPE_CHECKING

from acphub.protocol.jsonrpc import Code, RpcError
from acphub.protocol.rows import Row, iso_time

if TYPE_CHECKING:
    from acphub.client.client import Client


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
        return all(_is_at_rest(row) and (row.updated_at or limit) < limit for row in tree)

    return sorted(filter(is_old, subagents[None]), key=lambda row: row.updated_at or "")


async def delete_unchanged(
    client: "Client", rows: Iterable[Row], *, force: bool
) -> AsyncIterator[tuple[Row, RpcError | None]]:
    """Delete each session unless it was used after its row was read. Yields why one was kept."""
    for row in rows:
        try:
            now = (await client.info(row.session_id)).row
            if (now.session_id, now.updated_at) != (row.session_id, row.updated_at):
                continue
            if _is_at_rest(now):
                await client.delete(row.session_id, force=force)
                yield row, None
        except RpcError as error:
            if error.code != Code.NOT_FOUND:
                yield row, error


def _is_at_rest(row: Row) -> bool:
    return row.status not in ("running", "waiting")
