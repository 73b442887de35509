"""Watching a relay's memory."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from threading import Event, Thread

import psutil

_SAMPLE_SECONDS = 0.02
# Looking for new children costs more than a sample.
_SAMPLES_A_SEARCH = 25


@dataclass
class Memory:
    """Resident bytes."""

    before: int = 0
    peak: int = 0

    @property
    def growth(self) -> int:
        return self.peak - self.before


def relay_processes(pid: int) -> list[psutil.Process]:
    """A process and its descendants, without the demo agents among them."""
    found = []
    with suppress(psutil.NoSuchProcess):
        found.append(root := psutil.Process(pid))
        for child in root.children(recursive=True):
            with suppress(psutil.Error):
                if "demo-agent" not in child.cmdline() or child.children():
                    found.append(child)
    return found


def resident(processes: list[psutil.Process]) -> int:
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            total += process.memory_info().rss
    return total


@contextmanager
def watch_memory(pid: int | None) -> Iterator[Memory | None]:
    """Sample the relay while the block runs."""
    if pid is None:
        yield None
        return
    processes = relay_processes(pid)
    memory = Memory(before := resident(processes), before)
    finished = Event()

    def sample() -> None:
        for number in count(1):
            if finished.wait(_SAMPLE_SECONDS):
                return
            if number % _SAMPLES_A_SEARCH == 0:
                processes[:] = relay_processes(pid)
            memory.peak = max(memory.peak, resident(processes))

    sampler = Thread(target=sample)
    sampler.start()
    try:
        yield memory
    finally:
        finished.set()
        sampler.join()
