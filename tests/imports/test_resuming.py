"""Prompting imported sessions. The scripted agent stands in for Claude Code."""

import asyncio
import json
import os
import subprocess
import sys
import time

import pytest

from acphub.protocol.events import now
from acphub.protocol.rows import iso_time
from tests.support.hub import SCRIPTED_AGENT
from tests.support.raw import Failed
from tests.support.scripted_agent import steps, text_block
from tests.transcripts import writing as w


@pytest.fixture
def transcript(hub, history, tmp_path):
    """The path of an imported transcript of one turn."""
    hub.configure(
        tables=f"[agents.claude]\ncommand = {json.dumps(SCRIPTED_AGENT)}\n"
        f"env = {{ AGENT_STATE = {json.dumps(str(hub.state))} }}"
    )
    (hub.state / f"{w.SESSION}.json").write_text('["prompt 1"]')
    path = history.home / f".claude/projects/-p/{w.SESSION}.jsonl"
    w.write(path, w.claude_turn(1, cwd=str(tmp_path)))
    os.utime(path, (1, 1))
    history.take(path)
    return path


def add_turn(path, number, at, session=w.SESSION):
    w.append(path, w.claude_turn(number, timestamp=iso_time(at), session=session))
    os.utime(path, (number, number))


async def prompt(hub, text, session=w.SESSION):
    """Returns when the turn began."""
    client = await hub.connect({"events": True, "probe": False})
    await client.load(session)
    await client.prompt(session, text)
    return client.events("turn_started")[-1]["at"]


async def test_a_deleted_transcript_is_restored_first(hub, transcript):
    whole = transcript.read_bytes()
    transcript.unlink()
    await prompt(hub, "next")
    assert transcript.read_bytes() == whole
    assert [m["params"]["sessionId"] for m in hub.received("session/resume")] == [w.SESSION]


async def test_the_latest_version_of_a_file_is_restored(hub, history, transcript, tmp_path):
    latest = w.write(transcript, w.claude_turn(2, cwd=str(tmp_path))).read_bytes()
    history.take(transcript)
    transcript.unlink()
    await prompt(hub, "next")
    assert transcript.read_bytes() == latest


async def test_one_from_elsewhere_is_put_where_the_agent_looks(hub, history, transcript, tmp_path):
    moved = transcript.rename(tmp_path / "download.jsonl")
    history.take(moved)
    await prompt(hub, "next")
    [restored] = history.home.glob(f".claude/projects/*/{w.SESSION}.jsonl")
    assert restored.parent.name == "".join(c if c.isalnum() else "-" for c in str(tmp_path))
    assert restored.read_bytes() == moved.read_bytes()


async def test_an_existing_file_is_never_written_over(hub, transcript):
    transcript.write_text("not a transcript any more\n")
    os.utime(transcript, (2, 2))
    await prompt(hub, "next")
    assert transcript.read_text() == "not a transcript any more\n"


async def test_turns_in_the_hub_and_elsewhere_each_appear_once(hub, history, transcript):
    add_turn(transcript, 2, now() - 1000)
    add_turn(transcript, 3, await prompt(hub, "prompt 3"))
    time.sleep(0.002)
    add_turn(transcript, 4, now())
    add_turn(transcript, 5, await prompt(hub, "prompt 5"))
    assert history.take(transcript)["sessions"] == 0
    assert await history.said(w.SESSION) == [
        *("prompt 1", "answer 1", "prompt 2", "answer 2", "prompt 3", "prompt 3"),
        *("prompt 4", "answer 4", "prompt 5", "prompt 5"),
    ]
    assert history.exported(w.SESSION) == transcript.read_bytes()
    # The agent that had not heard of turn 4 did not get turn 5.
    assert len({message["pid"] for message in hub.received("session/prompt")}) == 2


async def test_a_turn_elsewhere_replaces_the_outcome_of_the_hubs(hub, history, transcript):
    with pytest.raises(Failed):
        await prompt(hub, steps(["exit", 1]))
    assert history.rows()[w.SESSION]["status"] == "failed"
    add_turn(transcript, 2, now() + 1)
    history.take(transcript)
    row = history.rows()[w.SESSION]
    assert (row["status"], row["outcome"]) == ("idle", "done")


def say(path, number, text, at):
    records = w.claude_turn(number, timestamp=iso_time(at))
    records[0]["message"]["content"] = text
    w.append(path, records)
    os.utime(path, (number, number))


@pytest.mark.slow
@pytest.mark.parametrize("is_recorded", [True, False])
async def test_turns_made_elsewhere_during_a_turn_or_with_its_words_are_kept(
    hub, history, transcript, is_recorded
):
    waiting = steps(["gate", "open"])
    client = await hub.connect({"events": True, "probe": False})
    await client.load(w.SESSION)
    turn = asyncio.create_task(client.prompt(w.SESSION, waiting))
    while not hub.received("session/prompt"):
        await asyncio.sleep(0.01)
    if is_recorded:
        say(transcript, 2, waiting, now())
    say(transcript, 3, "meanwhile", now())
    hub.open_gate("open")
    await turn
    began = await prompt(hub, "continue")
    if is_recorded:
        say(transcript, 4, "continue", began)
    for number in (5, 6):
        say(transcript, number, "continue", now() + 1)
    history.take(transcript)
    expected = [
        *("prompt 1", "answer 1", waiting, "meanwhile", "answer 3", "continue", "continue"),
        *("continue", "answer 5", "continue", "answer 6"),
    ]
    assert await history.said(w.SESSION) == expected
    for each in hub.clients:
        each.close()

    while not history.take(transcript, again=True)["reread"]:
        await asyncio.sleep(0.01)  # Until the hub has seen the clients go.
    assert await history.said(w.SESSION) == expected
    assert history.exported(w.SESSION) == transcript.read_bytes()
    await prompt(hub, "next")


@pytest.mark.slow
def test_checkpoints_follow_their_turns_when_reading_anew_moves_those(
    hub, history, transcript, tmp_path
):
    project = tmp_path / "project"
    subprocess.run(["git", "init", "-q", project], env=hub.environment, check=True)
    assert hub.acphub("set", w.SESSION, "--cwd", str(project)).returncode == 0
    before = now()
    for name in "ab":
        assert (
            hub.acphub("send", w.SESSION, steps(["shell", f"echo {name} > {name}"])).returncode == 0
        )
    add_turn(transcript, 2, before)
    history.until(lambda rows: history.take(transcript, again=True)["reread"])
    assert b'"number":4' in history.exported(w.SESSION, "jsonl")
    assert "+a" in hub.acphub("diff", w.SESSION, "--turn", "3").stdout
    assert hub.acphub("send", w.SESSION, steps(["shell", "echo c > c"])).returncode == 0
    assert hub.acphub("undo", w.SESSION, "--turn", "4").returncode == 0
    assert [file.name for file in project.glob("?")] == ["a"]


async def test_a_turn_left_unfinished_ends_before_the_hubs_begins(hub, history, transcript):
    w.append(transcript, w.claude_turn(2, timestamp=iso_time(now() - 100_000))[:2])
    os.utime(transcript, (2, 2))
    await prompt(hub, "next")
    ends = (await history.loaded(w.SESSION)).events("turn_ended")
    assert [end["stopReason"] for end in ends] == ["end_turn", "cancelled", "end_turn"]


async def test_an_agent_that_sends_a_later_prompt_as_the_title_changes_none(
    hub, history, transcript
):
    async def title_after(title):
        await prompt(
            hub, steps(["update", {"sessionUpdate": "session_info_update", "title": title}])
        )
        history.until(lambda rows: rows[w.SESSION]["status"] == "idle")
        return history.rows()[w.SESSION]["title"]

    add_turn(transcript, 2, now() - 1000)
    assert await title_after("prompt 2") == "prompt 1"
    await prompt(hub, "in  the hub")
    assert await title_after("in the hub") == "prompt 1"
    assert await title_after("A real title") == "A real title"


async def test_a_rewrite_keeps_the_hubs_own_turns(hub, history, transcript):
    add_turn(transcript, 2, await prompt(hub, "prompt 2"))
    transcript.write_bytes(transcript.read_bytes().replace(b"\n", b"\r\n"))
    time.sleep(0.002)
    add_turn(transcript, 3, now())
    history.take(transcript)
    said = await history.said(w.SESSION)
    assert said == ["prompt 1", "answer 1", "prompt 2", "prompt 2", "prompt 3", "answer 3"]
    assert history.exported(w.SESSION) == transcript.read_bytes()


@pytest.mark.parametrize("removed", [False, True])
async def test_a_hosted_session_is_archived_and_not_repeated(hub, history, tmp_path, removed):
    session = await (await hub.connect()).new()
    began = await prompt(hub, "prompt 1", session)
    path = w.write(tmp_path / "t/a.jsonl", [])
    add_turn(path, 1, began, session)
    if removed:
        history.remove(session)
    assert history.take(path.parent)["sessions"] == 0
    assert list(history.rows()) == ([] if removed else [session])
    if not removed:
        assert await history.said(session) == ["prompt 1", "prompt 1"]
        assert history.exported(session) == path.read_bytes()


@pytest.mark.parametrize("agent", ["claude", "codex"])
async def test_a_subagent_that_ran_in_the_hub_is_archived_and_not_repeated(
    hub, history, tmp_path, agent
):
    client = await hub.connect()
    parent = await client.new()
    if agent == "claude":  # It counts a subagent's tokens in the parent's turn.
        child, output = "a" * 17, None
        records = w.claude_turn(1, session=parent, isSidechain=True, agentId=child)
    else:
        child, output = f"{parent}:subagent:{w.THREAD}", 10
        records = w.rollout(1, parent_thread_id=parent)
    path = w.write(tmp_path / "t/a.jsonl", [r | {"timestamp": iso_time(now())} for r in records])
    said = {"sessionUpdate": "agent_message_chunk", "content": text_block("answer 1")}
    turn = client.start(
        parent,
        steps(
            ["say", "delegating"],
            ["gate", "go"],
            ["update", {"sessionUpdate": "subagent_update", "sessionId": child}],
            ["notify", "session/update", {"sessionId": child, "update": said}],
        ),
    )
    await client.hear("delegating")
    assert history.take(path.parent)["busy"] == 1
    hub.open_gate("go")
    await client.result(turn)
    for again in (False, True):
        report = history.take(path.parent, again=again)
        assert (report["newSessions"], report["reread"], report["busy"]) == (0, 0, 0)
        assert history.exported(child) == path.read_bytes()
        assert await history.said(child) == ["answer 1"]
        rows = history.rows()
        assert rows.keys() == {parent, child}
        assert (rows[child].get("tokens") or {}).get("output") == output
    history.remove(child)
    assert history.take(path.parent)["removed"] == 1


WRITERS = {
    "has it open": "file = open(path, 'a'); print(flush=True); input()",
    # It may be caught in the moment when it has the file open.
    "growing just now|has it open": (
        "while True: print(file=open(path, 'a')); print(flush=True); sleep(0.1)"
    ),
    r"\(pid \d+\)": (
        "claim = dict(pid=os.getpid(), sessionId=session, startedAt=int(time() * 1000))\n"
        "os.makedirs(pids); open(pids + '/1.json', 'w').write(json.dumps(claim))\n"
        "print(flush=True); input()"
    ),
}
START = "import json, os, sys\nfrom time import sleep, time\npath, pids, session = sys.argv[1:]\n"


@pytest.mark.slow
@pytest.mark.parametrize("sign", WRITERS)
async def test_another_writer_is_named_and_the_prompt_is_not_sent(hub, history, transcript, sign):
    script = START + WRITERS[sign]
    command = [
        sys.executable,
        "-c",
        script,
        transcript,
        history.home / ".claude/sessions",
        w.SESSION,
    ]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        try:
            writer.stdout.readline()
            with pytest.raises(Failed, match=sign) as refusal:
                await prompt(hub, "next")
        finally:
            writer.kill()
    assert (refusal.value.reason, hub.received("session/prompt")) == ("transcript_in_use", [])
    await prompt(hub, "next")


@pytest.mark.slow
async def test_a_turn_under_way_elsewhere_is_waited_out_and_kept_whole(hub, history, transcript):
    asked, *answered = w.claude_turn(2, timestamp=iso_time(now()))
    w.append(transcript, [asked])
    with pytest.raises(Failed, match="was under way"):
        await prompt(hub, "early")
    w.append(transcript, answered)
    await prompt(hub, "late")
    assert (await history.said(w.SESSION))[2:] == ["prompt 2", "early", "answer 2", "late", "late"]
