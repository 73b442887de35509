"""Reading a session from its end, no further back than is needed."""

from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

from acphub.client.info import Info
from acphub.client.streams import Replay
from acphub.protocol.limits import KIB

if TYPE_CHECKING:
    from acphub.client.client import Client

_FIRST_BYTES = 64 * KIB
_GROWTH = 6


async def growing_tails(
    client: "Client", info: Info, *, untyped: bool = False
) -> AsyncIterator[Replay]:
    """Ever longer replays of the end, with events. The last one is the whole session."""
    size = _FIRST_BYTES
    while True:
        yield await client.history(
            info.row.session_id, last_bytes=size, events=True, untyped=untyped
        )
        if size >= info.size:
            return
        size *= _GROWTH
