"""The ACP connections that one server has open, whatever carries them."""

import asyncio
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from acphub.transport.outbox import CloseCode, Closed, Outbox
from acphub.transport.visitor import Accept, Handler, Refused, Visitor

log = logging.getLogger(__name__)

_STOPPING = "the hub is stopping"
#: How long a stopping server waits for its connections to say goodbye.
GOODBYE_SECONDS = 1.0


class Connections:
    """It admits up to `limit` at a time. `stop` closes them all, and refuses any more."""

    def __init__(self, accept: Accept, limit: int | None = None) -> None:
        self._accept = accept
        self._limit = limit
        self._open: set[Outbox] = set()
        self._stopping = False

    @contextmanager
    def opened(self, visitor: Visitor, outbox: Outbox) -> Iterator[Handler]:
        """Introduce a client to the hub, for the length of the block. Raises `Refused`."""
        if self._stopping:
            raise Refused(_STOPPING)
        if len(self._open) == self._limit:
            raise Refused(
                f"the hub is at its limit of {self._limit} network connections; "
                "close one, or raise max_connections under [network] in config.toml"
            )
        handler = self._accept(visitor, outbox)
        self._open.add(outbox)
        try:
            yield handler
        finally:
            outbox.close(CloseCode.NORMAL, "the client left")
            self._open.remove(outbox)
            handler.closed()

    def stop(self) -> None:
        self._stopping = True
        for outbox in self._open:
            outbox.close(CloseCode.GOING_AWAY, _STOPPING)


@contextmanager
def closing_on_failure(close: Callable[[Closed], None], address: str) -> Iterator[None]:
    """Turn a fault in serving one client into a close that tells the client and the log."""
    try:
        yield
    except Closed as closed:
        close(closed)
    except ConnectionError:
        close(Closed(CloseCode.NORMAL, "the client left"))
    except Exception:
        log.exception("Closing the connection of %s after an error", address)
        close(Closed(CloseCode.INTERNAL_ERROR, "the hub failed; see `acphub logs`"))


async def share_the_loop(written: int) -> None:
    """A reader that keeps up never makes its writer wait, and would starve everyone else."""
    if written > 4096:
        await asyncio.sleep(0)
