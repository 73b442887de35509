"""What a benchmark gets to work with.

A benchmark is a module with a one-line docstring and `run(bench: Bench) -> Iterator[Figure]`.
"""

import os
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from acphub.stress.scratch import clean_environment

K = TypeVar("K")

ROOT = Path(__file__).parents[1]
KIT = Path(os.environ.get("ACPHUB_KIT", ROOT / ".kit")).absolute()


class Missing(Exception):
    """A peer is not installed. The rest of that benchmark is skipped."""


class Wrong(Exception):
    """A run gave a wrong result, so its time means nothing."""


def tool(name: str) -> str:
    """A path inside the kit, such as `node24/bin/node`, or the name of a program on PATH."""
    if "/" in name and (KIT / name).exists():
        return str(KIT / name)
    if "/" not in name and (found := shutil.which(name)):
        return found
    raise Missing(f"{name} is not installed: run scripts/kit, or set ACPHUB_KIT")


@dataclass(frozen=True)
class Bench:
    #: An empty folder, removed afterwards.
    folder: Path
    repeats: int = 3
    soak_minutes: float = 20

    @property
    def environment(self) -> dict[str, str]:
        """For peers: no keys, a scratch home, and the kit's Node first on PATH."""
        environment = clean_environment(self.folder)
        return {**environment, "PATH": f"{KIT / 'node24/bin'}{os.pathsep}{environment['PATH']}"}

    def medians(self, contenders: Mapping[K, Callable[[], float]], more: int = 1) -> dict[K, float]:
        """The median of `more` times the repeats, run in turns so that noise hits all alike."""
        rounds = [[run() for run in contenders.values()] for _ in range(self.repeats * more)]
        return dict(zip(contenders, map(statistics.median, zip(*rounds, strict=True)), strict=True))

    def median(self, run: Callable[[], float], more: int = 1) -> float:
        return self.medians({None: run}, more)[None]

    def output(self, command: Sequence[str], environment: Mapping[str, str] | None = None) -> bytes:
        """Run a command, which must succeed, and return its stdout."""
        done = subprocess.run(
            command,
            env=environment or self.environment,
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
        if done.returncode:
            said = done.stderr.decode(errors="replace")[-1000:]
            raise Wrong(f"{' '.join(command)} exited with {done.returncode}: {said}")
        return done.stdout

    def time(self, command: Sequence[str], environment: Mapping[str, str] | None = None) -> float:
        """The seconds that a command takes from start to exit."""
        return seconds(lambda: self.output(command, environment))


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start
