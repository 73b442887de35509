"""What new, load and resume ask for reaches the agent."""

import pytest

from tests.support.raw import Failed
from tests.support.scripted_agent import steps

EXTENDED = """
[agents.preset]
extends = "scripted"
options = { mode = "plan", model = "LARGE" }
mcp_servers.tools.command = ["/bin/cat"]
mcp_servers.docs.url = "http://127.0.0.1:1"
"""


async def state_of(client, session):
    return (await client.call("_test/echo", sessionId=session))["state"]


async def test_a_load_replaces_the_folders(hub):
    editor, page = await hub.connect(), await hub.connect({"events": True})
    session = await editor.new(additionalDirectories=["/usr", "/etc"])

    async def reopen(client, **params):
        await client.call("session/load", sessionId=session, cwd="/", mcpServers=[], **params)
        await client.prompt(session, "hello")
        pid = hub.received("session/prompt")[-1]["pid"]
        [setup] = [m["params"] for m in hub.received() if m["pid"] == pid and "cwd" in m["params"]]
        [row] = (await client.call("session/list"))["sessions"]
        assert row.get("additionalDirectories", []) == setup.get("additionalDirectories", [])
        return row.get("additionalDirectories", [])

    assert await reopen(editor, additionalDirectories=["/usr", "/etc"]) == ["/usr", "/etc"]
    assert await reopen(editor, additionalDirectories=["/usr"]) == ["/usr"]
    assert await reopen(page) == ["/usr"]
    assert await reopen(editor) == []
    assert len(hub.received("session/resume")) == 2


async def test_a_folder_removed_during_a_turn_is_closed_before_the_next(hub):
    editor = await hub.connect()
    session = await editor.new(additionalDirectories=["/usr"])
    editor.start(session, steps(["say", "working"], ["gate", "open"]))
    await editor.hear("working")
    await editor.load(session)
    queued = editor.start(session, "next")
    hub.open_gate("open")
    await editor.result(queued)
    [resumed] = hub.received("session/resume")
    assert not resumed["params"].get("additionalDirectories")
    assert hub.received("session/prompt")[-1]["pid"] == resumed["pid"]


@pytest.mark.parametrize("is_running", [True, False])
async def test_a_resume_applies_its_options_and_sends_the_commands(hub, is_running):
    maker, editor = await hub.connect(), await hub.connect()
    await maker.prompt(session := await maker.new(), "hello")
    if not is_running:
        await maker.call("session/close", sessionId=session)
    wanted = [{"configId": "model", "value": "large"}, {"configId": "unknown", "value": "x"}]
    result = await editor.call("session/resume", sessionId=session, cwd="/", configOptions=wanted)
    assert result["configOptions"][0]["currentValue"] == "large"
    assert await state_of(editor, session) == ["ask", "large"]
    assert editor.updates("available_commands_update")[0]["availableCommands"][0]["name"] == "hello"


async def test_an_agents_table_sets_options_and_mcp_servers(hub):
    hub.configure(tables=EXTENDED)
    editor = await hub.connect({"agent": "preset"})
    docs = {"name": "docs", "command": "/bin/true", "args": [], "env": []}
    made = await editor.call("session/new", cwd="/", mcpServers=[docs])
    session = made["sessionId"]
    assert (made["modes"]["currentModeId"], made["configOptions"][0]["currentValue"]) == (
        "plan",
        "large",
    )
    await editor.prompt(session, "hello")
    await editor.call("session/close", sessionId=session)
    assert await state_of(editor, session) == ["plan", "large"]
    for method in ("session/new", "session/resume"):
        servers = hub.received(method)[0]["params"]["mcpServers"]
        assert {it["name"]: it["command"] for it in servers} == {
            "tools": "/bin/cat",
            "docs": "/bin/true",
        }
    chosen = await editor.new(configOptions=[{"configId": "model", "value": "small"}])
    assert await state_of(editor, chosen) == ["plan", "small"]


async def test_an_option_that_the_agent_lacks_fails_the_new_session(hub):
    hub.configure(tables=EXTENDED.replace("plan", "plam"))
    editor = await hub.connect({"agent": "preset"})
    with pytest.raises(Failed, match=r"agents.preset.options.*'plam'.*ask, plan"):
        await editor.new()
    assert (await editor.call("session/list"))["sessions"] == []


@pytest.mark.parametrize(
    ("method", "params"),
    [
        ("session/set_title", {"title": " \n"}),
        ("session/load", {"cwd": "project", "mcpServers": []}),
        ("session/resume", {"cwd": "/", "additionalDirectories": ["lib"]}),
        ("session/new", {"cwd": "/", "mcpServers": [], "additionalDirectories": ["lib"]}),
        ("session/list", {"cwd": "project"}),
    ],
)
async def test_an_empty_title_and_a_relative_folder_are_refused(hub, method, params):
    editor = await hub.connect()
    with pytest.raises(Failed) as refusal:
        await editor.call(method, sessionId=await editor.new(), **params)
    assert refusal.value.code == -32602
