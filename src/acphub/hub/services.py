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
# How long a cancelled service may tidy up, before it is taken to have missed the cancel.
_TIDYING_SECONDS = 2.0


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
        """Keep `run` going until it returns. One cancel ends this, and `run` before it."""
        pause = _FIRST_PAUSE_SECONDS
        while True:
            began = time.monotonic()
            try:
                await _run_apart(name, run())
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


async def _run_apart(name: str, work: Awaitable[object]) -> None:
    """Await `work` in a task of its own, so that it cannot swallow the caller's cancellation.

    Python 3.11's `TaskGroup` drops one that comes together with an error, and so does nats-py.
    """
    task = asyncio.ensure_future(work)
    try:
        await asyncio.wait([task])
    except asyncio.CancelledError:
        while task.cancel():
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.wait([task], timeout=_TIDYING_SECONDS)
        if not task.cancelled() and (error := task.exception()):
            logger.warning("The service `%s` failed as it was stopped: %r", name, error)
        raise
    if task.cancelled():
        raise RuntimeError("it awaited something that was cancelled")
    task.result()
