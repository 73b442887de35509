"""Inputs that the relay was not tuned to"""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial

from acphub.stress import checks
from acphub.stress.cases import Trial
from acphub.stress.probes.probe import listen
from acphub.stress.scenarios import play
from acphub.stress.scratch import ACPHUB, scratch_hub
from acphub.stress.target import Target
from acphub.stress.workloads import BigLine, Burst, Chunks, Repeat
from bench.figures import Figure, better, measured
from bench.harness import Bench, Wrong
from bench.peers import ACPREMOTE, WEBSOCKETD, peer
from bench.plays import TIMEOUT_SECONDS, race, rest

_AGENTS = 16
_WORKLOADS = {
    "`chunks`, one write a line": Chunks(write="line"),
    "`chunks` of CJK": Chunks(text="cjk"),
    "`burst` of CJK": Burst(text="cjk"),
    "2,000 tool updates that repeat their output": Repeat(),
}


def run(bench: Bench) -> Iterator[Figure]:
    with scratch_hub() as hub, peer(ACPREMOTE, bench.environment) as other:
        ours = hub.target()
        for work, workload in _WORKLOADS.items():
            times = race(bench, [ours, other], {"": play(workload)})
            yield better(work, times[ours.name, ""], other.name, times[other.name, ""], times=None)
        together = bench.medians({t.name: partial(_together, t) for t in (ours, other)})
        work = f"{_AGENTS} agents at once, 20,000 chunks each"
        yield better(work, together[ours.name], other.name, together[other.name], times=None)

        with peer(WEBSOCKETD, bench.environment) as pipe:
            times = race(bench, [ours, pipe], {"": play(BigLine())})
        work = "One line of 10 MB"
        yield better(work, times[ours.name, ""], pipe.name, times[pipe.name, ""], times=None)

        for workload in (Chunks(kind="message"), Burst(), Repeat()):
            name = workload.name
            commands = {
                "run": ["run", "--name", name, workload.prompt],
                "show": ["show", name],
                "show --tail 40": ["show", "--tail", "40", name],
                "export --format markdown": ["export", "--format", "markdown", name],
                "rm": ["rm", name],
            }
            for title, arguments in commands.items():
                elapsed = bench.time([*ACPHUB, *arguments], hub.environment)
                yield measured(f"`acphub {title}` of `{name}`, once", elapsed)
                rest(ours)


def _together(target: Target) -> float:
    workload = Chunks(20_000)
    with ExitStack() as stack:
        connect = partial(target.connect, TIMEOUT_SECONDS)
        trials = [Trial(stack.enter_context(connect()), None) for _ in range(_AGENTS)]
        probes = [trial.client.probe for trial in trials]
        for trial, probe in zip(trials, probes, strict=True):
            trial.prepare(workload)
            probe.reserve(workload.count * 250)
        for trial in trials:
            trial.client.begin_prompt(trial.session_id, workload.prompt)
        listen(probes)
        elapsed = max(probe.finish().message.at for probe in probes) - probes[0].sent_at
        for trial, probe in zip(trials, probes, strict=True):
            got, _ = checks.arrivals(probe.link.inbox, trial.session_id)
            if failures := checks.check_sequence(got, workload.count):
                raise Wrong(f"{target.name}: {failures}")
    rest(target)
    return elapsed
