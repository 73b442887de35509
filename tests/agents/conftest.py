import asyncio
import os
import sys
import textwrap

import psutil
import pytest

from acphub.agents.process import AgentProcess, keeper_ids, stop_unclaimed
from acphub.agents.registry import Launch
from tests.support.processes import until


class Recorder:
    """A listener that keeps what it hears."""

    def __init__(self):
        self.data = bytearray()
        self.exit = asyncio.get_running_loop().create_future()
        self.process = None
        self.start = 0
        self.acknowledges = True

    def output(self, data):
        assert not self.exit.done()
        self.data += data
        if self.acknowledges and b"\n" in data:
            self.process.acknowledge(self.start + self.data.rfind(b"\n") + 1)

    def exited(self, exit):
        self.exit.set_result(exit)

    async def lines(self, count):
        await until(lambda: self.data.count(b"\n") >= count)
        return bytes(self.data).splitlines()

    @property
    def keeper(self):
        return psutil.Process(self.process.pid).parent()


class Keepers:
    """Starts Python snippets as agents, in a folder too long for a socket's name."""

    def __init__(self, root):
        self.cwd = root
        self.directory = root / ("a long name " * 10)
        self.directory.mkdir()
        self.processes = []

    async def start(self, code, env=None):
        source = "import os, signal, subprocess, sys, time\n" + textwrap.dedent(code)
        argv = [sys.executable, "-ISuc", source]
        return await self.launch(Launch("snippet", argv, {"PATH": os.defpath, **(env or {})}))

    async def launch(self, launch, cwd=None):
        heard = Recorder()
        heard.process = await AgentProcess.start(
            self.directory, launch, str(cwd or self.cwd), heard
        )
        self.processes.append(heard.process)
        return heard

    async def adopt(self, id, offset):
        heard = Recorder()
        heard.start = offset
        heard.process = await AgentProcess.adopt(self.directory, id, offset, heard)
        if heard.process is None:
            return None
        self.processes.append(heard.process)
        return heard


@pytest.fixture
async def keepers(tmp_path):
    keepers = Keepers(tmp_path)
    yield keepers
    for process in keepers.processes:
        process.detach()
    for id in keeper_ids(keepers.directory):
        await stop_unclaimed(keepers.directory, id)
    await until(lambda: not list(keepers.directory.iterdir()))
