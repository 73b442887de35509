"""Importing, search and usage at ten times the size, from a single import.

It needs 25 GB of disk. Most of its time is the peer's one `sync` of each history.
"""

from collections.abc import Iterator
from dataclasses import replace

from bench import imports, search
from bench.figures import Figure
from bench.harness import Bench
from bench.history import histories


def run(bench: Bench) -> Iterator[Figure]:
    for history in histories(bench, 10):
        yield from imports.compare(replace(bench, repeats=1), history)
        yield from search.compare(bench, history)
