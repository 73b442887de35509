"""Clients of protocol version 2, beside others of version 1. Each message is checked by schema."""

import pytest

from tests.editors.editor import started
from tests.support.hub import ACPHUB
from tests.support.raw import Failed
from tests.support.scripted_agent import steps

HELLO = {"protocolVersion": 2, "info": {"name": "two", "version": "1"}}
START = {"type": "start"}


def states(client):
    return [it.get("stopReason") or it["state"] for it in client.updates("state_update")]


async def ended(client):
    """The update with which the next turn ends."""
    found = await client.take(lambda m: "stopReason" in m.get("params", {}).get("update", {}))
    return found["params"]["update"]


async def resume(client, session, **params):
    return await client.call("session/resume", sessionId=session, cwd="/", **params)


async def code_of(call):
    with pytest.raises(Failed) as failure:
        await call
    return failure.value.code


async def test_the_greeting_a_login_and_options(hub):
    hub.configure(quirks="login")
    client = await hub.connect(**HELLO, capabilities={"auth": {"terminal": {}}})
    assert client.greeting["capabilities"]["session"]["prompt"] == {"image": {}}
    assert [(it["methodId"], it["type"]) for it in client.greeting["authMethods"]] == [
        ("key", "agent"),
        ("tty", "terminal"),
    ]
    assert await code_of(client.call("authenticate", methodId="key")) == -32601
    await client.call("auth/login", methodId="key")
    server = {"type": "stdio", "name": "files", "command": "/bin/true"}
    made = await client.call("session/new", cwd="/", mcpServers=[server])
    assert hub.received("session/new")[-1]["params"]["mcpServers"] == [
        {"name": "files", "command": "/bin/true", "args": [], "env": []}
    ]
    assert "modes" not in made
    for name, value in ("mode", "plan"), ("model", "large"):
        change = {"sessionId": made["sessionId"], "configId": name, "type": "id", "value": value}
        options = (await client.call("session/set_config_option", **change))["configOptions"]
    assert [(it["configId"], it["currentValue"]) for it in options] == [
        ("mode", "plan"),
        ("model", "large"),
    ]
    assert client.updates("config_option_update")[-1]["configOptions"] == options
    assert hub.received("session/set_mode")[0]["params"]["modeId"] == "plan"
    await client.call("auth/logout")


async def test_a_prompt_is_answered_when_it_enters_the_conversation(hub):
    client = await hub.connect(**HELLO)
    session = await client.new()
    first = await client.result(client.start(session, steps(["gate", "open"], ["say", "one"])))
    queued, withdrawn = client.start(session, "two"), client.start(session, "never")
    client.notify("$/cancel_request", requestId=withdrawn)
    assert await code_of(client.result(withdrawn)) == -32800
    hub.open_gate("open")
    second = await client.result(queued)
    assert client.said() == ["one"]
    await ended(client), await ended(client)
    echoed = [it["messageId"] for it in client.updates("user_message_chunk")]
    assert echoed == [first["messageId"], second["messageId"]]
    assert states(client) == ["running", "end_turn", "running", "end_turn"]


async def test_a_cancel_a_failure_and_a_close_end_in_idle(hub):
    client = await hub.connect(**HELLO)
    session = await client.new()
    await client.result(client.start(session, steps(["gate", "never"])))
    queued = client.start(session, "never")
    client.notify("session/cancel", sessionId=session)
    assert await code_of(client.result(queued)) == -32800
    assert (await ended(client))["stopReason"] == "cancelled"

    error = {"code": -32603, "message": "No model"}
    await client.result(client.start(session, steps(["respond", {"error": error}])))
    assert (await ended(client))["error"] == error

    await client.result(client.start(session, steps(["gate", "never"])))
    await client.call("session/close", sessionId=session)
    assert states(client)[-2:] == ["running", "cancelled"]
    assert await code_of(client.result(client.start(session, "closed"))) == -32002


async def test_a_prompt_with_a_known_key_runs_once(hub):
    client = await hub.connect(**HELLO)
    session = await client.new()
    prompt = {"sessionId": session, "prompt": [{"type": "text", "text": "once"}]}
    first = await client.call("session/prompt", idempotencyKey="k" * 255, **prompt)
    assert await client.call("session/prompt", idempotencyKey="k" * 255, **prompt) == first
    await ended(client)
    hub.restart()
    client = await hub.connect(**HELLO)
    await resume(client, session)
    assert await client.call("session/prompt", idempotencyKey="k" * 255, **prompt) == first
    assert await code_of(client.call("session/prompt", idempotencyKey="", **prompt)) == -32602
    assert len(hub.received("session/prompt")) == 1


async def test_both_versions_share_a_session(hub):
    old, new, late = await hub.connect(), await hub.connect(**HELLO), await hub.connect(**HELLO)
    session = await old.new()
    await resume(new, session)
    turn = old.start(session, steps(["count", 3], ["gate", "open"], ["count", 2], ["ask"]))
    await new.hear("2")
    await resume(late, session)
    hub.open_gate("open")
    ask = await new.asked()
    assert (ask["params"]["title"], ask["params"]["subject"]["type"]) == ("A tool", "tool_call")
    new.choose(ask, "yes")
    assert (await old.result(turn))["stopReason"] == "end_turn"
    await ended(new), await ended(late)
    assert states(new) == ["idle", "running", "requires_action", "running", "end_turn"]
    assert states(late) == states(new)[1:]
    chunks = new.updates("agent_message_chunk") + late.updates("agent_message_chunk")
    assert len({chunk["messageId"] for chunk in chunks}) == 1
    assert old.said() == new.said() == ["0", "1", "2", "0", "1", "yes"]
    assert not any("messageId" in chunk for chunk in old.updates("agent_message_chunk"))


async def test_a_replay_ends_with_its_marker_and_the_state_of_now(hub):
    old, new = await hub.connect(), await hub.connect(**HELLO)
    session = await old.new()
    await old.prompt(session, "one")
    old.start(session, steps(["ask"]))
    await old.asked()
    assert await code_of(resume(new, session, replayFrom={"type": "_later"})) == -32602
    await resume(new, session, replayFrom=START)
    kinds = [it["sessionUpdate"] for it in new.updates() if "commands" not in it["sessionUpdate"]]
    assert kinds == [
        *("user_message", "user_message_chunk", "agent_message", "agent_message_chunk"),
        *("user_message", "user_message_chunk", "replay_complete", "state_update"),
    ]
    assert states(new) == ["requires_action"]
    await resume(new, session)
    assert new.updates()[-2]["availableCommands"][0]["type"] == "command"
    assert len(new.updates("replay_complete")) == 1


async def test_a_replay_has_whole_messages_under_the_ids_that_they_had_live(hub):
    live, late = await hub.connect(**HELLO), await hub.connect({"condensed": None}, **HELLO)
    session = await live.new()
    for _ in range(2):
        await live.result(live.start(session, steps(["count", 3])))
        await ended(live)
    await resume(late, session, replayFrom=START)
    ids = [it["messageId"] for it in live.updates("agent_message_chunk")]
    assert late.said() == ["012", "012"]
    assert [it["messageId"] for it in late.updates("agent_message_chunk")] == ids[::3]


@pytest.mark.slow
async def test_an_editor_notices_nothing_of_a_restart(hub):
    async with started([*ACPHUB, "acp"], hub.environment, hub.state) as editor:
        await editor.call("initialize", **HELLO)
        session = await editor.new()
        script = steps(["count", 2], ["gate", "open"], ["count", 2], ["ask"], ["say", "end"])
        await editor.result(editor.start(session, script))
        queued = editor.start(session, "next")
        await editor.hear("1")
        hub.restart()
        hub.open_gate("open")
        ask = await editor.asked()
        hub.restart()
        editor.choose(ask, "yes")
        await editor.result(queued)
        await ended(editor), await ended(editor)
    assert editor.said() == ["0", "1", "0", "1", "yes", "end", "next"]
    assert len({it["messageId"] for it in editor.updates("agent_message_chunk")}) == 2
    assert len(editor.updates("user_message_chunk")) == 2
    assert states(editor) == [
        *("running", "requires_action", "running", "end_turn"),
        *("running", "end_turn"),
    ]
    assert not editor.updates("replay_complete")
