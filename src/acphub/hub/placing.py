"""Where a session works, which a feature above the hub may choose."""

import contextlib
from collections.abc import AsyncIterator
from typing import NamedTuple

from acphub.hub.clients.connection import Connection
from acphub.hub.session.session import Session


class Wish(NamedTuple):
    """Where a client wants a new session. A fork has a `parent`, and may end at its `turn`."""

    client: Connection
    cwd: str
    name: str | None
    worktree: bool
    parent: Session | None = None
    turn: int | None = None


class Place(NamedTuple):
    """In a worktree, `project` is the same folder in the checkout that it was made from."""

    cwd: str
    project: str | None = None
    branch: str | None = None


class Placer:
    """Leaves each session where its client wants it."""

    def locate(self, cwd: str) -> Place:
        return Place(cwd)

    @contextlib.asynccontextmanager
    async def place(self, wish: Wish) -> AsyncIterator[Place]:
        """The session is made inside the block. If that fails, the place is given up."""
        yield self.locate(wish.cwd)
