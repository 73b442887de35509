"""Where a session works, which a feature above the hub may choose."""

import contextlib
from collections.abc import AsyncIterator
from typing import NamedTuple

from acphub.hub.clients.connection import Connection
from acphub.hub.session.session import Session
from acphub.store.records import Record


class Wish(NamedTuple):
    """Where a client wants a new session. A fork has a `parent`, and may end at its `turn`."""

    client: Connection
    cwd: str
    name: str | None
    worktree: bool
    parent: Session | None = None
    turn: int | None = None


class Placer:
    """Leaves each session where its client wants it."""

    @contextlib.asynccontextmanager
    async def place(self, wish: Wish) -> AsyncIterator[str]:
        """The folder for a session that is made inside the block. If that fails, it is given up."""
        yield wish.cwd

    def mark(self, record: Record) -> None:
        """Set the `project` and `branch` that go with the record's folder."""
