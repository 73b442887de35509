"""Prompts behind a failure are held, outcomes are true, and no prompt's text is lost."""

import base64
import json
from contextlib import suppress

import pytest

from tests.support.processes import until
from tests.support.raw import Failed
from tests.support.scripted_agent import steps

ERROR = {"error": {"code": 7, "message": "Out of credit"}}
FAILING = steps(["say", "on"], ["gate", "g"], ["respond", ERROR])


def codex_status(kind):
    meta = {"codex": {"threadStatus": {"type": kind}}}
    return ["update", {"sessionUpdate": "session_info_update", "_meta": meta}]


def stopping(reason):
    return ["respond", {"result": {"stopReason": reason}}]


async def row(client, session):
    ours = (await client.call("_acphub/info", session=session))["session"]["_meta"]["acphub"]
    return ours["status"], ours["outcome"]


async def with_held_prompts(hub):
    client = await hub.connect()
    session = await client.new({"name": "job"})
    client.start(session, FAILING)
    await client.hear("on")
    waiting = [client.start(session, text) for text in ("git push", "deploy")]
    await client.call("_acphub/ping")
    hub.open_gate("g")
    for turn in waiting:
        with pytest.raises(Failed, match="held because the turn before it failed") as failure:
            await client.result(turn)
        assert failure.value.reason == "held"
    return client, session


@pytest.mark.slow
async def test_they_wait_through_a_new_prompt_and_a_restart_until_resumed(hub):
    client, session = await with_held_prompts(hub)
    assert await row(client, session) == ("waiting", "failed")
    waited = hub.acphub("wait", "job")
    assert (waited.returncode, "Prompts are held" in waited.stderr) == (1, True)
    assert await client.prompt(session, "look") == ["look"]
    hub.restart()
    client = await hub.connect()
    assert await row(client, session) == ("waiting", "done")
    assert hub.acphub("queue", "job").stdout.count(" held ") == 2
    assert len(hub.received("session/prompt")) == 2
    assert "Resumed 2 prompts" in hub.acphub("queue", "job", "--resume").stderr
    assert hub.acphub("wait", "job").returncode == 0
    texts = [each["params"]["prompt"][0]["text"] for each in hub.received("session/prompt")]
    assert texts[2:] == ["git push", "deploy"]


async def test_cleared_ones_stay_in_the_history_as_not_run(hub):
    client, session = await with_held_prompts(hub)
    hub.acphub("queue", "job", "--clear")
    assert await row(client, session) == ("failed", "failed")
    shown = hub.acphub("show", "job").stdout
    assert "(not run) git push" in shown and "(not run) deploy" in shown
    assert len(hub.received("session/prompt")) == 1


@pytest.mark.parametrize("way", ["session/cancel", "session/close", "_acphub/withdraw"])
async def test_a_prompt_that_is_ended_while_its_agent_starts_keeps_its_whole_text(hub, way):
    hub.configure(quirks="slow-resume")
    client = await hub.connect({"events": True})
    session = await client.new()
    await client.prompt(session, "first")
    await client.call("session/close", {"all": True}, sessionId=session)
    text = "A long prompt. " * 1000
    turn = client.start(session, text, {"turn": "t"})
    await until(lambda: hub.received("session/resume"))
    client.validates = False
    ending = client.send(way, sessionId=session, turn="t")
    assert await client.result(turn) == {"stopReason": "cancelled"}
    hub.open_gate("resume")
    await client.result(ending)
    assert client.events("turn_withdrawn")[0]["prompt"] == [{"type": "text", "text": text}]
    assert (await row(client, session))[1] == "cancelled"
    assert await client.prompt(session, "next") == ["next"]


@pytest.mark.parametrize(
    ("script", "outcome", "code"),
    [
        ([codex_status("active"), codex_status("systemError"), ["say", "429"]], "failed", 1),
        ([codex_status("systemError"), codex_status("active")], "done", 0),
        ([["respond", ERROR]], "failed", 1),
        ([stopping("refusal")], "failed", 1),
        ([stopping("cancelled")], "cancelled", 1),
        ([["respond", {"result": {}}]], "done", 0),
    ],
)
async def test_run_wait_and_the_row_agree_on_the_outcome(hub, script, outcome, code):
    ran = hub.acphub("run", "--name", "job", steps(*script))
    waited = hub.acphub("wait", "job", "--json")
    assert (ran.returncode, waited.returncode) == (code, code)
    assert json.loads(waited.stdout)["outcome"] == outcome
    assert "None" not in ran.stdout + ran.stderr


def pi_says(text):
    update = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}}
    return pi_sends(update)


def pi_sends(update):
    params = {"sessionId": "$SESSION", "update": update}
    line = json.dumps({"method": "session/update", "params": params}, separators=(",", ":"))
    return ["raw", base64.b64encode(line.encode() + b"\n").decode()]


RETRY = pi_says("Retrying (attempt 1/3, waiting 2s)...")
RETRIED, HI = pi_says("Retry finished, resuming."), pi_says("Hi")
COMPACTING = pi_says("Context nearing limit, running automatic compaction...")
CALLED = {"sessionUpdate": "tool_call_update", "toolCallId": "c", "status": "completed"}
TOOL, LAST_TOOL = pi_sends(CALLED), pi_sends(CALLED | {"rawOutput": {"terminate": True}})


@pytest.mark.parametrize(
    ("script", "outcome"),
    [
        ([], "failed"),
        ([HI], "done"),
        ([HI, RETRY, RETRIED], "failed"),
        ([RETRY, HI, RETRIED], "done"),
        ([HI, TOOL], "failed"),
        ([HI, TOOL, COMPACTING], "failed"),
        ([TOOL, HI, COMPACTING], "done"),
        ([TOOL, LAST_TOOL], "done"),
    ],
)
async def test_pi_has_failed_if_its_model_did_not_answer(hub, script, outcome):
    start = {"sessionUpdate": "session_info_update", "_meta": {"piAcp": {"running": True}}}
    client = await hub.connect({"env": {"AGENT_NAME": "pi-acp"}})
    session, client.validates = await client.new(), False
    with suppress(Failed):
        await client.prompt(session, steps(pi_sends(start), *script))
    assert (await row(client, session))[1] == outcome


async def test_a_missing_stop_reason_is_null(hub):
    client = await hub.connect({"events": True})
    session, client.validates = await client.new(), False
    await client.prompt(session, steps(["respond", {"result": {}}]))
    assert client.events("turn_ended")[0].get("stopReason") is None


async def test_a_question_left_open_does_not_block_the_next_turn(hub):
    params = {"sessionId": "$SESSION", "toolCall": {"toolCallId": "c"}, "options": []}
    client = await hub.connect({"events": True})
    session = await client.new()
    question = {"id": "q", "method": "session/request_permission", "params": params}
    await client.prompt(session, steps(["send", question]))
    assert await row(client, session) == ("waiting", "done")
    assert hub.acphub("send", session, "next").returncode == 0
    await client.hear("next")
    assert client.events("answered")[0]["by"] == "hub"


async def test_a_request_that_no_client_takes_is_in_the_history(hub):
    script = steps(["request", "cursor/create_plan", {"plan": "Step one"}])
    hub.acphub("run", "--name", "job", "--detach", script)
    hub.acphub("wait", "job")
    shown = hub.acphub("show", "job").stdout
    assert "request cursor/create_plan" in shown and shown.count("Step one") == 2
