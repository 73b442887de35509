"""What is worth a message. It comes from the sessions' rows, so it covers peers' sessions too."""

from collections.abc import Iterator
from urllib.parse import quote

import apsw
import msgspec

from acphub.protocol.rows import Row
from acphub.protocol.text import one_line, printable
from acphub.store.overview import busy_statuses, find_row


class Notice(msgspec.Struct, rename="camel"):
    """What `service-worker.js` shows. A whole message may have 4 KB."""

    title: str
    body: str
    #: The page's address that a tap opens.
    address: str = "#/"
    #: A notice replaces an earlier one with this tag.
    tag: str = ""
    is_question: bool = False


class News:
    """Compares the busy sessions with those at the last look."""

    def __init__(self, db: apsw.Connection) -> None:
        self._db = db
        self._statuses = busy_statuses(db)

    def look(self) -> Iterator[tuple[str, Notice | None]]:
        """Each session whose status changed, with what to say of it, if anything."""
        before, self._statuses = self._statuses, busy_statuses(self._db)
        for session_id in before | self._statuses:
            if before.get(session_id) != self._statuses.get(session_id):
                row = find_row(self._db, session_id)
                yield session_id, _notice(row) if row else None


def _notice(row: Row) -> Notice | None:
    words = {"waiting": "needs you", "idle": "has finished", "failed": "has failed"}.get(row.status)
    is_question = row.status == "waiting"
    if not words or row.offline or row.share in ("list", "read"):
        return None
    if not is_question and (row.parent or row.started_by or row.outcome == "cancelled"):
        return None
    who = one_line(row.agent or "The agent", 60) + (f" on {row.peer}" if row.peer else "")
    title = one_line(row.name or row.title or "New session", 120)
    address = f"#/s/{quote(row.session_id, safe='')}"[:1000]
    return Notice(printable(title), printable(f"{who} {words}"), address, address, is_question)
