"""`acphub logs`."""

import os
import sys
import time
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import TextIO

import click

from acphub.cli.common import Failure, command
from acphub.home import Home
from acphub.protocol.text import printable


@command("acphub logs", "acphub logs -n 20 --follow")
@click.option("-n", "--lines", type=click.IntRange(0), default=100, help="How many. [100]")
@click.option("-f", "--follow", is_flag=True, help="Go on printing what is added.")
def logs(lines: int, follow: bool) -> None:
    """Print the end of this machine's hub's log."""
    path = Home.find().log
    try:
        with _open(path) as log:
            _print("".join(deque(log, maxlen=min(lines, sys.maxsize))))
            if follow:
                _follow(log, path)
        while follow:
            with _open(path) as log:
                _follow(log, path)
    except FileNotFoundError:
        raise Failure(f"There is no log at {path} yet. `acphub up` starts the hub.") from None
    except KeyboardInterrupt:
        pass


def _open(path: Path) -> TextIO:
    return path.open(encoding="utf-8", errors="replace")


def _follow(log: TextIO, path: Path) -> None:
    """Print what is added, until the log is rotated."""
    is_current = True
    while is_current:
        time.sleep(0.2)
        with suppress(FileNotFoundError):
            is_current = os.path.samestat(os.fstat(log.fileno()), path.stat())
        _print(log.read())


def _print(text: str) -> None:
    sys.stdout.write(printable(text))
    sys.stdout.flush()
