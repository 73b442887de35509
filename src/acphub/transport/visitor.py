"""What a transport and the hub know of each other."""

from collections.abc import Callable
from typing import Protocol, TypeAlias

import msgspec

from acphub.protocol.framer import Oversized
from acphub.transport.outbox import Outbox


class Grant(msgspec.Struct, frozen=True):
    """What a token allows. `name` is the token's, never the secret."""

    name: str
    read_only: bool = False


class Visitor(msgspec.Struct, frozen=True):
    """Who is at the other end. `local` means the private Unix socket."""

    grant: Grant
    local: bool = False
    agent: str | None = None
    address: str = "local"


class Handler(Protocol):
    """The hub's side of one connection."""

    def receive(self, message: bytes | Oversized) -> None:
        """Take one JSON-RPC message, however bad. Await `Outbox.room` before reading more."""

    def knows(self, session_id: str) -> bool:
        """Whether the hub has a session with exactly this id."""

    def closed(self) -> None:
        """The connection is over. Called once."""


class Refused(Exception):
    """The hub takes no further connection. The message says why."""


#: Opens a connection, or raises `Refused`.
Accept: TypeAlias = Callable[[Visitor, Outbox], Handler]
#: Looks up a token.
Authenticate: TypeAlias = Callable[[str], Grant | None]
