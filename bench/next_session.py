"""An attached editor's next session, and sessions that are left blank"""

import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import partial

import psutil

from acphub.stress.probes.probe import Probe
from acphub.stress.scratch import scratch_hub
from bench.figures import Figure, at_most, close_to
from bench.harness import Bench, seconds
from bench.plays import TIMEOUT_SECONDS, cpu_seconds
from bench.real import ALONE, commands, editor, place, real_agent
from tests.support.real_agents import RealAgents

_AGENTS = {"claude": "Claude", "codex": "Codex", "opencode": "OpenCode"}
_BLANK_SESSIONS = 18


def run(bench: Bench) -> Iterator[Figure]:
    yield from later_sessions(bench)
    yield from blank_sessions()


def later_sessions(bench: Bench) -> Iterator[Figure]:
    for name, title in _AGENTS.items():
        with real_agent(bench.folder / "next", name) as real, ExitStack() as stack:
            probes = {
                way: stack.enter_context(editor(command, real.env))
                for way, command in commands(real).items()
            }
            for probe in probes.values():
                probe.call("session/new", place(real))
            times = bench.medians({way: partial(_new, real, p) for way, p in probes.items()})
        work = f"An editor's next `session/new`, {title}"
        yield close_to(work, times["acphub"], ALONE, times[ALONE], seconds=0.25)


def _new(real: RealAgents, probe: Probe) -> float:
    """After a pause, as between two of a person's sessions: until the agents are quiet."""
    quiet, deadline = 0, time.monotonic() + 30
    while quiet < 6 and time.monotonic() < deadline:
        before = cpu_seconds(processes := real.processes())
        time.sleep(0.25)
        quiet = quiet + 1 if cpu_seconds(processes) - before < 0.05 else 0
    return seconds(lambda: probe.call("session/new", place(real)))


def blank_sessions() -> Iterator[Figure]:
    with scratch_hub() as hub:
        with hub.target("stdio").connect(TIMEOUT_SECONDS) as client:
            for _ in range(_BLANK_SESSIONS):
                client.new_session()
            client.created.clear()  # They are left, not deleted.
        left_at = time.monotonic()
        while _has_agents(str(hub.home.root)) and time.monotonic() < left_at + 60:
            time.sleep(0.25)
        work = f"{_BLANK_SESSIONS} sessions opened and left blank"
        yield at_most(f"{work}: until their agents end", time.monotonic() - left_at, 30, unit="s")
        yield at_most(f"{work}: listed", len(hub.call("session/list")["sessions"]), 0, unit="rows")


def _has_agents(home: str) -> bool:
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if any(word.startswith(f"{home}/keepers") for word in process.cmdline()):
                return True
    return False
