"""Bringing back a background hub that has died, so that its turns go on with no client there.

A small process reads a pipe that only the hub holds open. A hub that ends in order dismisses it
first. A hub in the foreground has none: that one belongs to its terminal or its service manager.
"""

import contextlib
import fcntl
import os
import sys
import time

#: Seconds from the hub's death to its return, or `never`.
PAUSE_VARIABLE = "ACPHUB_REVIVE_AFTER"
#: Tells a hub that it was revived, and after how many short lives in a row.
DEATHS_VARIABLE = "ACPHUB_DEATHS"
TITLE = "acphub-watchdog"

_PAUSE_SECONDS = 5.0
_SHORT_LIFE_SECONDS = 60
_MOST_DEATHS = 5


def _is_wanted(lock: str, stopped: str) -> bool:
    """No other hub has come, nobody has said `stop`, and the home is still there."""
    with contextlib.suppress(OSError), open(lock, "rb") as file:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        return not os.path.exists(stopped)
    return False


def _watch(lock: str, stopped: str, log: str, pause: str, arguments: str) -> None:
    started = time.monotonic()
    sys.stdin.read()
    was_short = time.monotonic() - started < _SHORT_LIFE_SECONDS
    deaths = 1 + (int(os.environ[DEATHS_VARIABLE]) if was_short else 0)
    for _ in range(25):
        time.sleep(float(pause or _PAUSE_SECONDS) / 25)
        if not _is_wanted(lock, stopped):
            return
    with contextlib.suppress(OSError):  # A full disk must not keep the hub away.
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), 2)
    if deaths > _MOST_DEATHS:
        sys.exit(f"The hub has died {deaths} times in a row. The next command starts it again.")
    os.environ[DEATHS_VARIABLE] = str(deaths)
    os.execv(sys.executable, [sys.executable, *arguments.split()])


if __name__ == "__main__":
    _watch(*sys.argv[2:])
