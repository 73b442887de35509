"""A long run of mixed load: memory, descriptors and the write-ahead log stay flat"""

import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import count, cycle, product
from threading import Event
from typing import NamedTuple

import psutil

from acphub.protocol.limits import MIB
from acphub.stress import checks
from acphub.stress.cases import Trial
from acphub.stress.probes.probe import Probe
from acphub.stress.probes.wire import Fault
from acphub.stress.scenarios import Sizes, run_scenario
from acphub.stress.scratch import ACPHUB, TRANSPORTS, ScratchHub, scratch_hub
from acphub.stress.target import PLACE, Client
from acphub.stress.workloads import Stream
from bench.features import agent
from bench.features.repository import Repository
from bench.figures import Figure, at_most, measured, within
from bench.harness import Bench, Wrong
from bench.plays import TIMEOUT_SECONDS, checked, rest

_SAMPLE_SECONDS = 1
_PAUSE_SECONDS = 0.5
_SCENARIOS = ("chunks", "burst", "big-line", "slow-client", "odd-text", "malformed")
_COMMANDS = (
    "run --name NAME --policy allow-all /permission",
    "send NAME /repeat 300",
    *("ls", "show NAME", "search rounding", "usage", "export NAME"),
    "close NAME",
)
_STREAMED = 200
# A session's life in a repository: each command, and text that it prints.
_DIRECTING = (
    ("run --agent worker --name NAME --cwd REPO --worktree --policy night ask 5", "5 allowed"),
    ("send NAME edit 0 10", "10 files"),
    ("send NAME edit 5 15", "10 files"),
    ("undo NAME --json", '"files":10'),
    ("diff NAME --stat", "10 files"),
    ("send NAME --detach hold", ""),
    ("send NAME --detach Later", ""),
    ("send NAME --detach --now fail", ""),
    ("queue NAME --json", "Later"),
    ("send NAME Meanwhile", "Answer to Meanwhile"),
    ("queue NAME --resume", ""),
    ("wait NAME", "done"),
    ("fork NAME --name NAME-copy --worktree edit 0 3", "3 files"),
    ("fork NAME --name NAME-review --agent reviewer Review", "Answer to Review"),
    ("apply NAME --json", '"files":10'),
    ("archive NAME-review", ""),
    ("rm --force NAME NAME-copy NAME-review", ""),
)


class Sample(NamedTuple):
    memory: int
    descriptors: int
    threads: int
    log: int


def run(bench: Bench) -> Iterator[Figure]:
    finished = Event()
    samples = []
    with scratch_hub(agent.CONFIG) as hub, ThreadPoolExecutor() as pool:
        loads = [_scenarios(hub), _steady_stream(hub), _commands(bench, hub), _mishaps(hub)]
        loads += [_directing(bench, hub), _reopening(bench, hub)]
        workers = [pool.submit(_repeat, load, finished) for load in loads]
        end = time.monotonic() + 60 * bench.soak_minutes
        try:
            while time.monotonic() < end and not finished.wait(_SAMPLE_SECONDS):
                samples.append(_sample(hub))
        finally:
            finished.set()
        steps = sum(worker.result() for worker in workers)
        rest(hub.target())
        agents = hub.call("_acphub/status")["agents"]
        log_at_rest = _sample(hub).log
        tracebacks = hub.home.log.read_text().count("Traceback") if hub.home.log.exists() else 0

    yield measured(f"Checked steps in {bench.soak_minutes:g} minutes", steps, unit="steps")
    # The first quarter warms up caches.
    quarter = len(samples) // 4
    early, late = samples[quarter : 2 * quarter], samples[-quarter:]

    def drift(work: str, unit: str, of: Callable[[Sample], int], times: float) -> Figure:
        before, after = (statistics.median(map(of, part)) for part in (early, late))
        work = f"{work}, median of the last quarter"
        return within(work, after, "second quarter", before, times=times, unit=unit)

    yield drift("Memory", "B", lambda sample: sample.memory, 1.1)
    yield drift("Descriptors", "open", lambda sample: sample.descriptors, 1.2)
    yield drift("Threads", "running", lambda sample: sample.threads, 1.5)
    before, after = (max(sample.log for sample in part) for part in (early, late))
    work = "Write-ahead logs, peak of the last quarter"
    yield within(work, after, "second quarter", before, times=1.5, unit="B")
    yield at_most("Write-ahead logs afterwards", log_at_rest, 16 * MIB, unit="B")
    yield at_most("Agents left running", agents, 0, unit="agents")
    yield at_most("Unexpected errors in the hub's log", tracebacks, 0, unit="errors")


def _sample(hub: ScratchHub) -> Sample:
    process, log = psutil.Process(hub.pid), 0
    for path in hub.home.root.glob("*-wal"):
        with suppress(FileNotFoundError):
            log += path.stat().st_size
    return Sample(process.memory_info().rss, process.num_fds(), process.num_threads(), log)


def _repeat(load: Iterator[None], finished: Event) -> int:
    """Take steps until the end. One that fails ends the whole run."""
    steps = 0
    try:
        while not finished.wait(_PAUSE_SECONDS):
            next(load)
            steps += 1
    except Fault as fault:
        raise Wrong(f"{fault.check}: {fault}") from fault
    finally:
        finished.set()
    return steps


def _scenarios(hub: ScratchHub) -> Iterator[None]:
    for scenario, transport in cycle(product(_SCENARIOS, TRANSPORTS)):
        for outcome in run_scenario(hub.target(transport), scenario, Sizes(0.1), TIMEOUT_SECONDS):
            checked(outcome)
        yield


def _steady_stream(hub: ScratchHub) -> Iterator[None]:
    """Writing never pauses for long, so the hub gets no lull to tidy in."""
    workload = Stream(count=500, rate=100)
    while True:
        with hub.target().connect(TIMEOUT_SECONDS) as client:
            trial = Trial(client, None)
            client.prompt(trial.session_id, workload.prompt)
            got, _ = checks.arrivals(client.probe.link.inbox, trial.session_id)
        if failures := checks.check_sequence(got, workload.count):
            raise Wrong(f"the steady stream: {failures}")
        yield


def _commands(bench: Bench, hub: ScratchHub) -> Iterator[None]:
    """These sessions stay, so the store grows."""
    for number in count():
        for line in _COMMANDS:
            bench.output(
                [*ACPHUB, *line.replace("NAME", f"soak-{number}").split()], hub.environment
            )
        yield


def _directing(bench: Bench, hub: ScratchHub) -> Iterator[None]:
    """Rules, checkpoints, worktrees, held prompts, steering, forks and erasing."""
    repository = Repository(bench.folder / "repository", hub.environment, files=200)
    for number in count():
        for line, wanted in _DIRECTING:
            line = line.replace("NAME", f"directed-{number}")
            words = [str(repository.root) if it == "REPO" else it for it in line.split()]
            if wanted.encode() not in (output := bench.output([*ACPHUB, *words], hub.environment)):
                raise Wrong(f"acphub {line} printed {output[-500:]!r}")
        repository.git("reset", "--hard")
        yield


def _reopening(bench: Bench, hub: ScratchHub) -> Iterator[None]:
    """An editor loads a session that grows, and gets its chunks joined."""
    run = [*ACPHUB, "run", "--agent", "worker", "--detach", "Hello"]
    session_id = bench.output(run, hub.environment).decode().strip()
    for turns, transport in enumerate(cycle(TRANSPORTS), 1):
        for words in (["send", session_id, f"stream {_STREAMED}"], ["close", session_id]):
            bench.output([*ACPHUB, *words], hub.environment)
        with closing(hub.target(transport).link()) as link:
            probe = Probe(link, time.monotonic() + TIMEOUT_SECONDS)
            probe.call("initialize", {"protocolVersion": 1})
            link.follow(session_id)
            probe.call("session/load", {"sessionId": session_id, **PLACE})
            probe.settle(_PAUSE_SECONDS)  # Over HTTP, the replay's end may wait on another socket.
            replay = [bytes(message.data) for message in link.inbox]
        chunks = sum(data.count(b" chunk") for data in replay)
        if chunks != turns * _STREAMED or len(replay) > chunks // 10:
            raise Wrong(f"{turns} turns came as {len(replay)} messages with {chunks} chunks")
        yield


def _mishaps(hub: ScratchHub) -> Iterator[None]:
    """A client vanishes in the middle of a turn, and then the agent crashes."""
    for transport in cycle(TRANSPORTS):
        target = hub.target(transport)
        with closing(target.link()) as link:
            client = Client(Probe(link, time.monotonic() + TIMEOUT_SECONDS))
            client.begin_prompt(session_id := client.new_session(), "/chunks 5000")
        with target.connect(TIMEOUT_SECONDS) as client:
            client.created.append(client.load_session(session_id))
            client.begin_prompt(session_id, "/crash")
            if client.probe.finish().envelope.error is None:
                raise Wrong("a turn ended well although its agent crashed")
            client.prompt(session_id, "/echo Back again.")
        yield
