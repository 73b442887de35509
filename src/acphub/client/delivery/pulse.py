"""Finding out that a link is dead when nothing says so."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

from acphub.client.errors import Unreachable
from acphub.protocol.limits import KIB
from acphub.system import timeouts

#: After this much silence the server is pinged, and after as much again the link counts as lost.
QUIET_SECONDS = 10.0

_SLOWEST_BYTES_A_SECOND = 32 * KIB
_MAX_STRETCH = 64


class Pulse:
    """Measures silence. Time in which the client does not read is none."""

    def __init__(self) -> None:
        self._silent_since: float | None = None
        self._bytes_ahead = 0
        self._stretch = 1

    def listening(self) -> None:
        self._silent_since = time.monotonic()

    def heard(self) -> None:
        self._silent_since = None

    def sending(self, size: int) -> None:
        self._bytes_ahead += size

    async def watch(self, ping: Callable[[], asyncio.Future[Any] | None]) -> NoReturn:
        """Raise `Unreachable` when a ping is followed by silence. `ping` may decline to."""
        self._bytes_ahead = 0
        while True:
            silence = time.monotonic() - self._silent_since if self._silent_since else 0
            if silence < QUIET_SECONDS:
                await asyncio.sleep(QUIET_SECONDS - silence)
                continue
            since = self._silent_since
            if (pong := ping()) is None:
                await asyncio.sleep(QUIET_SECONDS)
                continue
            # The ping waits behind what was sent before it.
            upload, self._bytes_ahead = self._bytes_ahead / _SLOWEST_BYTES_A_SECOND, 0
            with suppress(TimeoutError):
                async with timeouts.timeout(QUIET_SECONDS * self._stretch + upload):
                    await asyncio.wait([pong])
            if pong.done():
                self._stretch = 1
            elif self._silent_since == since:
                # Or one large message is crawling in. More time lets it arrive on the next link.
                self._stretch = min(self._stretch * 2, _MAX_STRETCH)
                raise Unreachable("The hub has stopped answering. Check the network.")
