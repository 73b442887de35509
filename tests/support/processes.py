"""Waiting for conditions, and finding the processes that belong to one test."""

import asyncio
import time
from contextlib import suppress

import psutil


async def until(condition, seconds=30):
    """Poll until `condition()` is true, and return it. The limit only keeps a failure short."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        await asyncio.sleep(0.01)
    return result


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def kill(process):
    with suppress(psutil.NoSuchProcess):
        process.kill()


def command_of(process):
    """The command line, or an empty one for a process that has gone."""
    try:
        return process.cmdline()
    except psutil.Error:
        return []


def processes_under(folder):
    """Living processes whose home, working folder or arguments lie in `folder`."""
    found, own = [], psutil.Process()
    for process in map(_open, psutil.pids()):
        with suppress(psutil.Error, OSError):
            if process and process != own and process.create_time() >= own.create_time():
                places = [process.environ().get("HOME", ""), process.cwd(), *process.cmdline()]
                if any(f"{place}/".startswith(f"{folder}/") for place in places):
                    found.append(process)
    return found


def _open(pid):
    with suppress(psutil.Error):
        return psutil.Process(pid)
    return None
