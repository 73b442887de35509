"""Agents are offered all that the hub can show, and each client gets the form that it declared."""

import pytest

from tests.editors.editor import ZED, started
from tests.support.hub import ACPHUB
from tests.support.raw import Failed
from tests.support.scripted_agent import steps, text_block

ENTRIES = [{"content": "Look", "priority": "high", "status": "pending"}]
OPTIONS = [{"optionId": "yes", "name": "Yes", "kind": "allow_once"}]
CALL = {"toolCallId": "ls", "title": "List the files"}


def update(kind, **fields):
    return ["update", {"sessionUpdate": kind, **fields}]


def of_child(kind, **fields):
    params = {"sessionId": "child", "update": {"sessionUpdate": kind, **fields}}
    return ["notify", "session/update", params]


DELEGATING = steps(
    update("subagent_update", sessionId="child", title="Explore", state={"state": "running"}),
    of_child("agent_message_chunk", content=text_block("I look around")),
    of_child("tool_call", **CALL),
    [
        "request",
        "session/request_permission",
        {"sessionId": "child", "toolCall": CALL, "options": OPTIONS},
    ],
    update("subagent_update", sessionId="child", state={"state": "idle", "stopReason": "end_turn"}),
)


def told(client, parent):
    return [
        (m["params"]["sessionId"].replace(parent, "parent"), m["params"]["update"]["sessionUpdate"])
        for m in client.seen
        if m.get("method") == "session/update" and "commands" not in str(m)
    ]


async def test_each_client_gets_its_own_form_whoever_made_the_session(hub):
    bare, zed = await hub.connect(), await hub.connect(clientCapabilities=ZED)
    session = await bare.new()
    offered = hub.received("initialize")[0]["params"]["clientCapabilities"]
    assert (offered["subagents"], offered["plan"]) == ({}, {})
    assert offered["session"].items() >= ZED["session"].items()
    await zed.load(session)
    actions = [
        update("notice", severity="warning", title="Slow today", description="Be patient"),
        update("plan_update", plan={"type": "items", "planId": "a", "entries": ENTRIES}),
        update("plan_update", plan={"type": "markdown", "planId": "b", "content": "1. Look"}),
        update("plan_update", plan={"type": "markdown", "planId": "b", "content": "1. Look twice"}),
        update("compaction_update", compactionId="c", status="in_progress"),
        update("compaction_summary_chunk", compactionId="c", content=text_block("In short")),
        update("compaction_update", compactionId="c", status="completed"),
    ]
    said = await bare.prompt(session, steps(*actions, ["say", "end"]))
    await zed.hear("end")
    assert zed.updates()[-8:-1] == [sent for _, sent in actions]
    assert said == ["\n\n> Slow today\n> Be patient\n\n", "\n\n1. Look", " twice", "end"]
    assert bare.updates("plan") == [{"sessionUpdate": "plan", "entries": ENTRIES}]
    [began], [done] = bare.updates("tool_call"), bare.updates("tool_call_update")
    assert (began["status"], done["status"]) == ("in_progress", "completed")
    assert done["content"][0]["content"]["text"] == "In short"
    shown = hub.acphub("show", session).stdout
    after_prompt = shown.rpartition('"end"]]')[2]
    assert all(text in after_prompt for text in ("Slow today", "Look twice", "compacted"))


async def test_a_subagent_is_a_linked_session_whose_permissions_arrive(hub):
    zed, bare = await hub.connect(clientCapabilities=ZED), await hub.connect()
    parent = await zed.new()
    await bare.load(parent)
    zed.start(parent, DELEGATING)
    ask = await zed.asked()
    assert (ask["params"]["sessionId"], (await bare.asked())["params"]["sessionId"]) == (
        "child",
        parent,
    )
    assert told(zed, parent) == [
        ("parent", "subagent_update"),
        ("child", "agent_message_chunk"),
        ("child", "tool_call"),
    ]
    assert [call["title"] for call in bare.updates("tool_call")] == ["Explore", "List the files"]
    assert {session for session, _ in told(bare, parent)} == {"parent"}
    zed.notify("session/cancel", sessionId="child")
    hub.restart()

    zed = await hub.connect(clientCapabilities=ZED)
    await zed.load(parent)
    assert ("child", "tool_call") in told(zed, parent)
    zed.choose(await zed.asked(), "yes")
    await zed.call("_acphub/wait", sessionIds=[parent])
    assert [m["params"]["sessionId"] for m in hub.received("session/cancel")] == ["child"]
    [child] = (await zed.call("session/list", {"parent": parent}))["sessions"]
    assert (child["sessionId"], child["title"]) == ("child", "Explore")
    assert [row["sessionId"] for row in (await zed.call("session/list"))["sessions"]] == [parent]
    assert "I look around" in hub.acphub("show", "child").stdout
    planning = zed.call("session/set_mode", sessionId="child", modeId="plan")
    for refused in (planning, zed.prompt("child", "hello")):
        with pytest.raises(Failed, match="subagent") as refusal:
            await refused
        assert refusal.value.code == -32602


async def test_two_sessions_subagents_may_have_one_id(hub):
    zed = await hub.connect(clientCapabilities=ZED)
    for _ in range(2):
        turn = zed.start(await zed.new(), DELEGATING)
        ask = await zed.asked()
        assert ask["params"]["sessionId"] == zed.updates("subagent_update")[-1]["sessionId"]
        zed.choose(ask, "yes")
        await zed.result(turn)
    assert len({it["sessionId"] for it in zed.updates("subagent_update")}) == 2
    assert zed.said().count("I look around") == 2


async def test_a_boolean_option_is_a_choice_for_a_client_that_knows_no_others(hub):
    hub.configure(quirks="flag")
    zed, bare = await hub.connect(clientCapabilities=ZED), await hub.connect()
    session = await zed.new()

    def fast(holder):
        return [(it["type"], it["currentValue"]) for it in holder["configOptions"]][-1]

    assert fast(await bare.load(session)) == ("select", "off")
    change = {"sessionId": session, "configId": "fast", "value": "on"}
    assert fast(await bare.call("session/set_config_option", **change)) == ("select", "on")
    assert hub.received("session/set_config_option")[0]["params"]["value"] is True
    assert fast(bare.updates("config_option_update")[-1]) == ("select", "on")
    assert fast(await zed.load(session)) == ("boolean", True)


@pytest.mark.slow
async def test_the_hubs_notes_and_an_earlier_failure_reach_an_editor(hub):
    maker = await hub.connect()
    server = {"name": "tools", "command": "/bin/cat", "args": [], "env": []}
    session = await maker.new(mcpServers=[server])
    with pytest.raises(Failed):
        await maker.prompt(
            session, steps(["respond", {"error": {"code": 1, "message": "No model"}}])
        )
    assert maker.said() == []  # Its own response has told it.
    await maker.call("session/close", sessionId=session)
    hub.stop()
    hub.start()
    zed, bare = await hub.connect(clientCapabilities=ZED), await hub.connect()
    await zed.load(session), await bare.load(session)
    await bare.prompt(session, "hello")
    await zed.hear("hello")
    failure, lost, *_ = [it for it in zed.updates("notice") if it["severity"] != "info"]
    assert (failure["severity"], failure["title"]) == ("error", "The turn failed: No model")
    assert "tools" in str(lost)
    assert ["No model" in bare.said()[0], "tools" in bare.said()[1]] == [True, True]


async def test_emacs_gets_another_clients_turn_as_a_push(hub):
    emacs = await hub.connect(clientInfo={"name": "agent-shell", "version": "1"})
    other, emacs.validates = await hub.connect(), False
    await emacs.prompt(session := await emacs.new(), "mine")
    emacs.seen.clear()
    await other.prompt(session, "theirs")
    await emacs.call("session/set_title", sessionId=session, title="Done")
    assert [
        m["params"].get("update", {}).get("sessionUpdate", m["method"]) for m in emacs.seen[:4]
    ] == [
        "session/push",
        "user_message_chunk",
        "agent_message_chunk",
        "session_push_end",
    ]


async def test_an_open_permission_is_offered_again_at_a_prompt(hub):
    other = await hub.connect()
    session = await other.new()
    other.start(session, steps(["ask"]))
    await other.asked()
    async with started([*ACPHUB, "acp"], hub.environment, hub.state) as editor:
        await editor.call("initialize", protocolVersion=1)
        await editor.load(session)
        dropped = await editor.asked()
        mine = editor.start(session, "mine")
        again = await editor.asked()
        assert (await editor.incoming("$/cancel_request"))["params"]["requestId"] == dropped["id"]
        editor.write({"id": dropped["id"], "result": {"outcome": {"outcome": "cancelled"}}})
        editor.choose(again, "yes")
        await editor.result(mine)
    assert editor.said() == ["yes", "mine"]
