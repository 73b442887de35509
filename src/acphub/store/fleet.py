"""The fleet's tables: the peers, and what is known of a mirror besides its record."""

import operator
from collections.abc import Iterable
from functools import reduce
from typing import Any, NamedTuple

import apsw

from acphub.store.database import value_of

_MIRROR_IDS = "SELECT id FROM mirrors JOIN sessions ON key = session"


class SavedMirror(NamedTuple):
    session: int
    peer: str
    slot: str
    mark: int
    #: It lacks history that its owner has published.
    behind: bool
    asking: bool
    state: bytes


def save_mirror(db: apsw.Connection, mirror: SavedMirror) -> None:
    db.execute("REPLACE INTO mirrors VALUES (?, ?, ?, ?, ?, ?, ?)", tuple(mirror))


def mirror_state(db: apsw.Connection, session: int) -> bytes | None:
    state: bytes | None = value_of(db, "SELECT state FROM mirrors WHERE session = ?", session)
    return state


def mirror_counts(db: apsw.Connection) -> dict[str, int]:
    return dict(db.execute("SELECT peer, count(*) FROM mirrors GROUP BY peer"))


def slots_of(db: apsw.Connection, peer: str) -> set[str]:
    return set(_column(db, "SELECT slot FROM mirrors WHERE peer = ?", peer))


def checksum_of(db: apsw.Connection, peer: str) -> int:
    marks: list[int] = _column(db, "SELECT mark FROM mirrors WHERE peer = ?", peer)
    return reduce(operator.xor, marks, 0)


def mirrors_of(db: apsw.Connection, peer: str) -> list[str]:
    return _column(db, f"{_MIRROR_IDS} WHERE mirrors.peer = ?", peer)


def mirror_in_slot(db: apsw.Connection, peer: str, slot: str) -> str | None:
    found: str | None = value_of(
        db, f"{_MIRROR_IDS} WHERE mirrors.peer = ? AND slot = ?", peer, slot
    )
    return found


def mirrors_behind(db: apsw.Connection) -> list[str]:
    return _column(db, f"{_MIRROR_IDS} WHERE behind")


def mirrors_asking(db: apsw.Connection) -> list[str]:
    return _column(db, f"{_MIRROR_IDS} WHERE asking")


def some_mirrors(db: apsw.Connection, limit: int) -> list[str]:
    return _column(db, f"{_MIRROR_IDS} LIMIT ?", limit)


def own_sessions(db: apsw.Connection) -> list[str]:
    """Those that are no mirrors, from the least recently active."""
    return _column(db, "SELECT id FROM sessions WHERE peer IS NULL ORDER BY updated_at")


def peers(db: apsw.Connection) -> dict[str, bytes]:
    return dict(db.execute("SELECT name, data FROM peers"))


def save_peers(db: apsw.Connection, rows: Iterable[tuple[str, bytes]]) -> None:
    db.execute("DELETE FROM peers")
    db.executemany("INSERT INTO peers VALUES (?, ?)", rows)


def has_memos(db: apsw.Connection) -> bool:
    return bool(value_of(db, "SELECT 1 FROM memos WHERE key LIKE 'fleet %'"))


def forget(db: apsw.Connection) -> None:
    """Drop the peers, and every memo whose key starts with `fleet `."""
    db.execute("DELETE FROM peers; DELETE FROM memos WHERE key LIKE 'fleet %'")


def _column(db: apsw.Connection, query: str, *values: str | int) -> list[Any]:
    return [value for (value,) in db.execute(query, values)]
