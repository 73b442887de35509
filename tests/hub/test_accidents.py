"""The hub restarts, dies or is left at the worst moment, and agents do not answer."""

import contextlib
import json
import os
import signal

import pytest

from tests.support.processes import until
from tests.support.raw import Failed
from tests.support.scripted_agent import steps

WORKING = steps(["say", "on"], ["gate", "g"], ["say", "done"])
DONE = {"stopReason": "end_turn"}
NOW = {"now": True}
IMPATIENT = "[limits]\ncancel_seconds = 0.3"


def prompts(hub):
    return [each["params"]["prompt"][-1]["text"] for each in hub.received("session/prompt")]


async def busy(hub, script=WORKING, **config):
    hub.configure(**config)
    client = await hub.connect({"events": True})
    session = await client.new()
    turn = client.start(session, script)
    await client.hear("on")
    return client, session, turn


@pytest.mark.slow
async def test_a_restart_while_the_agent_starts_fails_no_prompt(hub):
    hub.configure(quirks="slow-resume")
    client = await hub.connect()
    session = await client.new()
    await client.prompt(session, "first")
    await client.call("session/close", {"all": True}, sessionId=session)
    client.start(session, "second")
    client.start(session, "third")
    await until(lambda: hub.received("session/resume"))
    hub.restart()
    hub.open_gate("resume")
    assert hub.acphub("wait", session).returncode == 0
    assert prompts(hub) == ["first", "second", "third"]


async def test_an_editor_that_steers_and_leaves_does_not_end_anothers_turn(hub):
    script, session, turn = await busy(hub, quirks="steer")
    editor = await hub.connect()
    await editor.load(session)
    editor.validates = False
    await editor.call(
        "_session/steering", sessionId=session, prompt=[{"type": "text", "text": "x"}]
    )
    await editor.call("session/close", sessionId=session)
    hub.open_gate("g")
    assert await script.result(turn) == DONE


@pytest.mark.parametrize(
    ("quirks", "texts"), [("", ["a", "b", "c"]), ("steer", ["too late", "refused", "/c"])]
)
async def test_corrections_that_cannot_join_run_in_their_order(hub, quirks, texts):
    client, session, _ = await busy(hub, quirks=quirks)
    later = client.start(session, "later")
    os.kill(hub.pid, signal.SIGSTOP)  # So that it reads them all during the first turn.
    for text in texts:
        client.start(session, text, NOW)
    os.kill(hub.pid, signal.SIGCONT)
    await client.result(later)
    assert prompts(hub) == [WORKING, *texts, "later"]


async def test_a_steer_that_is_never_answered_does_not_keep_the_turn_from_ending(hub):
    client, session, turn = await busy(hub, quirks="steer", tables=IMPATIENT)
    steer = client.start(session, "unanswered", NOW)
    await until(lambda: hub.received("_session/steering"))
    hub.open_gate("g")
    assert [await client.result(turn), await client.result(steer)] == [DONE, DONE]
    assert prompts(hub) == [WORKING, "unanswered"]


async def test_a_setting_that_is_never_answered_does_not_block_the_session(hub):
    client = await hub.connect()
    session = await client.new()
    hub.configure(tables="[limits]\nstart_seconds = 0.3")
    client.send("session/set_mode", sessionId=session, modeId="unanswered")
    assert await client.prompt(session, "hi") == ["hi"]


async def test_an_agent_that_the_last_hub_began_to_stop_gets_no_prompt(hub):
    client, session, turn = await busy(hub, steps(["say", "on"]))
    await client.result(turn)
    pid = hub.received("session/prompt")[0]["pid"]
    os.kill(pid, signal.SIGSTOP)
    await client.call("_acphub/configure", sessionId=session, cwd=str(hub.state))
    await client.call("_acphub/submit", sessionId=session, prompt=[{"type": "text", "text": "hi"}])
    hub.kill()
    hub.start()
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGCONT)
    assert hub.acphub("wait", session).returncode == 0
    assert [each["pid"] == pid for each in hub.received("session/prompt")] == [True, False]


@pytest.mark.parametrize("refused", ["session/new", "authenticate"])
async def test_a_secret_that_a_starting_agent_quotes_stays_out_of_the_store(hub, refused):
    secret = "sk-very-secret-0123456789"
    servers = [{"name": "m", "command": "/bin/true", "args": [secret], "env": []}]
    client = await hub.connect()
    if refused == "authenticate":
        await client.call("authenticate", methodId="key", _meta={"api-key": secret})
        servers = []
    session = await client.new(mcpServers=servers)
    await client.call("session/close", {"all": True}, sessionId=session)
    hub.configure(quirks=f"quotes:{refused}")
    with pytest.raises(Failed, match="Cannot use"):
        await client.prompt(session, "hi")
    watcher = await hub.connect({"events": True})
    await watcher.load(session)
    assert "Cannot use" in json.dumps(watcher.seen)
    assert secret not in json.dumps(watcher.seen)


@pytest.mark.slow
@pytest.mark.parametrize("source", ["client", "hub", "config.toml"])
async def test_a_key_that_a_failed_turn_quotes_stays_out_too_after_a_restart(hub, source):
    key = "sk-very-secret-0123456789"
    env = {"MODEL_API_KEY": key}
    if source == "hub":
        hub.call("_acphub/environment", {"env": env})
    keyed = f'[agents.keyed]\nextends = "scripted"\nenv.MODEL_API_KEY = "{key}"'
    hub.configure(tables=keyed)
    ours = {"client": {"env": env}, "hub": {}, "config.toml": {"agent": "keyed"}}
    client = await hub.connect(ours[source])
    session = await client.new()
    hub.restart()
    client = await hub.connect()
    refusal = {"error": {"code": 1, "message": f"Wrong key {key}"}}
    with pytest.raises(Failed, match=r"Wrong key \[\$MODEL_API_KEY\]"):
        await client.prompt(session, steps(["respond", refusal]))


async def test_a_prompt_of_any_depth_is_run_or_refused(hub):
    client = await hub.connect()
    session, client.validates = await client.new(), False
    block = {"type": "text", "text": "hi", "_meta": {"deep": "$DEEP"}}
    params = {"sessionId": session, "prompt": [block]}
    for depth in range(940, 1000):
        line = json.dumps({"id": f"{depth}", "method": "session/prompt", "params": params})
        client.writer.write(line.replace('"$DEEP"', "[" * depth + "]" * depth).encode() + b"\n")
        while f'"id":"{depth}"'.encode() not in await client.reader.readline():
            pass
    assert await client.prompt(session, "on") == ["on"]


async def fork(client, session, ours=None, cwd="/"):
    return (await client.call("session/fork", ours, sessionId=session, cwd=cwd))["sessionId"]


async def test_a_session_of_which_the_agent_has_nothing_yet_forks_with_its_brief(hub):
    hub.configure(quirks="strict-fork")
    client = await hub.connect()
    briefed = await fork(client, await client.new(), {"brief": "The goal"})
    [context] = await client.prompt(await fork(client, briefed), steps(["recall"]))
    assert "The goal" in context


async def test_a_fork_of_a_lost_context_or_folder_says_what_to_do(hub, tmp_path):
    hub.configure(quirks="strict-fork")
    (folder := tmp_path / "old").mkdir()
    client = await hub.connect()
    session = await client.new(cwd=str(folder))
    await client.prompt(session, "The goal")
    (hub.state / f"{session}.json").unlink()
    with pytest.raises(Failed, match=r"No such session.*--agent scripted"):
        await fork(client, session)
    briefed = await fork(client, session, {"agent": "scripted"})
    assert "The goal" in (await client.prompt(briefed, steps(["recall"])))[0]
    folder.rmdir()
    with pytest.raises(Failed, match="--cwd PATH"):
        await fork(client, session, cwd=str(folder))


async def test_a_fork_by_a_brief_goes_to_its_parents_endpoint(hub):
    editor, command = await hub.connect(), await hub.connect()
    await editor.call("authenticate", methodId="key", _meta={"gateway": {"baseUrl": "ours"}})
    session = await editor.new()
    await command.prompt(await fork(command, session, {"brief": "The goal"}), "hi")
    [prompt] = hub.received("session/prompt")
    assert prompt["pid"] in [each["pid"] for each in hub.received("authenticate")]


async def test_a_session_gets_its_first_options_though_the_hub_dies_as_it_sets_them(hub):
    hub.configure(quirks="slow-mode", tables='options = { mode = "plan" }')
    client = await hub.connect()
    client.send("session/new", {"key": "k"}, cwd="/", mcpServers=[])
    await until(lambda: hub.received("session/set_mode"))
    hub.kill()
    hub.open_gate("mode")
    hub.start()
    client = await hub.connect()
    made = await client.call("session/new", {"key": "k"}, cwd="/", mcpServers=[])
    assert made["modes"]["currentModeId"] == "plan"
