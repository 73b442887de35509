"""Copying each session's cost from the index to its row."""

import asyncio
import contextlib
from typing import Any

import apsw
import msgspec

from acphub.history.indexing import Indexing
from acphub.hub.api import Session
from acphub.protocol.jsonrpc import Json
from acphub.store.journal import Journal
from acphub.store.search import index
from acphub.store.store import Store

#: The store's memo: the serial of the last cost that was copied.
_COPIED = "costs_copied"
_ROWS_AT_ONCE = 100
# Other sessions may stream on, so that there is no lull.
_SOON_SECONDS = 5.0
# Enough to start the worker and load the list of prices.
_WAIT_SECONDS = 3.0


class RowCosts:
    """Let a task own `run`. A peer's row has its owner's cost, and a backup's stays as it is."""

    def __init__(self, store: Store, indexing: Indexing) -> None:
        self._store = store
        self._indexing = indexing
        self._copying = asyncio.Lock()
        #: The index's request that will cover the latest usage.
        self._needed = 0

    async def run(self) -> None:
        self._store.listeners.add(self._note)
        try:
            while True:
                await self._copy()
                await self._indexing.progress()
        finally:
            self._store.listeners.discard(self._note)

    async def wait(self) -> None:
        """Wait a while, if some row's cost is behind its usage."""
        if self._store.is_backup:
            return
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_WAIT_SECONDS):
                if not self._indexing.has_summed(self._needed):
                    await self._indexing.catch_up(_WAIT_SECONDS, "usage")
                elif not self._copying.locked():
                    return
                await self._copy()

    def note_turn(self, session: Session, event: str, details: Json) -> None:
        """An agent may give a figure and no counts."""
        if event == "turn_ended" and session.record.run.meter.cost_reported:
            self._expect()

    def _note(self, journal: Journal) -> None:
        record = journal.record
        tokens = sum(filter(None, msgspec.structs.astuple(record.tokens))) if record.tokens else 0
        if tokens != record.priced_tokens and not record.peer:
            self._expect()

    def _expect(self) -> None:
        self._needed = self._indexing.next_request
        self._indexing.hurry(_SOON_SECONDS)

    async def _copy(self) -> None:
        store = self._store
        async with self._copying:
            while not (store.is_backup or store.problem) and (costs := self._next_costs()):
                changed = []
                for _, session_id, *figures in costs:
                    journal = store.open(session_id) if session_id else None
                    if journal and _take(journal, *figures):
                        changed.append(journal)
                for journal in changed:
                    await journal.commit()
                store.set_memo(_COPIED, costs[-1][0])
                await store.write(lambda db: None)

    def _next_costs(self) -> list[Any]:
        try:
            with index.reading(self._store.path) as db:
                return db.execute(
                    "SELECT serial, id, cost, unpriced, tokens FROM costs"
                    " LEFT JOIN store.sessions ON key = session AND peer IS NULL"
                    " WHERE serial > ? ORDER BY serial LIMIT ?",
                    (self._store.memo(_COPIED) or 0, _ROWS_AT_ONCE),
                ).fetchall()
        except apsw.Error:
            return []  # Indexing reports it, and makes the index anew.


def _take(journal: Journal, cost: float | None, unpriced: int, tokens: int) -> bool:
    record = journal.record
    if (record.cost, record.unpriced, record.priced_tokens) == (cost, unpriced, tokens):
        return False
    record.cost, record.unpriced, record.priced_tokens = cost, unpriced, tokens
    journal.save()
    return True
