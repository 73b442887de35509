"""Real agents on the scripted model, alone and behind a hub, as an editor would start them."""

import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import pytest

from acphub.protocol.jsonrpc import Json
from acphub.stress.probes.probe import Probe
from acphub.stress.probes.stdio import StdioProbeLink
from acphub.stress.scratch import ACPHUB
from bench.harness import Missing
from tests.support.real_agents import PROGRAMS, RealAgents

ALONE = "the agent alone"
_TIMEOUT_SECONDS = 600
_ARGUMENTS = {"opencode": ["acp"]}


@contextmanager
def real_agent(folder: Path, name: str, scenarios: Json | None = None) -> Iterator[RealAgents]:
    with ExitStack() as stack:
        try:
            real = stack.enter_context(RealAgents(folder / name, [name], scenarios))
        except pytest.skip.Exception as skipped:
            raise Missing(f"{name} {skipped}") from None
        yield real


def commands(real: RealAgents) -> dict[str, list[str]]:
    """What an editor runs for the agent through acphub, and for the agent alone."""
    [name] = real.names
    alone = [str(real.root / "bin" / PROGRAMS[name][0]), *_ARGUMENTS.get(name, [])]
    return {"acphub": [*ACPHUB, "acp", "--agent", name], ALONE: alone}


def place(real: RealAgents) -> Json:
    return {"cwd": str(real.project), "mcpServers": []}


@contextmanager
def editor(command: list[str], environment: Mapping[str, str]) -> Iterator[Probe]:
    """A stock client that has sent `initialize`."""
    with closing(StdioProbeLink(command, environment)) as link:
        probe = Probe(link, time.monotonic() + _TIMEOUT_SECONDS)
        probe.call("initialize", {"protocolVersion": 1, "clientCapabilities": {}})
        yield probe
