"""Agents that start other agents, and the limits that the hub sets them."""

import asyncio
import json

import pytest

from acphub.client import RpcError, connect
from acphub.protocol import delegation
from tests.support.asking import NIGHT, answers, runs
from tests.support.repository import Repo
from tests.support.scripted_agent import steps

STALLS = steps(["gate", "never"])


@pytest.fixture
async def client(hub):
    async with connect(home=hub.home.root, asks=False) as client:
        yield client


async def as_agent_of(client, session, method, /, **params):
    """What `acphub mcp` sends when it runs under this session's agent."""
    pid = (await client.info(session)).agent_pid
    return (await client.request(method, {"pid": pid, "cwd": "/"} | params))["sessionId"]


async def start(client, parent, prompt="hello", **params):
    return await as_agent_of(client, parent, delegation.START, prompt=prompt, **params)


@pytest.mark.slow
async def test_an_agent_outside_the_hub_has_another_work_for_it(hub, tools):
    hub.configure(tables=NIGHT)
    hub.acphub("run", "--name", "mine", "--policy", "allow-all", "hello", check=True)
    async with tools("--control", "--policy", "night") as mcp:
        child = (await mcp.json("start", prompt="Review this", name="review"))["session"]
        [report] = (await mcp.json("wait", sessions=["review"]))["sessions"]
        assert (report["outcome"], report["answer"]) == ("done", "Review this")

        await mcp.json("prompt", session=child, prompt=steps(runs("pytest"), runs("make")))
        [report] = (await mcp.json("wait", sessions=[child], seconds=600))["sessions"]
        assert (report["status"], report["needsPerson"]) == ("waiting", ["make"])

        await mcp.json("prompt", session=child, prompt="queued")
        await mcp.json("cancel", session=child)
        await mcp.json("prompt", session=child, prompt=STALLS)
        [report] = (await mcp.json("wait", sessions=[child], seconds=0.1))["sessions"]
        assert report["status"] == "running"

        assert "only read" in await mcp.text("prompt", fails=True, session="mine", prompt="x")
        assert "only read" in await mcp.text("cancel", fails=True, session="mine")
        assert "policy" in await mcp.text("start", fails=True, prompt="x", policy="allow-all")
    assert "queued" not in json.dumps(hub.received("session/prompt"))


async def test_a_child_is_bound_by_its_parents_policy_and_outlives_it(hub, client, tmp_path):
    hub.configure(tables=NIGHT)
    parent = await client.new_session(tmp_path, name="parent", policy="allow-all")
    script = steps(runs("make"), ["gate", "go"], runs("git push"), runs("make"))
    child = await start(client, "parent", script, policy="deny-all")
    row = (await client.info(child)).row
    assert (row.started_by, row.cwd, row.parent) == (parent.id, str(tmp_path), None)
    async for item in (await client.load_session(child, position=0)).updates():
        if "optionId" in getattr(getattr(item, "content", None), "text", "")[:60]:
            break

    await parent.set_policy("night")
    hub.open_gate("go")
    assert (await client.wait(child))[0].status == "waiting"
    assert answers(hub) == ["yes", "no"]
    with pytest.raises(RpcError, match="cannot be allowed more"):
        await (await client.load_session(child)).set_policy("allow-reads")
    with pytest.raises(RpcError, match="only read"):
        await as_agent_of(client, child, delegation.PROMPT, session="parent", prompt="x")

    assert child in hub.acphub("show", "parent").stdout
    await parent.delete()
    assert (await client.info(child)).row.started_by == parent.id


async def test_depth_and_number_are_limited_even_for_calls_made_at_once(hub, client):
    hub.configure(tables="[limits]\nmax_children = 2\nmax_children_an_hour = 3")
    await client.new_session(name="root")
    child = await start(client, "root")
    grandchild = await start(client, child)
    with pytest.raises(RpcError, match="max_child_depth"):
        await start(client, grandchild)
    await client.wait(child, grandchild)

    await as_agent_of(client, "root", delegation.PROMPT, session=grandchild, prompt=STALLS)
    tries = (start(client, "root", STALLS) for _ in range(4))
    results = await asyncio.gather(*tries, return_exceptions=True)
    assert sorted(getattr(it, "reason", "") for it in results) == ["", "limit", "limit", "limit"]
    with pytest.raises(RpcError, match=r"max_children\)"):
        await as_agent_of(client, "root", delegation.PROMPT, session=child, prompt="x")

    await as_agent_of(client, "root", delegation.CANCEL, session=grandchild)
    await client.wait(grandchild)
    await asyncio.to_thread(hub.restart)
    with pytest.raises(RpcError, match="max_children_an_hour"):
        await start(client, "root")
    await client.new_session(name="other")
    assert await start(client, "other")


async def test_a_child_of_the_same_agent_goes_to_its_parents_endpoint(hub, client):
    editor = await hub.connect()
    gateway = {"providerId": "main", "apiType": "anthropic", "baseUrl": "http://127.0.0.1:1"}
    await editor.call("providers/set", **gateway)
    await client.wait(await start(client, await editor.new()))
    [prompt] = hub.received("session/prompt")
    assert [m["params"] for m in hub.received("providers/set") if m["pid"] == prompt["pid"]] == [
        gateway
    ]


async def test_one_setting_gives_an_agent_the_server(hub, client):
    hub.configure(tables='mcp = "control"')
    await client.new_session()
    [server] = hub.received("session/new")[0]["params"]["mcpServers"]
    assert (server["name"], server["args"][-2:]) == ("acphub", ["mcp", "--control"])
    assert {"name": "ACPHUB_HOME", "value": str(hub.home.root)} in server["env"]


async def test_a_child_can_have_a_worktree(client, tmp_path):
    repo = Repo.create(tmp_path / "repo", {"a.txt": "one\n"})
    await client.new_session(repo.root, name="parent")
    child = await start(client, "parent", steps(["shell", "echo two > a.txt"]), worktree=True)
    [row] = await client.wait(child)
    assert row.branch and row.started_by and repo.read("a.txt") == "one\n"


@pytest.mark.slow
async def test_a_wait_holds_up_no_other_call_and_outlasts_a_restart(hub, tools):
    async with tools("--control") as mcp:
        child = (await mcp.json("start", prompt=steps(["gate", "go"], ["say", "Fine."])))["session"]
        waiting = asyncio.create_task(mcp.json("wait", sessions=[child]))
        assert (await mcp.json("list"))["sessions"][0]["status"] == "running"
        await asyncio.to_thread(hub.acphub, "restart", check=True)
        hub.open_gate("go")
        assert (await waiting)["sessions"][0]["answer"] == "Fine."
