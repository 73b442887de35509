"""Prompts until their turns end, and how each turn ended."""

import apsw
import msgspec
from msgspec import Raw

from acphub.protocol.jsonrpc import ErrorObject
from acphub.store.database import value_of
from acphub.store.journal import Journal


class Outcome(msgspec.Struct, omit_defaults=True):
    """The response to a prompt."""

    result: Raw = Raw(b"null")
    error: ErrorObject | None = None


def keep_prompt(journal: Journal, turn: str, params: bytes) -> None:
    values = (journal.key, turn, params)
    journal.also(lambda db: db.execute("INSERT INTO turns VALUES (?, ?, NULL, ?)", values))


def keep_outcome(journal: Journal, turn: str, outcome: Outcome) -> None:
    values = (journal.key, turn, msgspec.json.encode(outcome))
    journal.also(lambda db: db.execute("REPLACE INTO turns VALUES (?, ?, ?, NULL)", values))


def read_prompt(db: apsw.Connection, journal: Journal, turn: str) -> bytes:
    query = "SELECT prompt FROM turns WHERE session = ? AND id = ?"
    return bytes(value_of(db, query, journal.key, turn))


def read_outcome(db: apsw.Connection, journal: Journal, turn: str) -> Outcome | None:
    query = "SELECT outcome FROM turns WHERE session = ? AND id = ?"
    outcome = value_of(db, query, journal.key, turn)
    return None if outcome is None else msgspec.json.decode(outcome, type=Outcome)
