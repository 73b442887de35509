"""Emitting at a set rate by one's own clock, whatever the reader does."""

import time
from collections.abc import Iterator
from itertools import islice
from threading import Event
from typing import NamedTuple, TypeVar

T = TypeVar("T")

#: A sleep this short is not worth interrupting, and a plain one costs far less.
_BRIEF_SECONDS = 0.05


class Pace(NamedTuple):
    """`batch` items every `interval` seconds."""

    batch: int
    interval: float


class Clock:
    """The real one. Tests put a fake in its place."""

    def now(self) -> float:
        return time.monotonic()

    def sleep(self, seconds: float, interrupt: Event) -> None:
        if seconds < _BRIEF_SECONDS:
            time.sleep(seconds)
        else:
            interrupt.wait(seconds)


def paced(items: Iterator[T], pace: Pace, clock: Clock, stop: Event) -> Iterator[list[T]]:
    """Yield batch `n` at `n * interval` after the start. Late batches follow with no wait.

    An item is drawn only once it is due, so it may carry the time.
    """
    start = clock.now()
    sent = 0
    while not stop.is_set() and (batch := list(islice(items, pace.batch))):
        yield batch
        if len(batch) < pace.batch:
            return
        sent += 1
        if (ahead := start + sent * pace.interval - clock.now()) > 0:
            clock.sleep(ahead, stop)
