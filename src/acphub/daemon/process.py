"""The hub as a process: its lock, its log, its watchdog, and how Python is tuned for it."""

import contextlib
import fcntl
import gc
import logging
import os
import re
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from logging.handlers import RotatingFileHandler

from acphub.agents.keeper.wire import MARKER
from acphub.client.local import BACKGROUND_HUB
from acphub.daemon import watchdog
from acphub.home import Home
from acphub.protocol.limits import MIB
from acphub.protocol.text import printable

# A client that looks for a hub holds the lock for an instant.
_LOCK_TRIES, _LOCK_PAUSE_SECONDS = 20, 0.01
_LOG_BYTES = 4 * MIB
# The most that macOS allows. The usual default, 256, is too few for 200 agents.
_OPEN_FILES = 10_240


def take_lock(home: Home) -> bool:
    """Become the one hub of this folder, until the process ends. False if another is."""
    lock = os.open(home.lock, os.O_RDWR | os.O_CREAT, 0o600)
    for _ in range(_LOCK_TRIES):
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        time.sleep(_LOCK_PAUSE_SECONDS)
    os.close(lock)
    return False


def take_deaths() -> int:
    """How many hubs in a row have died before this one, if the watchdog started it. Else 0."""
    return int(os.environ.pop(watchdog.DEATHS_VARIABLE, 0))


def start_watchdog(home: Home, deaths: int) -> Callable[[], None]:
    """Have this hub revived if it dies. Call the result before it ends in order."""
    pause = os.environ.get(watchdog.PAUSE_VARIABLE, "")
    if pause == "never":
        return lambda: None
    pause = pause if re.fullmatch(r"\d+(\.\d+)?", pause) else ""
    files = map(str, (home.lock, home.stopped, home.log))
    arguments = [watchdog.TITLE, *files, pause, " ".join(BACKGROUND_HUB)]
    # An agent may have started this hub, and the end of that agent must not take the watchdog.
    environment = {name: value for name, value in os.environ.items() if name != MARKER}
    reading, _held_for_life = os.pipe()
    process = subprocess.Popen(
        [sys.executable, "-I", "-S", watchdog.__file__, *arguments],
        stdin=reading,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=environment | {watchdog.DEATHS_VARIABLE: str(deaths)},
        start_new_session=True,
    )
    os.close(reading)

    def dismiss() -> None:
        process.kill()
        process.wait()

    return dismiss


class _Printable(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        # Indented, so that quoted text cannot pass for an entry of its own.
        return printable(super().format(record)).replace("\n", "\n  ")


def start_log(home: Home, *, also_stderr: bool) -> None:
    home.log.touch(mode=0o600)
    handlers: list[logging.Handler] = [
        RotatingFileHandler(home.log, maxBytes=_LOG_BYTES, backupCount=1, encoding="utf-8")
    ]
    if also_stderr:
        handlers.append(logging.StreamHandler())
    for handler in handlers:
        handler.setFormatter(_Printable("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(level=logging.WARNING, handlers=handlers)
    logging.getLogger("acphub").setLevel(logging.INFO)
    logging.captureWarnings(True)


def leave_starter(home: Home) -> None:
    """Close stderr, which tells whoever started the hub that it listens."""
    with home.log.open("ab") as log:
        os.dup2(log.fileno(), sys.stderr.fileno())


def tune() -> None:
    # The writer thread needs the GIL between SQLite's calls, and would wait 5 ms for it each time.
    sys.setswitchinterval(0.0002)
    # What is imported lives for ever, and need not be searched for cycles.
    gc.freeze()
    gc.set_threshold(20_000)


def allow_many_files() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(_OPEN_FILES, hard)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
