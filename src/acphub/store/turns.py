"""Prompts until their turns end, and then their responses."""

import apsw
import msgspec

from acphub.store.database import value_of
from acphub.store.journal import Journal
from acphub.store.records import Response


def keep_prompt(journal: Journal, turn: str, params: bytes) -> None:
    values = (journal.key, turn, params)
    journal.also(lambda db: db.execute("INSERT INTO turns VALUES (?, ?, NULL, ?)", values))


def keep_response(journal: Journal, turn: str, response: Response) -> None:
    values = (journal.key, turn, msgspec.json.encode(response))
    journal.also(lambda db: db.execute("REPLACE INTO turns VALUES (?, ?, ?, NULL)", values))


def read_prompt(db: apsw.Connection, journal: Journal, turn: str) -> bytes:
    query = "SELECT prompt FROM turns WHERE session = ? AND id = ?"
    return bytes(value_of(db, query, journal.key, turn))


def read_response(db: apsw.Connection, journal: Journal, turn: str) -> Response | None:
    query = "SELECT outcome FROM turns WHERE session = ? AND id = ?"
    response = value_of(db, query, journal.key, turn)
    return None if response is None else msgspec.json.decode(response, type=Response)
