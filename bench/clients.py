"""The Python client and the command line"""

import shlex
import sys
from collections.abc import Iterator, Mapping
from functools import partial

from acphub.stress.scratch import ACPHUB, DEMO_AGENT, scratch_hub
from acphub.stress.workloads import Chunks
from bench import peers
from bench.figures import Figure, at_most, better, measured
from bench.harness import Bench, Wrong, tool
from bench.plays import rest

_OURS = "acphub"
_TIMED_IMPORT = "import time; start = time.perf_counter(); {}; print(time.perf_counter() - start)"


def run(bench: Bench) -> Iterator[Figure]:
    yield from _typed_updates(bench)
    yield _import_time(bench)
    yield _mcp_start(bench)
    with scratch_hub() as hub:
        acpx = [tool("sdk/node_modules/.bin/acpx"), "--agent", shlex.join(DEMO_AGENT)]
        commands = {
            _OURS: ([*ACPHUB, "run", "--agent", "demo", "/empty"], hub.environment),
            "acpx": (
                [*acpx, "--deny-all", "--format", "json", "exec", "/empty"],
                bench.environment,
            ),
        }

        def turn(name: str) -> float:
            elapsed = bench.time(*commands[name])
            if name == _OURS:
                rest(hub.target())
            return elapsed

        times = bench.medians({name: partial(turn, name) for name in commands}, more=2)
        yield better(
            "An empty turn with `acphub run`", times[_OURS], "acpx", times["acpx"], times=3
        )

        remote = {
            **hub.environment,
            "ACPHUB_URL": hub.target().url or "",
            "ACPHUB_TOKEN": hub.token,
        }
        command = [*peers.python_script("acphub_client.py"), Chunks().prompt]
        through_hub = bench.median(partial(_consume, bench, command, remote))
        yield measured("`chunks` as typed updates, through a hub's WebSocket", through_hub)


def _consume(bench: Bench, command: list[str], environment: Mapping[str, str]) -> float:
    elapsed, thoughts = bench.output(command, environment).split()
    if int(thoughts) != Chunks().count:
        raise Wrong(f"{command[1]} saw {int(thoughts):,} updates")
    return float(elapsed)


def _typed_updates(bench: Bench) -> Iterator[Figure]:
    scripts = {
        _OURS: peers.python_script("acphub_client.py"),
        peers.PYTHON: peers.python_script("sdk_client.py"),
        peers.TYPESCRIPT: peers.node_script("sdk_client.mjs"),
    }
    arguments = [Chunks().prompt, *DEMO_AGENT]
    times = bench.medians(
        {
            name: partial(_consume, bench, script + arguments, bench.environment)
            for name, script in scripts.items()
        }
    )
    for name, goal in ((peers.PYTHON, 10), (peers.TYPESCRIPT, 2)):
        work = "`chunks` as typed updates, from a stdio agent"
        yield better(work, times[_OURS], name, times[name], times=goal)


def _mcp_start(bench: Bench) -> Figure:
    requests = ['{"id":0,"method":"initialize"}', '{"id":1,"method":"tools/list"}']
    script = f"printf '%s\\n' {shlex.join(requests)} | {shlex.join(ACPHUB)} mcp --control"
    if b"inputSchema" not in bench.output(["sh", "-c", script]):
        raise Wrong("acphub mcp listed no tools")
    taken = bench.median(partial(bench.time, ["sh", "-c", script]), more=3)
    return at_most("`acphub mcp`: start, list its tools and exit", taken, 0.15, unit="s")


def _import_time(bench: Bench) -> Figure:
    def timed(statement: str) -> float:
        return float(bench.output([sys.executable, "-c", _TIMED_IMPORT.format(statement)]))

    statements = ("from acphub.client import connect", "import acp")
    ours, theirs = bench.medians({s: partial(timed, s) for s in statements}, more=3).values()
    return better(f"`{statements[0]}`", ours, "`import acp`", theirs, times=5)
