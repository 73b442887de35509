"""The hub's background services, such as indexing and the fleet's link."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable

import msgspec

from acphub.protocol.events import now
from acphub.protocol.rows import iso_time

logger = logging.getLogger(__name__)

_FIRST_PAUSE_SECONDS = 0.5
_LONGEST_PAUSE_SECONDS = 60.0


class Failure(msgspec.Struct, rename="camel"):
    """A service's latest failure, and how many it has had."""

    service: str
    error: str
    at: str
    count: int


class Services:
    """A service that raises is logged by name, listed in `failures`, and started again."""

    def __init__(self) -> None:
        self.failures: dict[str, Failure] = {}

    @contextlib.asynccontextmanager
    async def running(self, name: str, run: Callable[[], Awaitable[object]]) -> AsyncIterator[None]:
        """Keep `run` going until it returns or the block ends."""
        task = asyncio.create_task(self.supervise(name, run), name=name)
        try:
            yield
        finally:
            task.cancel()
            await asyncio.wait([task])

    async def supervise(self, name: str, run: Callable[[], Awaitable[object]]) -> None:
        pause = _FIRST_PAUSE_SECONDS
        while True:
            began = time.monotonic()
            try:
                await run()
                return
            except Exception as error:
                if time.monotonic() - began > _LONGEST_PAUSE_SECONDS:
                    pause = _FIRST_PAUSE_SECONDS
                logger.exception("The service `%s` failed, and starts again in %g s", name, pause)
                self._note(name, error)
            await asyncio.sleep(pause)
            pause = min(pause * 2, _LONGEST_PAUSE_SECONDS)

    def _note(self, name: str, error: Exception) -> None:
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        count = self.failures[name].count + 1 if name in self.failures else 1
        self.failures[name] = Failure(name, type(error).__name__, iso_time(now()), count)
