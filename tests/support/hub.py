"""A real hub in a scratch folder, with the scripted agent as its default."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

from acphub.stress.scratch import ACPHUB, ScratchHub
from acphub.workspace.snapshots.tracker import tracker_folder
from tests.support import schema
from tests.support.raw import RawClient

_CHECKOUT = Path(__file__).resolve().parents[2]
SCRIPTED_AGENT = [sys.executable, "-I", "-S", str(Path(__file__).with_name("scripted_agent.py"))]


class TestHub(ScratchHub):
    """See `ScratchHub` for `start`, `stop`, `call`, `url`, `token`, `home` and `environment`."""

    __test__ = False

    def __init__(self, folder):
        super().__init__(folder)
        self.state = folder / "agent"
        self.state.mkdir()
        self.clients = []
        self.configure()

    def configure(self, top="", tables="", quirks=""):
        """Write config.toml. The hub reads it again by itself."""
        self.home.config.write_text(
            f'default_agent = "scripted"\n{top}\n[agents.scripted]\n'
            f"command = {json.dumps(SCRIPTED_AGENT)}\n"
            f'env = {{ AGENT_STATE = {json.dumps(str(self.state))}, AGENT_QUIRKS = "{quirks}" }}\n'
            f"{tables}\n"
        )

    async def connect(self, ours=None, **params):
        """An initialized `RawClient`. `ours` is its `_meta.acphub`."""
        ours = {"condensed": False} | (ours or {})  # So that `said` has each chunk of a replay.
        client = await RawClient.connect(self.home.socket)
        self.clients.append(client)
        client.greeting = await client.call("initialize", ours, **{"protocolVersion": 1} | params)
        return client

    def acphub(self, *arguments, **options):
        """Run a command, and return the finished process."""
        options = {"env": self.environment, "cwd": self.home.root.parent, "input": ""} | options
        return subprocess.run([*ACPHUB, *arguments], capture_output=True, text=True, **options)

    def kill(self):
        os.kill(self.pid, signal.SIGKILL)
        self._process.wait()

    def restart(self):
        """As `acphub restart`: the agents go on."""
        self.call("_acphub/stop", {"keepAgents": True})
        self._process.wait()
        self.start()

    def open_gate(self, name):
        (self.state / name).touch()

    def received(self, method=None):
        """What the scripted agents were sent, each with the `pid` that got it."""
        log = self.state / "received.jsonl"
        lines = log.read_text().split("\n")[:-1] if log.exists() else []
        return [m for m in map(json.loads, lines) if method in (None, m.get("method"))]

    def log(self):
        return self.home.log.read_text()

    def check(self):
        """Assert that the hub sent its agents valid ACP, and logged no fault of its own."""
        for message in self.received():
            schema.check(message)
        assert "Traceback" not in self.log(), self.log()
        assert not tracker_folder(self.home.trackers, _CHECKOUT).exists(), "It read the checkout."
