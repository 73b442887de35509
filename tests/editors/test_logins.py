"""A login holds for each process that a client's agent needs, and an entry has one agent."""

import json

import pytest

from tests.editors.editor import started
from tests.support.hub import ACPHUB, SCRIPTED_AGENT
from tests.support.raw import Failed
from tests.support.scripted_agent import steps

GATEWAY = {"providerId": "main", "apiType": "anthropic", "baseUrl": "http://127.0.0.1:1"}
SETUP = ("authenticate", "providers/set", "providers/disable", "logout")


def setup_of_latest_turn(hub):
    """The logins that the process which got the latest prompt has had."""
    pid = hub.received("session/prompt")[-1]["pid"]
    return [m["method"] for m in hub.received() if m["pid"] == pid and m.get("method") in SETUP]


def add_other_agent(hub, quirks=""):
    env = f'{{ AGENT_STATE = {json.dumps(str(hub.state))}, NAME = "other" }}'
    table = f"[agents.other]\ncommand = {json.dumps(SCRIPTED_AGENT)}\nenv = {env}"
    hub.configure(tables=table, quirks=quirks)


async def test_a_second_session_and_a_restarted_agent_get_the_login(hub):
    hub.configure(quirks="login")
    editor, stranger = await hub.connect(), await hub.connect()
    await editor.call("authenticate", methodId="key")
    await editor.call("providers/set", **GATEWAY, headers={"key": "SECRET"})
    first, second = await editor.new(), await editor.new()
    await editor.prompt(second, "hello")
    assert setup_of_latest_turn(hub) == ["authenticate", "providers/set"]

    await editor.prompt(first, "hello")
    with pytest.raises(Failed):
        await editor.prompt(first, steps(["exit", 1]))
    await stranger.prompt(first, "The session keeps its login, whoever prompts")
    assert setup_of_latest_turn(hub) == ["authenticate", "providers/set"]
    with pytest.raises(Failed) as refusal:
        await stranger.new()
    assert refusal.value.code == -32000
    stored = b"".join(file.read_bytes() for file in hub.home.root.glob("*") if file.is_file())
    assert b"SECRET" not in stored


async def test_a_change_reaches_open_sessions_and_a_logout_is_final(hub):
    hub.configure(quirks="login")
    editor = await hub.connect()
    await editor.call("authenticate", methodId="key")
    first, second = await editor.new(), await editor.new()
    await editor.call("providers/set", **GATEWAY)
    for session in (first, second):
        await editor.prompt(session, "hello")
        assert setup_of_latest_turn(hub) == ["authenticate", "providers/set"]
    await editor.call("logout")
    for refused in (editor.new(), editor.prompt(first, "hello")):
        with pytest.raises(Failed) as refusal:
            await refused
        assert refusal.value.code == -32000


async def test_an_editors_login_outlives_a_restart_of_the_hub(hub):
    hub.configure(quirks="login")
    async with started([*ACPHUB, "acp"], hub.environment, hub.state) as editor:
        await editor.call("initialize", protocolVersion=1)
        await editor.call("authenticate", methodId="key")
        await editor.call("providers/set", **GATEWAY)
        await editor.prompt(first := await editor.new(), "hello")
        await editor.call("session/close", sessionId=first)
        hub.restart()
        for session in (first, await editor.new()):
            await editor.prompt(session, "hello")
            assert setup_of_latest_turn(hub) == ["authenticate", "providers/set"]


async def test_a_session_never_falls_back_to_the_default_endpoint(hub):
    editor = await hub.connect()
    await editor.call("providers/set", **GATEWAY)
    await editor.prompt(session := await editor.new(), "hello")
    await editor.call("session/close", sessionId=session)
    hub.stop()
    hub.start()
    other = await hub.connect()
    with pytest.raises(Failed, match="providers/set"):
        await other.prompt(session, "This must not leave the gateway")
    assert len(hub.received("session/prompt")) == 1
    await other.call("providers/set", **GATEWAY)
    await other.prompt(session, "hello")
    assert setup_of_latest_turn(hub) == ["providers/set"]


async def test_a_logins_question_carries_the_clients_request_id(hub):
    editor = await hub.connect(clientCapabilities={"elicitation": {"url": {}}})
    editor.write({"id": "mine", "method": "authenticate", "params": {"methodId": "browser"}})
    question = await editor.incoming("elicitation/create")
    assert question["params"]["requestId"] == "mine"
    editor.write({"id": question["id"], "result": {"action": "accept"}})
    assert await editor.result("mine") == {}
    await editor.new(), await editor.new()
    assert len(hub.received("authenticate")) == 1  # The agent has stored it. No second browser.


async def test_an_entry_sees_and_reaches_only_its_agent(hub):
    add_other_agent(hub)
    anyone, entry = await hub.connect(), await hub.connect({"agent": "scripted"})
    mine, theirs = await entry.new(), await anyone.new({"agent": "other"})
    assert [row["sessionId"] for row in (await entry.call("session/list"))["sessions"]] == [mine]
    assert len((await anyone.call("session/list"))["sessions"]) == 2
    for refused in (entry.load(theirs), entry.prompt(theirs, "hello")):
        with pytest.raises(Failed) as refusal:
            await refused
        assert refusal.value.code == -32002
    await entry.call("session/delete", sessionId=theirs)
    assert await anyone.prompt(theirs, "still here") == ["still here"]


async def test_a_login_goes_to_the_clients_own_agent_whichever_was_last(hub):
    add_other_agent(hub)
    client = await hub.connect()
    theirs = await client.new({"agent": "other"})
    await client.call("providers/set", **GATEWAY)
    await client.prompt(theirs, "hello")
    assert setup_of_latest_turn(hub) == []
    await client.prompt(await client.new(), "hello")
    assert setup_of_latest_turn(hub) == ["providers/set"]


async def test_the_remembered_greeting_fits_the_asking_client(hub):
    for able in [{}, {"elicitation": {"url": {}}}] * 2:
        methods = (await hub.connect(clientCapabilities=able)).greeting["authMethods"]
        assert ("browser" in [method["id"] for method in methods]) == bool(able)
