"""Files that a session changed without a tool call that names them, as a checkpoint sees them."""

from collections.abc import Iterable

import apsw


def add(db: apsw.Connection, session: int, paths: Iterable[str]) -> None:
    """Note absolute paths for the session with key `session`, unless it is gone by now."""
    db.executemany(
        "INSERT OR IGNORE INTO touched SELECT ?, key FROM sessions WHERE key = ?",
        # SQLite cannot hold the surrogates that stand for bytes of another encoding.
        [(path.encode(errors="replace").decode(), session) for path in paths],
    )
