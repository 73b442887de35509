"""Search and usage at ten times the size. It needs 25 GB of disk."""

from collections.abc import Iterator

from bench.figures import Figure
from bench.harness import Bench
from bench.search import compare


def run(bench: Bench) -> Iterator[Figure]:
    yield from compare(bench, 10)
