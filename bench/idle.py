"""A keeper's size, and the idle hub"""

import time
from collections.abc import Iterator

import psutil

from acphub.protocol.limits import MIB
from acphub.stress.cases import Outcome, Trial
from acphub.stress.memory import relay_processes, watch_memory
from acphub.stress.scratch import ScratchHub, scratch_hub
from acphub.stress.workloads import Burst
from bench.figures import Figure, at_most
from bench.harness import Bench, Wrong
from bench.plays import checked, cpu_seconds, rest

_IDLE_SECONDS = 10
_TIMEOUT_SECONDS = 600


def run(bench: Bench) -> Iterator[Figure]:
    with scratch_hub() as hub:
        yield from _keeper_and_idle(hub)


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
        if {*relay_processes(hub.pid)} != {*processes}:
            raise Wrong("a worker began or ended meanwhile, so its time was not counted")
        work = f"CPU in {_IDLE_SECONDS} idle seconds, with an agent and a client"
        yield at_most(work, round(used, 2), 0, unit="s")
