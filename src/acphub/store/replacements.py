"""Sessions that were read anew and wait, whole, to take the place of the old ones."""

from typing import Any, NamedTuple

import apsw

from acphub.store import imports


class Replacement(NamedTuple):
    transcript: str
    #: The key of the session that goes, and the record of the one that comes.
    session: int
    record: bytes


def stage(db: apsw.Connection, transcript: str, step: bytes) -> None:
    db.execute("INSERT INTO staged_steps (transcript, data) VALUES (?, ?)", (transcript, step))


def decide(db: apsw.Connection, replacement: Replacement) -> None:
    """The staged steps are complete."""
    db.execute("REPLACE INTO replacements VALUES (?, ?, ?)", replacement)


def unfinished(db: apsw.Connection) -> list[Replacement]:
    rows: Any = db.execute("SELECT * FROM replacements")
    return [Replacement(*row) for row in rows]


def has_leftovers(db: apsw.Connection) -> bool:
    query = "SELECT 1 FROM staged_steps UNION ALL SELECT 1 FROM replacements LIMIT 1"
    return bool(db.execute(query).get)


def next_step(db: apsw.Connection, transcript: str) -> tuple[int, bytes] | None:
    query = "SELECT id, data FROM staged_steps WHERE transcript = ? ORDER BY id LIMIT 1"
    found: tuple[int, bytes] | None = db.execute(query, (transcript,)).get
    return found


def unstage(db: apsw.Connection, step: int) -> None:
    db.execute("DELETE FROM staged_steps WHERE id = ?", (step,))


def discard(db: apsw.Connection, transcript: str) -> None:
    db.execute("DELETE FROM staged_steps WHERE transcript = ?", (transcript,))
    db.execute("DELETE FROM replacements WHERE transcript = ?", (transcript,))
    imports.expect_no_replacement(db, transcript)


def discard_undecided(db: apsw.Connection) -> None:
    db.execute(
        "DELETE FROM staged_steps WHERE transcript NOT IN (SELECT transcript FROM replacements)"
    )
