"""Waiting time for loops that poll. `timeouts` has the reason, and the same for asyncio."""

from time import monotonic


class Stopwatch:
    """Seconds awake since it was made. Read it at least every `longest_step` seconds.

    A longer gap is taken for sleep, and counts as one step.
    """

    def __init__(self, longest_step: float = 1.0) -> None:
        self._longest_step = longest_step
        self._read_at = monotonic()
        self._seconds = 0.0

    def read(self) -> float:
        before, self._read_at = self._read_at, monotonic()
        self._seconds += min(self._read_at - before, self._longest_step)
        return self._seconds
