"""Search and usage beside agentsview, and export and backup."""

import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import msgspec

from acphub.stress.scratch import ACPHUB, ScratchHub
from bench import transcripts
from bench.figures import Figure, better, measured, within
from bench.harness import Bench, Wrong, tool

_PEER = "agentsview"
_QUERIES = {
    "a rare word": transcripts.NEEDLE,
    "a common word": "return",
    "a phrase in tool output": '"raise TypeError"',
}
_SETTLE_SECONDS = 5


def run(bench: Bench) -> Iterator[Figure]:
    yield from compare(bench, 1)


def compare(bench: Bench, scale: int) -> Iterator[Figure]:
    home = bench.folder / "history"
    name = f"{transcripts.write_big(home, scale).stat().st_size / 1e6:,.0f} MB rollout"
    with _imported(bench, home) as hub:
        with _agentsview(bench, home) as theirs:
            yield from _questions(bench, name, hub, theirs)
        yield _end_of_session(bench, name, hub)
        yield from _copies(bench, name, hub)
    shutil.rmtree(home)
    name = f"{len(transcripts.write_small(home, 5000 * scale)):,} files"
    with _imported(bench, home) as hub, _agentsview(bench, home) as theirs:
        yield from _questions(bench, name, hub, theirs)


def _questions(
    bench: Bench, name: str, hub: ScratchHub, theirs: dict[str, str]
) -> Iterator[Figure]:
    """Whole commands, from start to exit, each against its own running server."""
    agentsview = tool("agentsview/bin/agentsview")

    def race(work: str, ours: list[str], other: list[str], times: int | None) -> Figure:
        found = bench.medians(
            {
                "ours": lambda: bench.time([*ACPHUB, *ours], hub.environment),
                _PEER: lambda: bench.time(other, theirs),
            },
            more=2,
        )
        return better(f"{name}: {work}", found["ours"], _PEER, found[_PEER], times=times)

    search = [agentsview, "session", "search", "--json", "--limit=20", "--include-one-shot"]
    for label, query in _QUERIES.items():
        ours, other = ["search", "--json", query], [*search, query.strip('"')]
        if label.endswith("tool output"):
            ours, other = [*ours, "--in=output"], [*other, "--in=tool_result"]
        hits = bench.output([*ACPHUB, *ours], hub.environment).count(b"\n")
        their_hits = len(msgspec.json.decode(bench.output(other, theirs))["matches"])
        if not hits or hits != their_hits:
            raise Wrong(f"{query} has {hits} hits, and {their_hits} in {_PEER}")
        yield race(f"search, {label}", ours, other, 2)
    for label in ("a rare word", "a common word"):
        ours = ["search", "--json", "--in=prompt", "--in=answer", _QUERIES[label]]
        figure = race(f"messages only, {label}", ours, [*search, "--fts", _QUERIES[label]], 2)
        if not figure.met:
            figure.note = "Both use an index here, and the time is that of starting the command."
        yield figure

    ours = ["usage", "--json"]
    other = [agentsview, "usage", "daily", "--json", "--all", "--offline", "--no-sync"]
    days = bench.output([*ACPHUB, *ours], hub.environment).splitlines()
    output = sum(msgspec.json.decode(day)["tokens"]["output"] for day in days)
    if output != msgspec.json.decode(bench.output(other, theirs))["totals"]["outputTokens"]:
        raise Wrong(f"{_PEER} does not count {output:,} output tokens")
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
def _imported(bench: Bench, home: Path) -> Iterator[ScratchHub]:
    hub = ScratchHub(bench.folder / "ours")
    try:
        hub.start()
        bench.output([*ACPHUB, "import", "--no-watch"], hub.environment | {"HOME": str(home)})
        bench.output([*ACPHUB, "search", "--wait", transcripts.NEEDLE], hub.environment)
        yield hub
    finally:
        hub.stop()
        shutil.rmtree(bench.folder / "ours")


@contextmanager
def _agentsview(bench: Bench, home: Path) -> Iterator[dict[str, str]]:
    """Its server over the same transcripts. Yields the environment that finds it."""
    agentsview, data = tool("agentsview/bin/agentsview"), bench.folder / "theirs"
    with socket.socket() as nowhere:
        # It fetches prices when it starts. A proxy that refuses keeps it on this machine.
        nowhere.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{nowhere.getsockname()[1]}"
        environment = bench.environment | {
            "HOME": str(home),
            "HTTP_PROXY": proxy,
            "HTTPS_PROXY": proxy,
            "AGENTSVIEW_DATA_DIR": str(data),
            "AGENTSVIEW_NO_DAEMON": "1",
            "AGENTSVIEW_TELEMETRY_ENABLED": "0",
            "AGENTSVIEW_DISABLE_UPDATE_CHECK": "1",
        }
        bench.output([agentsview, "sync"], environment)
        serve = [agentsview, "serve", "--background", "--no-browser", "--no-sync", "--port=0"]
        try:
            bench.output(serve, environment)
            time.sleep(_SETTLE_SECONDS)
            yield environment
        finally:
            subprocess.run([agentsview, "serve", "stop"], env=environment, capture_output=True)
    shutil.rmtree(data)
