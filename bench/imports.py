"""Reading and importing transcripts, beside a Node line stream and agentsview."""

import os
import shutil
import statistics
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from acphub.protocol.limits import MIB
from acphub.stress.scratch import ScratchHub
from bench import transcripts
from bench.figures import Figure, at_most, better, measured
from bench.harness import Bench, Wrong, seconds, tool
from bench.history import IMPORT, PEER, History, agentsview, histories, peer_environment

_STREAM = """
import sys
from acphub.transcripts import stream
entries = malformed = 0
for line in stream(sys.argv[1]):
    if line.malformed: malformed += 1
    else: entries += 1
print(entries, malformed)
"""
_NODE_STREAM = """
const input = require("fs").createReadStream(process.argv[1]);
let entries = 0, malformed = 0;
require("readline").createInterface({ input, crlfDelay: Infinity })
  .on("line", (line) => { try { JSON.parse(line); entries++ } catch { malformed++ } })
  .on("close", () => console.log(entries, malformed));
"""
_SAMPLE_SECONDS = 0.1
_PING_SECONDS = 0.02
_SETTLE_SECONDS = 4


class _Cost(NamedTuple):
    seconds: float
    #: The peak of all its processes together, with shared pages counted once.
    memory: float


class _Ours(NamedTuple):
    seconds: float
    memory: float
    hub_memory: float
    slowest_ping: float
    repeat: float


def run(bench: Bench) -> Iterator[Figure]:
    for history in histories(bench):
        yield from compare(bench, history)


def compare(bench: Bench, history: History) -> Iterator[Figure]:
    """It leaves the history imported and indexed, by both."""
    if history.rollout:
        yield from _streaming(bench, history.name, history.rollout, history.entries)
    yield from _importing(bench, history)


def _streaming(bench: Bench, name: str, path: Path, entries: int) -> Iterator[Figure]:
    commands = {
        "ours": [sys.executable, "-c", _STREAM, str(path)],
        "node": [tool("node24/bin/node"), "-e", _NODE_STREAM, str(path)],
    }

    def read(command: list[str]) -> None:
        if (said := bench.output(command)) != b"%d 1\n" % entries:
            raise Wrong(f"{command[0]} counted {said!r}")

    memory = _cost(lambda: read(commands["ours"]), lambda p: p.memory_info().rss).memory
    times = bench.medians(
        {who: lambda c=c: seconds(lambda: read(c)) for who, c in commands.items()}
    )
    yield better(f"{name}: stream", times["ours"], "Node", times["node"], times=3)
    yield at_most(f"{name}: stream, memory", memory, 64 * MIB, unit="B")


def _importing(bench: Bench, history: History) -> Iterator[Figure]:
    # It takes so long that it runs once.
    with peer_environment(bench, history) as environment:
        theirs = _cost(lambda: bench.output(agentsview("sync"), environment))
    runs = []
    for left in reversed(range(bench.repeats)):
        os.sync()
        hub = ScratchHub(history.ours)
        try:
            runs.append(_import(bench, hub, history))
            if not left:
                rest = seconds(lambda hub=hub: _search(hub, "everything"))
                time.sleep(_SETTLE_SECONDS)  # The hub empties its write-ahead log in a lull.
                disk = _size(hub.home.root)
        finally:
            hub.stop()
        if left:
            shutil.rmtree(history.ours)
    ours = _Ours(*map(statistics.median, zip(*runs, strict=True)))
    name, their_disk = history.name, _size(history.theirs)
    yield better(f"{name}: import, until searchable", ours.seconds, PEER, theirs.seconds, times=2)
    memory = better(f"{name}: import, memory", ours.memory, PEER, theirs.memory, times=3, unit="B")
    memory.note = "Four Python processes together: command, hub, import worker and index worker."
    yield memory
    yield measured(f"{name}: import, the hub's share", ours.hub_memory, unit="B")
    yield measured(f"{name}: import, slowest hub reply", ours.slowest_ping)
    yield measured(f"{name}: indexing the rest", rest)
    yield better(f"{name}: disk, fully indexed", disk, PEER, their_disk, times=1, unit="B")
    yield at_most(f"{name}: repeat, of the first", 100 * ours.repeat / ours.seconds, 5, unit="%")


def _import(bench: Bench, hub: ScratchHub, history: History) -> _Ours:
    """The time includes starting the hub."""
    environment, expected = history.environment(hub), f"Imported {history.sessions:,} ".encode()
    pings, hub_memory, finished = [0.0], [0], threading.Event()

    def ping() -> None:
        while not finished.wait(_PING_SECONDS):
            pings.append(seconds(lambda: hub.call("_acphub/ping")))

    def work() -> None:
        hub.start()
        pinger = threading.Thread(target=ping)
        pinger.start()
        try:
            said = bench.output(IMPORT, environment)
            hits = _search(hub, "messages")
        finally:
            finished.set()
            pinger.join()
        if not said.startswith(expected) or hits != history.needles:
            raise Wrong(f"{hits} hits after {said!r}")

    def memory(process: psutil.Process) -> int:
        size = _shared_once(process)
        if process.pid == hub.pid:
            hub_memory.append(size)
        return size

    first = _cost(work, memory)
    repeat = bench.median(lambda: bench.time(IMPORT, environment))
    return _Ours(*first, max(hub_memory), max(pings), repeat)


def _search(hub: ScratchHub, wait_for: str) -> int:
    question = {"query": transcripts.NEEDLE, "wait": 3600, "waitFor": wait_for, "limit": 200}
    return len(hub.call("_acphub/search", question)["hits"])


def _shared_once(process: psutil.Process) -> int:
    info = process.memory_full_info()
    return getattr(info, "pss", info.rss)


def _cost(
    work: Callable[[], object], size: Callable[[psutil.Process], int] = _shared_once
) -> _Cost:
    """`work` runs child processes."""
    peak, finished = 0, threading.Event()

    def sample() -> None:
        nonlocal peak
        while not finished.wait(_SAMPLE_SECONDS):
            with suppress(psutil.Error):
                peak = max(peak, sum(map(size, psutil.Process().children(recursive=True))))

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        taken = seconds(work)
    finally:
        finished.set()
        sampler.join()
    return _Cost(taken, peak)


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
