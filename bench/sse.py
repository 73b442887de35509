"""Streamable HTTP, and slow clients on every transport"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from acphub.protocol.limits import MIB
from acphub.stress.scenarios import Sizes, play, run_scenario
from acphub.stress.scratch import TRANSPORTS, Transport, scratch_hub
from acphub.stress.target import Target
from acphub.stress.workloads import Burst, Chunks
from bench.figures import Figure, at_most, better
from bench.harness import Bench
from bench.peers import TYPESCRIPT_HTTP, peer
from bench.plays import TIMEOUT_SECONDS, checked, race, rest

_NAMES = {"ws": "WebSocket", "http1": "HTTP/1.1", "http2": "HTTP/2", "stdio": "`acphub acp`"}
_VERSIONS: tuple[Transport, ...] = ("http1", "http2")


def run(bench: Bench) -> Iterator[Figure]:
    with scratch_hub() as hub, peer(TYPESCRIPT_HTTP, bench.environment) as other:
        ours = {_NAMES[version]: hub.target(version) for version in _VERSIONS}
        for workload, goal in ((Chunks(), 4), (Burst(), 2)):
            times = race(bench, [*ours.values(), other], {"": play(workload)})
            for version, target in ours.items():
                work = f"`{workload.name}` over {version}"
                yield better(
                    work, times[target.name, ""], other.name, times[other.name, ""], times=goal
                )

    # These mostly wait, and measure no time, so they run side by side.
    with ThreadPoolExecutor() as pool, peer(TYPESCRIPT_HTTP, bench.environment) as other:
        theirs = pool.submit(_growth, other)
        for transport, figure in zip(TRANSPORTS, pool.map(_slow_client, TRANSPORTS), strict=True):
            if transport == "http1":
                figure.peer, figure.theirs = other.name, theirs.result()
            yield figure


def _slow_client(transport: Transport) -> Figure:
    with scratch_hub() as hub:
        growth = _growth(hub.target(transport))
    return at_most(f"`slow-client` over {_NAMES[transport]}: growth", growth, 48 * MIB, unit="B")


def _growth(target: Target) -> int:
    """From before the first case to the highest peak of either."""
    outcomes = []
    for outcome in run_scenario(target, "slow-client", Sizes(), TIMEOUT_SECONDS):
        outcomes.append(checked(outcome, tolerated=["memory"]))
        rest(target)
    before = (outcomes[0].memory_peak or 0) - (outcomes[0].memory_growth or 0)
    return max(outcome.memory_peak or 0 for outcome in outcomes) - before
