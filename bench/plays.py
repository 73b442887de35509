"""The stress kit's cases as benchmark runs: any failed check makes the run wrong."""

import statistics
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

import psutil

from acphub.stress.cases import Outcome
from acphub.stress.memory import relay_processes
from acphub.stress.scenarios import Sitting, run_sitting
from acphub.stress.target import Target
from bench.harness import Bench, Wrong

TIMEOUT_SECONDS = 120
#: A hub tidies its store only once it has had two quiet seconds.
_HUB_LULL_SECONDS = 2.2


def checked(outcome: Outcome, tolerated: Iterable[str] = ()) -> Outcome:
    if outcome.skipped or outcome.failures.keys() - tolerated:
        found = outcome.skipped or "; ".join(outcome.failures.values())
        raise Wrong(f"{outcome.target}, {outcome.case}: {found}")
    return outcome


def cpu_seconds(processes: Iterable[psutil.Process]) -> float:
    total = 0.0
    for process in processes:
        with suppress(psutil.Error):
            total += sum(process.cpu_times()[:2])
    return total


def rest(target: Target, limit: float = 300) -> None:
    """Wait until a relay's background work is over, so that it slows no other contender."""
    needed = _HUB_LULL_SECONDS if target.name.startswith("acphub") else 0
    start = busy_at = time.monotonic()
    while target.pid and time.monotonic() < start + limit:
        processes = relay_processes(target.pid)
        before = cpu_seconds(processes)
        time.sleep(0.1)
        if cpu_seconds(processes) - before > 0.015:
            busy_at = time.monotonic()
        elif time.monotonic() - busy_at > needed:
            return


def race(
    bench: Bench, targets: Iterable[Target], sitting: Sitting, tolerated: Iterable[str] = ()
) -> dict[tuple[str, str], float]:
    """The median seconds by target and case, run in turns."""
    samples = defaultdict(list)
    for target in [*targets] * bench.repeats:
        for outcome in run_sitting(target, "", sitting, TIMEOUT_SECONDS):
            checked(outcome, tolerated)
            samples[target.name, outcome.case].append(outcome.seconds or 0)
        rest(target)
    return {key: statistics.median(times) for key, times in samples.items()}
