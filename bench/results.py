"""The saved results: for each benchmark its figures, and when and where they were measured."""

import os
import platform
from datetime import UTC, datetime

import msgspec
import psutil

from bench.figures import Figure
from bench.harness import ROOT

PATH = ROOT / "bench" / "results.json"


class Result(msgspec.Struct):
    title: str
    date: str
    machine: str
    repeats: int
    figures: list[Figure]


def result_of(title: str, repeats: int, figures: list[Figure]) -> Result:
    memory = psutil.virtual_memory().total / 2**30
    machine = (
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, {memory:.0f} GiB, "
        f"Python {platform.python_version()}"
    )
    return Result(title, datetime.now(UTC).date().isoformat(), machine, repeats, figures)


def load() -> dict[str, Result]:
    return msgspec.json.decode(PATH.read_bytes(), type=dict[str, Result]) if PATH.exists() else {}


def save(name: str, result: Result) -> None:
    results = {**load(), name: result}
    PATH.write_bytes(msgspec.json.format(msgspec.json.encode(results), indent=1) + b"\n")
