"""One client never ends another's work, and the hub ends none in silence."""

import asyncio

import pytest

from tests.support.processes import alive, until
from tests.support.raw import Failed
from tests.support.scripted_agent import steps

WORKING = steps(["say", "on"], ["gate", "g"], ["say", "done"])
SERVER = ["spawn", "sleep", "300"]
OPEN_CALL = ["update", {"sessionUpdate": "tool_call", "toolCallId": "c", "title": "Build"}]
GATEWAY = {"providerId": "main", "apiType": "anthropic", "baseUrl": "http://127.0.0.1:1"}
SERVERS = [{"name": "docs", "command": "/bin/true", "args": [], "env": []}]


async def test_an_editor_that_closes_a_thread_ends_only_its_own_prompts(hub):
    script, editor = await hub.connect(), await hub.connect()
    assert "close" not in editor.greeting["agentCapabilities"]["sessionCapabilities"]
    session = await script.new()
    turns = [script.start(session, WORKING), script.start(session, "queued")]
    await script.hear("on")
    await editor.load(session)
    own = editor.start(session, "the editor's")
    await editor.call("session/close", sessionId=session)
    assert await editor.result(own) == {"stopReason": "cancelled"}
    hub.open_gate("g")
    assert [await script.result(turn) for turn in turns] == [{"stopReason": "end_turn"}] * 2
    assert script.said() == ["on", "done", "queued"]
    assert not hub.received("session/cancel")


async def test_an_editor_that_quits_ends_not_even_its_own_turn(hub):
    editor, watcher = await hub.connect(), await hub.connect()
    session = await editor.new()
    await watcher.load(session)
    editor.start(session, WORKING)
    editor.start(session, "queued")
    await watcher.hear("on")
    editor.close()
    await until(lambda: hub.call("_acphub/status")["connections"] == 2)
    hub.open_gate("g")
    await watcher.hear("queued")


async def test_the_command_closes_all(hub):
    client = await hub.connect()
    session = await client.new()
    turns = [client.start(session, WORKING), client.start(session, "queued")]
    await client.hear("on")
    hub.acphub("close", session)
    assert [await client.result(turn) for turn in turns] == [{"stopReason": "cancelled"}] * 2
    assert await client.status(session) == "closed"


@pytest.mark.parametrize("work", [SERVER, OPEN_CALL])
async def test_an_agent_with_work_outlasts_idleness_new_mcp_servers_and_new_folders(hub, work):
    hub.configure(tables="[limits]\nidle_seconds = 0.1")
    client = await hub.connect({"events": True})
    busy = await client.new()
    await client.prompt(busy, steps(work))
    await client.prompt(await client.new(), "hi")
    kept, idle = [message["pid"] for message in hub.received("session/prompt")]
    await until(lambda: not alive(idle))
    await asyncio.sleep(0.3)
    added = {"mcpServers": SERVERS, "additionalDirectories": ["/usr"]}
    await client.call("session/load", sessionId=busy, cwd="/", **added)
    await client.prompt(busy, "again")
    assert hub.received("session/prompt")[-1]["pid"] == kept
    [note] = client.events("noted")
    assert note["text"].endswith("gets the new MCP servers and folders once that has ended.")


@pytest.mark.parametrize(("work", "name"), [(SERVER, "sleep"), (OPEN_CALL, "Build")])
@pytest.mark.parametrize("taken", ["folder", "login"])
async def test_it_is_neither_ended_nor_prompted_with_what_was_taken_away(hub, work, name, taken):
    editor = await hub.connect()
    session = await editor.new({"name": "job"}, additionalDirectories=["/usr"])
    await editor.prompt(session, steps(work))
    await (editor.load(session) if taken == "folder" else editor.call("providers/set", **GATEWAY))
    for _ in range(2):
        with pytest.raises(Failed, match=rf"{taken}.* would end: {name}\..*acphub close job"):
            await editor.prompt(session, "refused")
    [first] = hub.received("session/prompt")
    assert alive(first["pid"])
    hub.acphub("close", "job")
    assert "again" in await editor.prompt(session, "again")
    assert not alive(first["pid"])


@pytest.mark.parametrize(("work", "name"), [(SERVER, "sleep"), (OPEN_CALL, "Build")])
async def test_work_outlasts_a_stock_close_and_a_stop_that_ends_it_says_so(hub, work, name):
    client = await hub.connect({"events": True})
    session = await client.new()
    servers = await client.prompt(session, steps(work))
    pids = [hub.received("session/prompt")[0]["pid"], *map(int, servers)]
    await client.call("session/close", sessionId=session)
    assert all(map(alive, pids))
    await client.load(session)
    await client.call("session/close", {"all": True}, sessionId=session)
    assert not any(map(alive, pids))
    assert client.events("noted")[-1]["text"].endswith(f"closed. That also ends: {name}.")


async def test_a_hub_that_restarts_counts_no_idle_time(hub):
    lingering = 'notify = ["sleep", "60"]'  # The hub waits a moment for it before it ends.
    hub.configure(lingering)
    client = await hub.connect()
    await client.prompt(await client.new(), "hi")
    hub.configure(f"{lingering}\nlimits.idle_seconds = 0.001")  # For a count that begins anew.
    hub.call("_acphub/stop", {"keepAgents": True})
    await until(lambda: not alive(hub.pid))
    hub.configure()
    hub.start()
    assert alive(hub.received("session/prompt")[0]["pid"])
    assert hub.call("_acphub/status")["agents"] == 1
