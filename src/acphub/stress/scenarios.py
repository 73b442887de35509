"""The scenarios. Each is a failure that happened to a real ACP tool."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from acphub.stress.cases import FULL_SPEED, Outcome, Reading, Trial
from acphub.stress.demo.commands import BigList
from acphub.stress.probes.wire import Fault, Unsuitable
from acphub.stress.target import Target
from acphub.stress.workloads import BigLine, Burst, Chunks, Noisy, OddText, Workload

Step = Callable[[Trial, Outcome], None]
#: Named steps that follow each other in one session, on a fresh connection.
Sitting = dict[str, Step]


@dataclass(frozen=True)
class Sizes:
    """The workloads, at `scale` times their full size."""

    scale: float = 1

    def of(self, full: int) -> int:
        return max(1, round(full * self.scale))

    @property
    def chunks(self) -> Chunks:
        return Chunks(self.of(Chunks().count))

    @property
    def burst(self) -> Burst:
        return Burst(self.of(Burst().count), Burst().megabytes * self.scale)

    @property
    def rows(self) -> BigList:
        return BigList(self.of(BigList().count))


def play(workload: Workload, reading: Reading = FULL_SPEED) -> Step:
    return lambda trial, outcome: trial.play(outcome, workload, reading)


def _slow_client(sizes: Sizes) -> list[Sitting]:
    stall = 10 * sizes.scale
    return [
        {f"stops for {stall:g} s": play(sizes.burst, Reading(stall_seconds=stall))},
        {"reads 20 MB/s": play(sizes.burst, Reading(bytes_per_second=20e6))},
    ]


def _big_line(sizes: Sizes) -> list[Sitting]:
    # Past 15 MiB a relay is right to cut an update, so these lines scale only down.
    lines = [BigLine(min(size, sizes.of(size))) for size in (1_000_000, 10_000_000)]
    small = Chunks(sizes.of(20_000))
    return [
        *({f"{line.size / 1e6:g} MB": play(line)} for line in lines),
        {f"{small.count:,} lines": play(small)},
    ]


def _burst(sizes: Sizes) -> list[Sitting]:
    def load(trial: Trial, outcome: Outcome) -> None:
        trial.load(outcome, sizes.burst)

    return [{"live": play(sizes.burst), "session/load": load}]


def _big_list(sizes: Sizes) -> list[Sitting]:
    def list_all(trial: Trial, outcome: Outcome) -> None:
        trial.list_all(outcome, sizes.rows)

    return [{f"{sizes.rows.count:,} rows": list_all}]


SCENARIOS: dict[str, Callable[[Sizes], list[Sitting]]] = {
    "odd-text": lambda _: [{"from the agent": play(OddText())}],
    "malformed": lambda _: [
        {"from the agent": play(Noisy())},
        {"from the client": Trial.send_malformed},
    ],
    # Before the other large ones: a process that has grown once would hide its growth here.
    "slow-client": _slow_client,
    "big-line": _big_line,
    "chunks": lambda sizes: [{f"{sizes.chunks.count:,} updates": play(sizes.chunks)}],
    "burst": _burst,
    "big-list": _big_list,
}


def verify(target: Target, timeout: float) -> None:
    """Raise `Unsuitable` unless a session with the demo agent opens."""
    try:
        with target.connect(timeout) as client:
            client.new_session()
    except Fault as fault:
        raise Unsuitable(f"No session opened: {fault}") from fault


def run_sitting(target: Target, scenario: str, sitting: Sitting, timeout: float) -> list[Outcome]:
    outcomes = [
        Outcome(target.name, scenario, case, skipped="an earlier failure") for case in sitting
    ]
    current = outcomes[0]
    try:
        with target.connect(timeout) as client:
            trial = Trial(client, target.pid)
            for current, step in zip(outcomes, sitting.values(), strict=True):
                current.skipped = None
                step(trial, current)
                if current.seconds is None and current.failures:
                    break
    except Fault as fault:
        current.skipped = None
        current.failures[fault.check] = str(fault)
    return outcomes


def run_scenario(target: Target, scenario: str, sizes: Sizes, timeout: float) -> Iterator[Outcome]:
    """Each connection that it opens ends within about `timeout` seconds."""
    for sitting in SCENARIOS[scenario](sizes):
        yield from run_sitting(target, scenario, sitting, timeout)
