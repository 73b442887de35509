"""Much at once: many small updates, a long session, and one long line"""

from collections.abc import Iterator

from acphub.stress.scenarios import SCENARIOS, Sizes, play
from acphub.stress.scratch import scratch_hub
from acphub.stress.workloads import BigLine, Burst, Chunks
from bench import fleet, framer
from bench.figures import Figure, better, within
from bench.harness import Bench
from bench.peers import ACPREMOTE, peer
from bench.plays import race


def run(bench: Bench) -> Iterator[Figure]:
    with scratch_hub() as hub, peer(ACPREMOTE, bench.environment) as rival:
        ours = hub.target()
        [live_and_load] = SCENARIOS["burst"](Sizes())
        times = race(bench, [ours, rival], {"chunks": play(Chunks())})
        times |= race(bench, [ours], live_and_load) | race(bench, [rival], {"live": play(Burst())})
    chunks, burst = times[ACPREMOTE, "chunks"], times[ACPREMOTE, "live"]
    local, replay = times[ours.name, "live"], times[ours.name, "session/load"]
    yield better("`chunks`, live", times[ours.name, "chunks"], ACPREMOTE, chunks, times=10)
    yield better("`burst`, live", local, ACPREMOTE, burst, times=2)
    yield better("`burst`, replayed", replay, f"{ACPREMOTE}, live", burst, times=4)

    line = list(BigLine().lines("s"))[1:]
    yield framer.beside_the_sdks(bench, "A line of 10 MB to typed messages", line, times=2)

    work, from_peer = "`burst` from a peer's session", fleet.from_a_peer(bench, Burst())
    near_local = within(work, from_peer, "local", local, times=3)
    near_rival = within(work, from_peer, ACPREMOTE, burst, times=2)
    yield near_rival if near_rival.met and not near_local.met else near_local
