"""A keeper's start: it leaves the hub, takes the launch, and starts the agent."""

import marshal
import os
import sys

from acphub.system import platforms

from . import wire
from .child import PIPE_BYTES, Child
from .light import signal
from .loop import Keeper, accept, remove


def _watch_signals() -> int:
    """A pipe that receives the number of each SIGCHLD and SIGTERM."""
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    signal.set_wakeup_fd(writing, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    return reading


def _keep(stem: str) -> None:
    link = accept()
    incoming = bytearray()
    while not (start := wire.take_frame(incoming)):
        if not (data := os.read(link, PIPE_BYTES)):
            return
        incoming += data
    argv, env, cwd, secrets, patience, psutil_home = marshal.loads(start[2])
    sys.path.append(psutil_home)
    signals = _watch_signals()
    try:
        os.chdir(cwd)
        child = Child(stem, argv, env)
    except (OSError, ValueError) as error:
        if isinstance(error, OSError):
            why = f"{os.fsdecode(error.filename or argv[0])}: {error.strerror}"
        else:
            why = f"its command or environment is not valid: {error}"
        os.write(link, wire.frame(wire.REFUSED, 0, os.fsencode(why)))
        return
    os.chdir("/")
    # Many keepers would keep interrupting the hub. The agent must not inherit this.
    platforms.yield_to_others()
    for label, secret in secrets:
        child.conceal(label, secret)
    Keeper(child, stem, patience, signals).run(link, incoming)


def main(stem: str) -> None:
    """`stem` is the path of the keeper's files, without a suffix."""
    # The hub waits for the first process only, so it never has a keeper to reap.
    if os.fork():
        os._exit(0)
    os.dup2(1, 2)  # Lets go of the pipe on which the hub would see a failure to start.
    try:
        _keep(stem)
    finally:
        remove(stem + wire.SOCKET_SUFFIX)
