"""Requests about one session take effect in order, and a fork exists whole or not at all."""

import base64
import json

import pytest

from tests.support.processes import until
from tests.support.raw import Failed
from tests.support.scripted_agent import steps

RECALL = steps(["recall"])


async def closed_session(client, text="first"):
    session = await client.new()
    await client.prompt(session, text)
    await client.call("session/close", {"all": True}, sessionId=session)
    return session


@pytest.mark.parametrize("order", [("set_mode", "prompt"), ("prompt", "set_mode")])
async def test_a_setting_and_a_prompt_reach_a_stopped_agent_as_they_came(hub, order):
    client = await hub.connect()
    session = await closed_session(client)
    params = {"set_mode": {"modeId": "plan"}, "prompt": {"prompt": []}}
    for request in [client.send(f"session/{m}", sessionId=session, **params[m]) for m in order]:
        await client.result(request)
    assert [each["method"] for each in hub.received()[-2:]] == [f"session/{m}" for m in order]


async def test_a_setting_opens_a_closed_session(hub):
    client = await hub.connect()
    session = await closed_session(client)
    await client.call("session/set_mode", sessionId=session, modeId="plan")
    assert await client.status(session) == "idle"


async def test_a_call_that_only_the_agent_knows_writes_nothing(hub):
    client = await hub.connect()
    session = await client.new()
    revision = (await client.call("_acphub/watch"))["revision"]
    for number in range(5):
        assert (await client.call("_test/echo", sessionId=session, n=number))["echo"]["n"] == number
    assert (await client.call("_acphub/watch"))["revision"] == revision


async def test_a_prompt_right_behind_a_fork_is_in_neither_its_history_nor_its_context(hub):
    hub.configure(quirks="slow-fork")
    client, reader = await hub.connect(), await hub.connect()
    parent = await client.new()
    await client.prompt(parent, "shared")
    forking = client.send("session/fork", sessionId=parent, cwd="/")
    turn = client.start(parent, "later")
    await until(lambda: hub.received("session/fork"))
    hub.open_gate("fork")
    fork = (await client.result(forking))["sessionId"]
    await client.result(turn)
    await reader.load(fork)
    assert reader.said() == ["shared"]
    assert json.loads((await reader.prompt(fork, RECALL))[0]) == ["shared", RECALL]


async def test_a_fork_is_nowhere_until_it_is_whole_and_a_kill_leaves_none(hub):
    hub.configure(quirks="slow-resume")
    client = await hub.connect()
    parent = await client.new()
    await client.prompt(parent, "shared")
    client.send("session/fork", {"key": "k", "name": "copy"}, sessionId=parent, cwd="/")
    [resume] = await until(lambda: hub.received("session/resume"))
    with pytest.raises(Failed, match="no session"):
        await client.prompt(resume["params"]["sessionId"], "too early")
    assert len((await client.call("session/list"))["sessions"]) == 1
    hub.kill()
    hub.open_gate("resume")
    hub.start()
    client = await hub.connect()
    assert len((await client.call("session/list"))["sessions"]) == 1
    ours = {"key": "k", "name": "copy"}
    fork = (await client.call("session/fork", ours, sessionId=parent, cwd="/"))["sessionId"]
    assert json.loads((await client.prompt(fork, RECALL))[0]) == ["shared", RECALL]
    assert hub.call("_acphub/status")["sessions"] == 2


@pytest.mark.parametrize(
    "escape", [b"\x1b]0;title\x07", b"\x1b[?25l\x1b[0m", b"\x1b]9;4\x1b\\\x1b(B"]
)
async def test_a_terminal_escape_before_a_message_is_passed_over(hub, escape):
    client = await hub.connect()
    noise = ["raw", base64.b64encode(escape).decode()]
    assert await client.prompt(await client.new(), steps(noise, ["say", "hi"], noise)) == ["hi"]


async def test_a_replay_after_the_answer_to_load_stays_out(hub):
    hub.configure(quirks="no-resume late-replay")
    client = await hub.connect()
    session = await closed_session(client)
    assert await client.prompt(session, steps(["pause", 0.3], ["say", "new"])) == ["new"]


async def test_a_session_of_commands_alone_simply_starts_again(hub):
    client = await hub.connect()
    session = await closed_session(client, "/status")
    assert await client.prompt(session, RECALL) == [json.dumps([RECALL])]


@pytest.mark.parametrize(
    ("calls", "is_allowed"),
    [
        ([{"kind": "read"}], True),
        ([{"kind": "read", "status": "completed"}], False),
        ([{"kind": "read"}, {}], False),
        ([{"kind": "read", "title": "Read a file"}], False),
    ],
)
async def test_allow_reads_takes_a_kind_only_from_the_call_that_is_asked_about(
    hub, calls, is_allowed
):
    start = {"sessionUpdate": "tool_call", "toolCallId": "call", "title": "A tool"}
    script = steps(*(["update", start | call] for call in calls), ["ask", None])
    done = hub.acphub("run", "--policy", "allow-reads", script)
    assert done.returncode == (0 if is_allowed else 4)


async def test_a_policy_that_cannot_restrain_the_agent_is_refused(hub):
    client = await hub.connect({"env": {"AGENT_NAME": "pi-acp"}})
    with pytest.raises(Failed, match="never asks for permission"):
        await client.new({"policy": "deny-all"})
    session = await client.new({"policy": "allow-all"})
    with pytest.raises(Failed, match="never asks for permission"):
        await client.call("_acphub/configure", sessionId=session, policy="allow-reads")
