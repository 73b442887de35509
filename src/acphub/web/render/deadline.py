"""A limit on processor time, because some of Pygments' patterns backtrack without end."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

SECONDS = 0.5


class TooSlow(BaseException):
    """Not an `Exception`, so that a lexer's own handlers let it through."""


def _expire(*_: object) -> None:
    raise TooSlow


@contextmanager
def deadline() -> Iterator[None]:
    """Raise `TooSlow` once the block has used `SECONDS`. Only the main thread gets signals."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGVTALRM, _expire)
    signal.setitimer(signal.ITIMER_VIRTUAL, SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
