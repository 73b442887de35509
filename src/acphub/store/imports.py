"""What has been imported: transcripts, counted requests, files seen and sessions removed."""

from typing import Any, NamedTuple

import apsw
import msgspec

from acphub.store.database import value_of

#: Rises with each release whose readers make something else of a transcript, or know more formats.
READERS = 1

# A hub's export has no reader to improve. A subagent that ran through the hub keeps its positions,
# which its parent's journal names.
_CAN_BE_REREAD = "format != 'acphub' AND NOT instr(state, CAST('is_announced' AS BLOB))"


class Transcript(msgspec.Struct, array_like=True):
    """A row of `transcripts`. `session` is 0 until the session exists."""

    id: str
    session: int
    format: str
    version: int = 0
    position: int = 0
    state: bytes = b""
    readers: int = READERS
    abandoned_at: int = 0


class Seen(NamedTuple):
    path: bytes
    version: str
    transcript: str | None


def transcript(db: apsw.Connection, transcript_id: str) -> Transcript | None:
    row: Any = db.execute("SELECT * FROM transcripts WHERE id = ?", (transcript_id,)).get
    return Transcript(*row) if row else None


def version(db: apsw.Connection, transcript_id: str) -> int:
    return value_of(db, "SELECT version FROM transcripts WHERE id = ?", transcript_id) or 0


def write(db: apsw.Connection, saved: Transcript, requests: list[int]) -> None:
    db.execute(
        "INSERT INTO transcripts VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id)"
        " DO UPDATE SET (format, version, position, state, readers, abandoned_at)"
        " = (?3, ?4, ?5, ?6, ?7, ?8)",
        msgspec.structs.astuple(saved),
    )
    db.executemany(
        "INSERT OR IGNORE INTO counted_requests VALUES (?, ?)",
        [(request, saved.session) for request in requests],
    )
    db.execute("DELETE FROM tombstones WHERE id = ?", (saved.id,))


def counted_in(db: apsw.Connection, request: int) -> int | None:
    """The key of the session whose usage includes this request."""
    key: int | None = value_of(
        db, "SELECT session FROM counted_requests WHERE request = ?", request
    )
    return key


def renamed_sessions(db: apsw.Connection) -> dict[str, int]:
    """The keys of hosted sessions that their agents know by other ids, by those ids."""
    rows: Any = db.execute(
        "SELECT CAST(data AS TEXT) ->> '$.hosting.agent_session_id', session FROM records"
        " WHERE instr(data, CAST('\"agent_session_id\"' AS BLOB))"
    )
    return dict(rows)


def announced_subagents(db: apsw.Connection) -> dict[str, int]:
    """The keys of the subagents that ran through the hub and have no transcript yet, by their ids.

    Codex announces a thread as `ROOT:subagent:THREAD`, and it is listed as `THREAD`.
    """
    rows: Any = db.execute(
        "SELECT id, key FROM sessions WHERE parent IS NOT NULL AND peer IS NULL"
        " AND NOT EXISTS (SELECT 1 FROM transcripts WHERE session = key)"
    )
    return {name.rpartition(":subagent:")[2]: key for name, key in rows}


def is_removed(db: apsw.Connection, transcript_id: str) -> bool:
    return bool(value_of(db, "SELECT NOT wanted FROM tombstones WHERE id = ?", transcript_id))


def expect_replacement(db: apsw.Connection, transcript_id: str) -> None:
    """The session is about to be removed only so that it can be imported afresh."""
    db.execute("REPLACE INTO tombstones VALUES (?, 1)", (transcript_id,))


def expect_no_replacement(db: apsw.Connection, transcript_id: str) -> None:
    """If the session is gone after all, somebody removed it."""
    db.execute("UPDATE tombstones SET wanted = 0 WHERE id = ?", (transcript_id,))
    db.execute(
        "DELETE FROM tombstones WHERE id = ?1 AND EXISTS (SELECT 1 FROM transcripts WHERE id = ?1)",
        (transcript_id,),
    )


def outdated(db: apsw.Connection) -> list[tuple[str, str]]:
    """The transcripts that older readers converted, with their sessions' ids.

    They are in the order of their import, which gave copied requests to the right session.
    """
    return _with_sessions(db, f"readers < ? AND {_CAN_BE_REREAD}", READERS)


def unfinished(db: apsw.Connection, at: int) -> list[tuple[str, str]]:
    """As `outdated`, for the transcripts whose last turn counts as abandoned by then."""
    return _with_sessions(db, "abandoned_at AND abandoned_at <= ?", at)


def outdate_shared(db: apsw.Connection, transcript_ids: set[str]) -> list[str]:
    """Count those as outdated whose journals have other turns too. Returns their sessions' ids."""
    shared = "instr(state, CAST('is_shared' AS BLOB))"
    grown = (
        "EXISTS (SELECT 1 FROM batches WHERE session = key AND position >= transcripts.position)"
    )
    found = _with_sessions(db, f"({shared} OR {grown}) AND {_CAN_BE_REREAD}")
    found = [each for each in found if each[0] in transcript_ids]
    db.executemany("UPDATE transcripts SET readers = 0 WHERE id = ?", [each[:1] for each in found])
    return [session_id for _, session_id in found]


def _with_sessions(db: apsw.Connection, condition: str, *values: int) -> list[Any]:
    return db.execute(
        "SELECT transcripts.id, sessions.id FROM transcripts CROSS JOIN sessions ON key = session"
        f" WHERE {condition} ORDER BY +key",
        values,
    ).fetchall()


def last_seen(db: apsw.Connection, path: bytes) -> tuple[str | None, str | None, bool]:
    """The version of a file that was last read, its transcript, and whether that was removed."""
    found: Any = db.execute(
        "SELECT version, transcript, wanted IS 0 FROM seen_files"
        " LEFT JOIN tombstones ON id = transcript WHERE path = ?",
        (path,),
    ).get
    return (found[0], found[1], bool(found[2])) if found else (None, None, False)


def write_seen(db: apsw.Connection, files: list[Seen], kept_out: list[str]) -> None:
    """`kept_out` are transcripts that count as removed, such as a removed session's subagents."""
    db.executemany("REPLACE INTO seen_files VALUES (?, ?, ?)", files)
    db.executemany("INSERT OR IGNORE INTO tombstones (id) VALUES (?)", zip(kept_out))
