"""Relaying over WebSocket and stdio, with the journal and the keeper in the path"""

import statistics
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import product

from acphub.protocol.limits import MIB
from acphub.stress.cases import Outcome, Trial
from acphub.stress.scenarios import SCENARIOS, Sizes, play
from acphub.stress.scratch import scratch_hub
from acphub.stress.target import Target
from acphub.stress.workloads import Burst, Chunks
from bench.figures import Figure, at_most, better, within
from bench.harness import Bench
from bench.peers import ACPREMOTE, PYTHON, TYPESCRIPT, WEBSOCKETD, peer
from bench.plays import TIMEOUT_SECONDS, checked, race

_ROUND_TRIPS = 1_000
_STALLED_CLIENTS = 10
_GOALS = {("live", TYPESCRIPT): 2}


def run(bench: Bench) -> Iterator[Figure]:
    with ExitStack() as stack:
        hub = stack.enter_context(scratch_hub())
        others = {
            name: stack.enter_context(peer(name, bench.environment))
            for name in (ACPREMOTE, TYPESCRIPT, PYTHON, WEBSOCKETD)
        }
        socket, stdio = hub.target("ws"), hub.target("stdio")
        yield from _streams(bench, socket, stdio, others)
        trips = bench.medians(
            {t.name: partial(_round_trip, t) for t in (socket, others[ACPREMOTE])}
        )
        work = "Round trip of a small request to the agent"
        yield within(work, trips[socket.name], ACPREMOTE, trips[ACPREMOTE], times=3)
    yield from _stalled_clients(bench)


def _streams(
    bench: Bench, socket: Target, stdio: Target, others: dict[str, Target]
) -> Iterator[Figure]:
    rivals = [target for name, target in others.items() if name != PYTHON]
    [live_and_load] = SCENARIOS["burst"](Sizes())
    chunks, live = {"chunks": play(Chunks())}, {"live": play(Burst())}
    times = race(bench, [socket, stdio, *rivals], chunks)
    times |= race(bench, [socket, stdio], live_and_load) | race(bench, rivals, live)
    # This one is slow, has no target and is known to reorder, so it runs once.
    for sitting in (chunks, live):
        times |= race(replace(bench, repeats=1), [others[PYTHON]], sitting, tolerated=["order"])
    for (case, work), name in product([("chunks", "`chunks`"), ("live", "`burst`")], others):
        goal = _GOALS.get((case, name))
        yield better(work, times[socket.name, case], name, times[name, case], times=goal)

    works = {"chunks": "`chunks`", "live": "`burst`", "session/load": "`session/load`"}
    for case, work in works.items():
        piped, direct = times[stdio.name, case], times[socket.name, case]
        yield within(f"{work} through `acphub acp`", piped, "our WebSocket", direct, times=1.5)


def _round_trip(target: Target) -> float:
    with target.connect(TIMEOUT_SECONDS) as client:
        probe, params = client.probe, {"sessionId": client.new_session()}
        times = []
        for _ in range(_ROUND_TRIPS):
            probe.begin("_demo/ping", params)
            response = probe.finish()
            response.check()
            times.append(response.message.at - probe.sent_at)
    return statistics.median(times)


def _burst_beside(stalled: int) -> Outcome:
    """On a fresh hub, so that memory which an earlier run took cannot hide this one's."""
    with scratch_hub() as hub, ExitStack() as stack:
        target = hub.target()

        def join(session_id: str | None = None) -> Trial:
            return Trial(stack.enter_context(target.connect(TIMEOUT_SECONDS)), hub.pid, session_id)

        leader = join()
        followers = [join(leader.session_id) for _ in range(stalled)]
        leader.play(outcome := Outcome(target.name, "burst", "the reading client"), Burst())
        for follower in followers:
            follower.catch_up(late := Outcome(target.name, "burst", "a stalled client"), Burst())
            follower.client.probe.forget()
            checked(late)
    return checked(outcome)


def _stalled_clients(bench: Bench) -> Iterator[Figure]:
    growths = []

    def beside_stalled() -> float:
        outcome = _burst_beside(_STALLED_CLIENTS)
        growths.append(outcome.memory_growth or 0)
        return outcome.seconds or 0

    alone, beside = bench.medians(
        {"alone": lambda: _burst_beside(0).seconds or 0, "beside": beside_stalled}
    ).values()
    work = f"`burst` with {_STALLED_CLIENTS} stalled clients"
    yield within(work, beside, "with none", alone, times=1.25)
    yield at_most(f"{work}: the hub's growth", max(growths), 48 * MIB, unit="B")
