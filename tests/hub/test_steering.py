"""Prompts that go into the running turn."""

import json

import pytest

from acphub.client import connect
from tests.support.processes import until
from tests.support.scripted_agent import steps

WORKING = steps(["say", "on"], ["gate", "g"], ["steered"])
DONE = {"stopReason": "end_turn"}
NOW = {"now": True}


async def busy(hub, quirks="steer", script=WORKING, **ours):
    hub.configure(quirks=quirks)
    client = await hub.connect({"events": True, **ours})
    session = await client.new()
    turn = client.start(session, script, {"turn": "first"})
    await client.hear("on")
    return client, session, turn


async def event(client, kind):
    message = await client.take(lambda m: m.get("params", {}).get("event", {}).get("type") == kind)
    return message["params"]["event"]


async def test_it_joins_the_turn_is_journaled_and_ends_with_it(hub):
    client, session, turn = await busy(hub)
    steer = client.start(session, "left!", NOW | {"turn": "steer"})
    assert (await event(client, "turn_steered"))["into"] == "first"
    hub.open_gate("g")
    assert [await client.result(turn), await client.result(steer)] == [DONE, DONE]
    assert client.said() == ["on", '["left!"]']
    assert client.said("user_message_chunk") == [WORKING, "left!"]
    assert len(client.events("turn_started")) == len(hub.received("session/prompt")) == 1
    [request] = hub.received("_session/steering")
    assert request["params"]["_meta"] == {"steering": {"idleBehavior": "promptRequired"}}


@pytest.mark.parametrize(("quirks", "text"), [("", "left!"), ("steer", "refused"), ("steer", "/x")])
async def test_otherwise_the_turn_is_cancelled_and_it_goes_first(hub, quirks, text):
    client, session, turn = await busy(hub, quirks)
    later = client.start(session, "later")
    client.start(session, text, NOW)
    assert await client.result(turn) == {"stopReason": "cancelled"}
    await client.result(later)
    assert client.said() == ["on", text, "later"]


async def test_one_that_comes_as_the_turn_ends_runs_next_and_cancels_nothing(hub):
    client, session, turn = await busy(hub)
    steer = client.start(session, "too late", NOW)
    await until(lambda: hub.received("_session/steering"))
    hub.open_gate("g")
    assert [await client.result(turn), await client.result(steer)] == [DONE, DONE]
    assert client.said() == ["on", "[]", "too late"]


@pytest.mark.parametrize(("ending", "prompts"), [([], 2), ([["steered"]], 1)])
async def test_codex_gets_one_again_only_if_it_did_nothing_after_it(hub, ending, prompts):
    script = steps(["say", "on"], ["gate", "g"], *ending)
    client, session, _ = await busy(hub, script=script, env={"AGENT_NAME": "codex-acp"})
    steer = client.start(session, "left!", NOW)
    await event(client, "turn_steered")
    hub.open_gate("g")
    await client.result(steer)
    assert len(hub.received("session/prompt")) == prompts


async def test_it_arrives_once_though_the_hub_dies_and_it_is_sent_again(hub):
    client, session, _ = await busy(hub)
    blocks = [{"type": "text", "text": "left!"}]
    ours = NOW | {"turn": "steer"}
    await client.call("_acphub/submit", ours, sessionId=session, prompt=blocks)
    hub.kill()
    hub.start()
    client = await hub.connect({"events": True})
    steer = client.start(session, "left!", ours)
    await until(lambda: hub.received("_session/steering"))
    hub.open_gate("g")
    assert await client.result(steer) == DONE
    reader = await hub.connect()
    await reader.load(session, {"position": 0})
    assert reader.said()[-1].endswith('["left!"]')
    assert reader.said("user_message_chunk").count("left!") == 1


async def test_one_that_a_dying_agent_never_answered_is_held(hub):
    client, session, _ = await busy(hub, script=steps(["say", "on"], ["gate", "g"], ["exit", 1]))
    client.start(session, "unanswered", NOW)
    await until(lambda: hub.received("_session/steering"))
    hub.open_gate("g")
    assert (await event(client, "turn_held"))["preview"] == "unanswered"


async def test_an_editors_own_steering_is_journaled_and_starts_no_unknown_turn(hub):
    client, session, turn = await busy(hub)
    editor = await hub.connect()

    async def steer(text, **meta):
        blocks = [{"type": "text", "text": text}]
        params = {"sessionId": session, "prompt": blocks, "_meta": {"steering": meta}}
        return (await editor.call("_session/steering", **params))["outcome"]

    assert await steer("left!") == "injected"
    hub.open_gate("g")
    await client.result(turn)
    assert await steer("unsent", idleBehavior="promptRequired") == "promptRequired"
    assert await steer("again") == "startedNewTurn"
    await client.hear("again")
    assert client.said("user_message_chunk") == [WORKING, "left!", "again"]
    assert len(client.events("turn_started")) == 2
    assert editor.said("user_message_chunk") == []


async def test_the_python_client_reads_the_rest_of_the_turn(hub):
    other, session_id, _ = await busy(hub)
    async with connect(hub.url, token=hub.token) as client:
        turn = (await client.load_session(session_id)).prompt("left!", now=True)
        await event(other, "turn_steered")
        hub.open_gate("g")
        assert (json.loads(await turn.text()), turn.stop_reason) == (["left!"], "end_turn")


async def test_send_now(hub):
    _, session, _ = await busy(hub, quirks="")
    done = hub.acphub("send", session, "--now", "--quiet", "left!")
    assert (done.returncode, done.stdout.strip()) == (0, "left!")
