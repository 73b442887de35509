"""Search and usage beside agentsview, and export and backup."""

import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import msgspec

from acphub.stress.scratch import ACPHUB, ScratchHub
from bench import transcripts
from bench.figures import Figure, better, measured, within
from bench.harness import Bench, Wrong
from bench.history import IMPORT, PEER, History, agentsview, histories, peer_environment

_QUERIES = {
    "a rare word": transcripts.NEEDLE,
    "a common word": "return",
    "a phrase in tool output": '"raise TypeError"',
}
_SETTLE_SECONDS = 5


def run(bench: Bench) -> Iterator[Figure]:
    for history in histories(bench):
        with peer_environment(bench, history) as theirs:
            bench.output(agentsview("sync"), theirs)
        with _running(history) as hub:
            bench.output(IMPORT, history.environment(hub))
            bench.output([*ACPHUB, "search", "--wait", transcripts.NEEDLE], hub.environment)
        yield from compare(bench, history)
        if history.rollout:
            with _running(history) as hub:
                yield from _copies(bench, history.name, hub)


def compare(bench: Bench, history: History) -> Iterator[Figure]:
    """The history must be imported and indexed, by both."""
    with _running(history) as hub:
        with _peer_running(bench, history) as theirs:
            yield from _questions(bench, history.name, hub, theirs)
        if history.rollout:
            yield _end_of_session(bench, history.name, hub)


def _questions(
    bench: Bench, name: str, hub: ScratchHub, theirs: dict[str, str]
) -> Iterator[Figure]:
    """Whole commands, from start to exit, each against its own running server."""

    def race(work: str, ours: list[str], other: list[str], times: int | None) -> Figure:
        found = bench.medians(
            {
                "ours": lambda: bench.time([*ACPHUB, *ours], hub.environment),
                PEER: lambda: bench.time(other, theirs),
            },
            more=2,
        )
        return better(f"{name}: {work}", found["ours"], PEER, found[PEER], times=times)

    search = agentsview("session", "search", "--json", "--limit=20", "--include-one-shot")
    for label, query in _QUERIES.items():
        ours, other = ["search", "--json", query], [*search, query.strip('"')]
        if label.endswith("tool output"):
            ours, other = [*ours, "--in=output"], [*other, "--in=tool_result"]
        hits = bench.output([*ACPHUB, *ours], hub.environment).count(b"\n")
        their_hits = len(msgspec.json.decode(bench.output(other, theirs))["matches"])
        if not hits or hits != their_hits:
            raise Wrong(f"{query} has {hits} hits, and {their_hits} in {PEER}")
        yield race(f"search, {label}", ours, other, 2)
    for label in ("a rare word", "a common word"):
        ours = ["search", "--json", "--in=prompt", "--in=answer", _QUERIES[label]]
        figure = race(f"messages only, {label}", ours, [*search, "--fts", _QUERIES[label]], 2)
        if not figure.met:
            figure.note = "Both use an index here, and the time is that of starting the command."
        yield figure

    ours = ["usage", "--json"]
    other = agentsview("usage", "daily", "--json", "--all", "--offline", "--no-sync")
    days = bench.output([*ACPHUB, *ours], hub.environment).splitlines()
    output = sum(msgspec.json.decode(day)["tokens"]["output"] for day in days)
    if output != msgspec.json.decode(bench.output(other, theirs))["totals"]["outputTokens"]:
        raise Wrong(f"{PEER} does not count {output:,} output tokens")
    yield race("usage by day", ours, other, 2)


def _end_of_session(bench: Bench, name: str, hub: ScratchHub) -> Figure:
    bench.output([*ACPHUB, "run", "--name", "small", "hello"], hub.environment)
    times = bench.medians(
        {
            session: partial(bench.time, [*ACPHUB, "show", "--tail=40", session], hub.environment)
            for session in (transcripts.BIG_ID, "small")
        },
        more=2,
    )
    big, small = times.values()
    return within(f"{name}: show its last 40 lines", big, "one turn", small, times=2)


def _copies(bench: Bench, name: str, hub: ScratchHub) -> Iterator[Figure]:
    target = bench.folder / "copy"
    for form in ("jsonl", "original", "markdown"):
        command = [*ACPHUB, "export", transcripts.BIG_ID, "--format", form, "-o", str(target)]
        yield measured(f"{name}: export as {form}", bench.time(command, hub.environment))
        target.unlink()
    yield measured(f"{name}: backup", bench.time([*ACPHUB, "backup", str(target)], hub.environment))
    shutil.rmtree(target)


@contextmanager
def _running(history: History) -> Iterator[ScratchHub]:
    hub = ScratchHub(history.ours)
    try:
        hub.start()
        yield hub
    finally:
        hub.stop()


@contextmanager
def _peer_running(bench: Bench, history: History) -> Iterator[dict[str, str]]:
    """Yields the environment that finds its server."""
    serve = agentsview("serve", "--background", "--no-browser", "--no-sync", "--port=0")
    with peer_environment(bench, history) as environment:
        try:
            bench.output(serve, environment)
            time.sleep(_SETTLE_SECONDS)
            yield environment
        finally:
            subprocess.run(agentsview("serve", "stop"), env=environment, capture_output=True)
