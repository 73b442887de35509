"""Telling each real agent's work from its helpers and MCP servers."""

import sys

import psutil
import pytest

from acphub.agents.keeper.wire import MARKER
from acphub.agents.process import AgentProcess
from acphub.home import Home
from tests.support.processes import command_of, until
from tests.support.raw import RawClient
from tests.support.real_agents import NAMES

pytestmark = [pytest.mark.lane, pytest.mark.parametrize("agent", NAMES)]

MCP_SERVER = """
import json, sys
info = {"name": "m", "version": "1"}
hello = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}
answers = {"initialize": {"result": hello}, "tools/list": {"result": {"tools": []}}}
for call in map(json.loads, sys.stdin):
    if "id" in call:
        answer = answers.get(call["method"], {"error": {"code": -32601, "message": "Unknown"}})
        print(json.dumps({"jsonrpc": "2.0", "id": call["id"], **answer}), flush=True)
"""


async def own_work(real):
    """As the hub would find it, with a handle that leaves the keeper's link alone."""
    pid = real.json("info", "s")[0]["agentPid"]
    id = psutil.Process(pid).environ()[MARKER].rpartition("/")[2]
    process = AgentProcess(Home(real.root / "hub").keepers, id, 0, None)
    process.pid, process.delivered = pid, 1
    return await process.own_work()


async def test_only_a_running_command_is_work(real, agent):
    real.acphub("up")
    client = await RawClient.connect(Home(real.root / "hub").socket)
    await client.call("initialize", {"env": real.env, "agent": agent}, protocolVersion=1)
    # As through npx: the server itself is a grandchild, and may start after the first prompt.
    args = ["-c", 'sleep 1; "$0" -ISc "$1"; true', sys.executable, MCP_SERVER]
    server = {"name": "m", "command": "/bin/sh", "args": args, "env": []}
    ours = {"name": "s", "agent": agent} | ({} if agent == "pi" else {"policy": "allow-all"})
    await client.new(ours, cwd=str(real.project), mcpServers=[server])
    client.close()

    real.acphub("send", "s", "[mock:work]")
    if agent != "pi":  # It takes no MCP servers.
        await until(lambda: any("-ISc" in command_of(each) for each in real.processes()))
    assert await own_work(real) == []

    real.acphub("send", "s", "--detach", "[mock:sleep]")
    await until(lambda: ["sleep", "45"] in map(command_of, real.processes()))
    assert await own_work(real) == ["sleep"]
