"""Time-outs that leave out the time in which this process did not run, as in a laptop's sleep.

No clock can be trusted with that: uvloop's goes on in sleep on macOS, and each goes on while a
virtual machine is paused or a process is stopped. So a wait is cut into short steps, and a step
that ends late counts only for its own length.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable

_STEPS = 20
_SHORTEST_STEP_SECONDS = 0.5


class Timer:
    """Calls `action` in the running loop after `seconds` awake, unless it is cancelled."""

    def __init__(self, seconds: float, action: Callable[[], object]) -> None:
        self._left = seconds
        self._step = max(seconds / _STEPS, _SHORTEST_STEP_SECONDS)
        self._action = action
        self._go_on()

    def cancel(self) -> None:
        self._handle.cancel()

    def _go_on(self) -> None:
        is_last, step = self._left <= self._step, min(self._left, self._step)
        self._left -= step
        then = self._action if is_last else self._go_on
        self._handle = asyncio.get_running_loop().call_later(step, then)


@contextlib.asynccontextmanager
async def timeout(seconds: float | None) -> AsyncIterator[None]:
    """As `asyncio.timeout`."""
    async with asyncio.timeout(None) as limit:
        timer = None if seconds is None else Timer(seconds, lambda: limit.reschedule(0))
        try:
            yield
        finally:
            if timer:
                timer.cancel()


async def sleep(seconds: float) -> None:
    """As `asyncio.sleep`."""
    with contextlib.suppress(TimeoutError):
        async with timeout(seconds):
            await asyncio.Future()
