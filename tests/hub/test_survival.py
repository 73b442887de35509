"""Sessions outlive the hub and the agent."""

import json

import pytest

from tests.support.processes import alive, until
from tests.support.raw import Failed
from tests.support.scripted_agent import steps

RECALL = steps(["recall"])


async def test_a_killed_hubs_turn_queue_and_question_go_on(hub):
    client = await hub.connect()
    session = await client.new()
    script = steps(["say", "one"], ["ask"], ["gate", "g"], ["count", 3])
    client.start(session, script, {"turn": "first"})
    question = await client.asked()
    await client.call(
        "_acphub/submit", sessionId=session, prompt=[{"type": "text", "text": "next"}]
    )
    hub.kill()
    hub.start()
    client = await hub.connect()
    await client.load(session)
    assert await client.asked() == question
    client.choose(question, "yes")
    await client.hear("yes")
    hub.kill()
    hub.open_gate("g")
    hub.start()
    client = await hub.connect()
    await client.load(session)
    assert await client.result(client.start(session, script, {"turn": "first"}))
    await client.hear("next")
    assert client.said() == ["one", "yes", "0", "1", "2", "next"]
    assert len({message["pid"] for message in hub.received("session/prompt")}) == 1


@pytest.mark.parametrize("ending", ["kill", "restart"])
@pytest.mark.parametrize("earlier", [0, 300])
async def test_a_new_agent_that_has_said_nothing_is_read_from_its_own_place(hub, ending, earlier):
    hub.configure(quirks="no-resume")
    client = await hub.connect()
    session = await client.new()
    await client.prompt(session, steps(["count", earlier]))
    await client.call("session/close", {"all": True}, sessionId=session)
    await client.call("_test/echo", sessionId=session)
    said = client.said()
    getattr(hub, ending)()
    if ending == "kill":
        hub.start()
    client = await hub.connect()
    await client.load(session)
    await client.prompt(session, "after")
    assert "".join(client.said()) == "".join([*said, "after"])
    assert len(hub.received("session/load")) == 1 and "Skipped" not in hub.log()


async def test_a_request_that_was_with_a_client_is_failed_after_a_restart(hub):
    client = await hub.connect()
    session = await client.new()
    client.start(session, steps(["request", "_test/question", {}], ["say", "end"]))
    await client.incoming("_test/question")
    hub.kill()
    hub.start()
    client = await hub.connect()
    await client.load(session)
    await client.hear("end")
    assert "hub restarted" in client.said()[0]


async def test_stop_ends_the_turn_with_its_cause_and_holds_the_queue(hub):
    client = await hub.connect()
    session = await client.new()
    turn = client.start(session, steps(["say", "on"], ["hang"]))
    await client.hear("on")
    await client.call(
        "_acphub/submit", sessionId=session, prompt=[{"type": "text", "text": "next"}]
    )
    hub.stop()
    with pytest.raises(Failed, match="the hub was stopped"):
        await client.result(turn)
    assert not any(alive(message["pid"]) for message in hub.received())
    hub.start()
    client = await hub.connect()
    await client.load(session)
    assert await client.status(session) == "waiting"
    assert len((await client.call("_acphub/resume", sessionId=session))["turns"]) == 1
    await client.hear("next")


@pytest.mark.parametrize(("quirks", "way"), [("", "session/resume"), ("no-resume", "session/load")])
async def test_a_dead_agent_comes_back_with_context_mode_and_options(hub, quirks, way):
    hub.configure(quirks=quirks)
    client = await hub.connect()
    session = await client.new()
    await client.call("session/set_mode", sessionId=session, modeId="plan")
    await client.call(
        "session/set_config_option", sessionId=session, configId="model", value="large"
    )
    dying = steps(["say", "last words"], ["exit", 3, "out of memory"])
    with pytest.raises(Failed, match=r"exited with code 3[\s\S]*out of memory") as failure:
        await client.prompt(session, dying)
    assert (failure.value.reason, await client.status(session)) == ("agent_exited", "failed")
    await client.prompt(session, RECALL)
    assert client.said() == ["last words", json.dumps([dying, RECALL])]
    assert (await client.call("_test/echo", sessionId=session))["state"] == ["plan", "large"]
    assert len(hub.received(way)) == 1


@pytest.mark.parametrize("quirks", ["", "no-resume no-load"])
async def test_a_lost_context_is_never_replaced_in_silence(hub, quirks):
    hub.configure(quirks=quirks)
    client = await hub.connect({"events": True})
    session = await client.new()
    await client.prompt(session, "The password is swordfish.")
    await client.call("session/close", {"all": True}, sessionId=session)
    (hub.state / f"{session}.json").unlink()
    with pytest.raises(Failed, match=r"cannot restore.*/from-summary") as failure:
        await client.prompt(session, RECALL)
    assert failure.value.reason == "context_lost"
    [context] = await client.prompt(session, f"/from-summary {RECALL}")
    summary, prompt = json.loads(context)
    assert ("User: The password is swordfish." in summary, prompt) == (True, RECALL)
    assert "goes on from a summary" in client.events("noted")[-1]["text"]
    assert {m["params"]["sessionId"] for m in client.seen if "method" in m} == {session}
    [context] = await client.prompt(session, RECALL)
    assert json.loads(context) == [summary, RECALL, RECALL]


async def test_a_session_that_was_never_prompted_just_starts_afresh(hub):
    client = await hub.connect()
    session = await client.new()
    await client.call("session/close", {"all": True}, sessionId=session)
    assert await client.prompt(session, "hello") == ["hello"]


async def test_only_an_idle_agent_that_can_resume_is_stopped(hub):
    limits = "[limits]\nidle_seconds = 0.2"
    client, sessions = await hub.connect({"probe": False}), []
    for quirks in ("no-resume no-load", ""):
        hub.configure(tables=limits, quirks=quirks)
        sessions.append(await client.new())
        await client.prompt(sessions[-1], "hi")
    kept, stopped = [message["pid"] for message in hub.received("session/prompt")]
    await until(lambda: not alive(stopped))
    assert await client.prompt(sessions[1], RECALL) == [json.dumps(["hi", RECALL])]
    assert alive(kept)
