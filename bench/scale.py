"""Many sessions, the keeper's size, and the idle hub"""

import statistics
import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial

import psutil

from acphub.protocol.limits import MIB
from acphub.stress import checks
from acphub.stress.cases import Outcome, Trial
from acphub.stress.memory import relay_processes, watch_memory
from acphub.stress.probes.probe import listen
from acphub.stress.scratch import ScratchHub, scratch_hub
from acphub.stress.target import Client, Target
from acphub.stress.workloads import Burst, Stream
from bench.figures import Figure, at_most, measured, within
from bench.harness import Bench, Wrong
from bench.peers import WEBSOCKETD, peer
from bench.plays import checked, cpu_seconds, rest

_SESSIONS = 200
_STREAM = Stream(count=400, rate=50)
_IDLE_SECONDS = 10
_TIMEOUT_SECONDS = 600


def run(bench: Bench) -> Iterator[Figure]:
    with scratch_hub() as hub:
        yield from _keeper_and_idle(hub)
    with scratch_hub() as hub:
        one, many = _p99_delays(bench, hub.target())
    work = f"p99 delay, {_SESSIONS} sessions at 50 updates a second"
    yield within(work, many, "one session", one, times=10)
    with peer(WEBSOCKETD, bench.environment) as pipe:
        one, many = _p99_delays(bench, pipe)
    figure = measured(f"The same through {WEBSOCKETD}, a plain pipe", many)
    figure.peer, figure.theirs, figure.ratio = "one session", one, f"{many / one:.2f}x as much"
    yield figure


def _keeper_and_idle(hub: ScratchHub) -> Iterator[Figure]:
    with hub.target().connect(_TIMEOUT_SECONDS) as client:
        trial = Trial(client, hub.pid)
        agent = psutil.Process(hub.call("_acphub/info", {"session": trial.session_id})["agentPid"])
        keeper = agent.parent()
        assert keeper
        with watch_memory(keeper.pid) as memory:
            trial.play(outcome := Outcome("acphub", "burst", "live"), Burst())
        checked(outcome)
        assert memory
        yield at_most("A keeper's peak memory during `burst`", memory.peak, 15 * MIB, unit="B")

    with hub.target().connect(_TIMEOUT_SECONDS) as client:
        client.prompt(client.new_session(), "hello")
        # The hub packs and indexes a turn a few seconds after its end.
        time.sleep(_IDLE_SECONDS)
        rest(hub.target())
        processes = relay_processes(hub.pid)
        before = cpu_seconds(processes)
        time.sleep(_IDLE_SECONDS)
        used = cpu_seconds(processes) - before
        work = f"CPU in {_IDLE_SECONDS} idle seconds, with an agent and a client"
        yield at_most(work, round(used, 2), 0, unit="s")


def _p99_delays(bench: Bench, target: Target) -> tuple[float, float]:
    """With one session streaming, and with all of them. Each has a connection of its own."""
    with ExitStack() as stack:
        clients = [stack.enter_context(target.connect(_TIMEOUT_SECONDS)) for _ in range(_SESSIONS)]
        for client in clients:
            client.new_session()
        rest(target)
        groups = (clients[:1], clients)
        one, many = bench.medians({len(group): partial(_p99, group) for group in groups}).values()
    return one, many


def _p99(clients: list[Client]) -> float:
    """From the agent's write to the client's read."""
    for client in clients:
        client.probe.forget()
        client.probe.reserve(_STREAM.count * 300)
    for client in clients:
        client.begin_prompt(client.created[0], _STREAM.prompt)
    listen([client.probe for client in clients])
    to_unix_time = time.time() - time.perf_counter()
    delays = []
    for client in clients:
        got, _ = checks.arrivals(client.probe.link.inbox, client.created[0])
        if failures := checks.check_sequence(got, _STREAM.count):
            raise Wrong("; ".join(failures.values()))
        delays += [arrival.message.at + to_unix_time - arrival.sent_at for arrival in got]
    return statistics.quantiles(delays, n=100)[-1]
