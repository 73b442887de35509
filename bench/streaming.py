"""Sessions that stream at a model's pace"""

import statistics
import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial

import psutil

from acphub.stress import checks
from acphub.stress.probes.probe import listen
from acphub.stress.scratch import scratch_hub
from acphub.stress.target import Client, Target
from acphub.stress.workloads import Stream
from bench.figures import Figure, better, within
from bench.harness import Bench, Missing, Wrong
from bench.peers import WEBSOCKETD, peer
from bench.plays import rest

_RATE = 50
_FEW, _MANY = 5, 200
_TIMEOUT_SECONDS = 600


def run(bench: Bench) -> Iterator[Figure]:
    yield bytes_written()
    yield delay(bench)


def bytes_written() -> Figure:
    """From the prompts until all is packed, indexed and checkpointed."""
    if not hasattr(psutil.Process, "io_counters"):
        raise Missing("this system does not count a process's writes")
    stream = Stream(count=35 * _RATE, rate=_RATE)
    with scratch_hub() as hub, ExitStack() as stack:
        clients = _sessions(stack, hub.target(), _FEW)
        processes = [psutil.Process(hub.pid)]
        for client in clients:
            info = hub.call("_acphub/info", {"session": client.created[0]})
            processes.append(psutil.Process(psutil.Process(info["agentPid"]).ppid()))

        def written() -> int:
            hub.call("_acphub/search", {"query": "a", "wait": 30, "waitFor": "everything"})
            rest(hub.target())
            # A process's count takes in its children's once they have ended.
            while processes[0].children():
                time.sleep(0.1)
            return sum(process.io_counters().write_bytes for process in processes)

        before = written()
        _p99(clients, stream)
        total = written() - before
        journals = sum(len(m.data) + 1 for client in clients for m in client.probe.link.inbox)
    if total < journals:
        raise Missing("the temporary folder is not on a disk: set TMPDIR")
    work = f"Written to disk while {_FEW} sessions stream"
    return within(work, total, "their journals", journals, times=5, unit="B")


def delay(bench: Bench) -> Figure:
    """One relay after the other, since each has hundreds of processes."""

    def median_p99(target: Target) -> float:
        with ExitStack() as stack:
            clients = _sessions(stack, target, _MANY)
            return bench.median(partial(_p99, clients, Stream(count=8 * _RATE, rate=_RATE)))

    with scratch_hub() as hub:
        ours = median_p99(hub.target())
    with peer(WEBSOCKETD, bench.environment) as pipe:
        theirs = median_p99(pipe)
    work = f"p99 delay while {_MANY} sessions stream"
    return better(work, ours, WEBSOCKETD, theirs, times=1)


def _sessions(stack: ExitStack, target: Target, count: int) -> list[Client]:
    """Each has a connection of its own."""
    clients = [stack.enter_context(target.connect(_TIMEOUT_SECONDS)) for _ in range(count)]
    for client in clients:
        client.new_session()
    rest(target)
    return clients


def _p99(clients: list[Client], stream: Stream) -> float:
    """From the agent's write to the client's read."""
    for client in clients:
        client.probe.forget()
        client.probe.reserve(stream.count * 300)
    for client in clients:
        client.begin_prompt(client.created[0], stream.prompt)
    listen([client.probe for client in clients])
    to_unix_time = time.time() - time.perf_counter()
    delays = []
    for client in clients:
        got, _ = checks.arrivals(client.probe.link.inbox, client.created[0])
        if failures := checks.check_sequence(got, stream.count):
            raise Wrong("; ".join(failures.values()))
        delays += [arrival.message.at + to_unix_time - arrival.sent_at for arrival in got]
    return statistics.quantiles(delays, n=100)[-1]
