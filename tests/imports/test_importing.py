import gzip
import json
import os
import shutil
import sqlite3
import subprocess
import time
from contextlib import closing
from random import Random

import psutil
import pytest
import zstandard

from acphub.protocol.events import now
from acphub.protocol.rows import iso_time
from acphub.stress.scratch import ACPHUB
from tests.support.hub import SCRIPTED_AGENT
from tests.support.processes import command_of, kill
from tests.transcripts import writing as w


def talk(*numbers):
    return [f"{who} {number}" for number in numbers for who in ("prompt", "answer")]


async def test_a_transcript_becomes_an_ordinary_session(hub, history, tmp_path):
    path = w.write(tmp_path / "a.jsonl", [*w.rollout(2), {"type": "novel"}])
    with path.open("a") as file:
        file.write("{broken\n")
    before = path.read_bytes(), path.stat().st_mtime_ns
    done = hub.acphub("import", "a.jsonl", cwd=tmp_path)
    assert "Imported 1 session, with 1 malformed line and 1 unknown record kind." in done.stdout
    assert "novel (1)" in done.stdout
    assert (path.read_bytes(), path.stat().st_mtime_ns) == before
    row = history.rows()[w.THREAD]
    assert (row["agent"], row["cwd"], row["title"]) == ("codex", "/project", "prompt 1")
    assert row["tokens"] == {"input": 100, "cacheRead": 100, "cacheWrite": 0, "output": 20}
    assert row["updatedAt"] == json.loads(before[0].splitlines()[-5])["timestamp"]
    path.unlink()
    assert await history.said(w.THREAD) == talk(1, 2)
    assert history.exported(w.THREAD) == before[0]


def test_the_row_says_how_the_last_turn_ended(history, tmp_path):
    path = w.write(tmp_path / "a.jsonl", w.rollout(1))
    asked = [r | {"timestamp": iso_time(now())} for r in w.codex_turn(4)[:4]]
    for records, expected in (
        ([], ("idle", "done")),
        (
            [*w.codex_turn(2)[:4], w.codex("event_msg", type="turn_aborted")],
            ("idle", "cancelled"),
        ),
        (
            [
                *w.codex_turn(3)[:4],
                w.codex("event_msg", type="task_complete", error={"message": "quota"}),
            ],
            ("failed", "failed"),
        ),
        (asked, ("idle", None)),
    ):
        w.append(path, records)
        history.take(path)
        row = history.rows()[w.THREAD]
        assert (row["status"], row.get("outcome"), row["unread"]) == (*expected, False)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
async def test_a_file_that_grows_by_any_bytes_gives_the_same_session(history, tmp_path, seed):
    random, path = Random(seed), tmp_path / "a.jsonl"
    data = w.jsonl(w.rollout(3) if seed else [r for n in (1, 2, 3) for r in w.claude_turn(n)])
    session = w.THREAD if seed else w.SESSION
    first_line, malformed = data.index(b"\n"), 0
    for end in [9, first_line, *sorted(random.sample(range(first_line, len(data)), 5)), len(data)]:
        with path.open("ab") as file:
            file.write(data[file.tell() : end])
        report = history.take(path)
        malformed += report["malformedLines"] + report["failed"]
    assert (await history.said(session), malformed) == (talk(1, 2, 3), 0)
    assert history.rows()[session]["tokens"]["output"] == 30
    assert history.exported(session) == data


async def test_moved_packed_touched_or_cut_files_make_no_duplicate(history, tmp_path):
    records = w.rollout(2)
    path = w.write(tmp_path / "t/a.jsonl", records)
    history.take(path.parent)
    data = path.read_bytes()
    (tmp_path / "t/b.jsonl.zst").write_bytes(zstandard.compress(data))
    (tmp_path / "t/c.jsonl.gz").write_bytes(gzip.compress(data))
    w.write(tmp_path / "t/older.jsonl", records[:5])
    moved = path.rename(tmp_path / "t/moved.jsonl")
    assert history.take(path.parent)["sessions"] == 0
    w.append(moved, w.codex_turn(3))
    assert history.take(path.parent)["sessions"] == 1
    whole = moved.read_bytes()
    w.write(moved, records[:3])
    assert history.take(path.parent)["sessions"] == 0
    assert (list(history.rows()), await history.said(w.THREAD)) == ([w.THREAD], talk(1, 2, 3))
    assert history.exported(w.THREAD) == whole


async def test_a_rewritten_file_replaces_its_session(hub, history, tmp_path):
    path = w.write(tmp_path / "t/a.jsonl", [*w.claude_turn(1), *w.claude_turn(2)])
    history.take(path.parent)
    hub.call("_acphub/configure", {"sessionId": w.SESSION, "name": "mine"})
    hub.call("session/set_title", {"sessionId": w.SESSION, "title": "Mine"})
    path.write_bytes(path.read_bytes().replace(b"answer 1", b"answer 9"))
    assert history.take(path.parent)["sessions"] == 1
    assert await history.said(w.SESSION) == ["prompt 1", "answer 9", *talk(2)]
    row = history.rows()[w.SESSION]
    assert (row["name"], row["title"], row["tokens"]["output"]) == ("mine", "Mine", 20)
    assert history.exported(w.SESSION) == path.read_bytes()


async def test_a_rewritten_file_does_not_move_its_session_back(hub, history, tmp_path):
    path = w.write(tmp_path / "t/a.jsonl", w.claude_turn(1))
    history.take(path.parent)
    hub.acphub("set", w.SESSION, "--cwd", tmp_path, check=True)
    path.write_bytes(
        path.read_bytes().replace(b"answer 1", b"answer 9") + w.jsonl(w.claude_turn(2))
    )
    history.take(path.parent)
    assert history.rows()[w.SESSION]["cwd"] == str(tmp_path)
    assert await history.said(w.SESSION) == talk(1, 2)


@pytest.mark.parametrize("where", ["a.jsonl", "copy.jsonl"])
@pytest.mark.parametrize("part", [slice(6), slice(3, 6), slice(3, None)])
async def test_a_reformatted_excerpt_takes_nothing_away(history, tmp_path, where, part):
    records = [record for number in (1, 2, 3) for record in w.claude_turn(number)]
    whole = w.write(tmp_path / "a.jsonl", records).read_bytes()
    history.take(tmp_path / "a.jsonl")
    (tmp_path / where).write_bytes(w.jsonl(records[part]).replace(b"\n", b"\r\n"))
    assert history.take(tmp_path / where)["sessions"] == 0
    assert (await history.said(w.SESSION), history.exported(w.SESSION)) == (talk(1, 2, 3), whole)


@pytest.mark.slow
@pytest.mark.parametrize("kept", [0, 3])
async def test_a_file_that_lost_its_start_adds_its_later_turns(history, tmp_path, kept):
    records = [*w.claude_turn(1), *w.claude_turn(2)]
    path = w.write(tmp_path / "a.jsonl", records)
    history.take(path)
    w.write(path, [*records[6 - kept :], *w.claude_turn(3)])
    history.take(path)
    w.append(path, w.claude_turn(4))
    history.take(path)
    assert await history.said(w.SESSION) == talk(1, 2, 3, 4)
    assert history.rows()[w.SESSION]["tokens"]["output"] == 40
    assert history.exported(w.SESSION) == w.jsonl(records) + path.read_bytes()


async def test_a_copy_that_differs_counts_if_it_goes_further(history, tmp_path):
    path, copy = w.write(tmp_path / "a.jsonl", w.rollout(1)), tmp_path / "copy.jsonl"
    history.take(path)
    copy.write_bytes(path.read_bytes().replace(b"a.txt", b"b.txt"))
    assert history.take(copy)["duplicates"] == 1
    w.append(copy, w.codex_turn(2))
    history.take(copy)
    assert await history.said(w.THREAD) == talk(1, 2)
    assert history.exported(w.THREAD) == copy.read_bytes()


async def test_runs_that_write_over_one_output_file_are_all_kept(history, tmp_path):
    for number, text in ((1, "secret"), (1, "redacted"), (2, "second"), (3, "third")):
        history.take(w.write(tmp_path / "out.jsonl", w.codex_output(text, 10 * number)))
    assert await history.said(w.THREAD) == ["redacted", "second", "third"]
    assert history.rows()[w.THREAD]["tokens"]["output"] == 30


async def test_a_gemini_document_grows_in_place_and_gets_a_twin(history, tmp_path):
    path, messages = tmp_path / "t/session.json", []
    path.parent.mkdir()
    for number in (1, 2):
        messages += w.gemini_turn(number)
        path.write_text(json.dumps(w.gemini_header() | {"messages": messages}, indent=2))
        history.take(path.parent)
    assert history.exported(w.SESSION) == path.read_bytes()
    assert history.rows()[w.SESSION]["createdAt"] == w.gemini_header()["startTime"]
    w.write(path.with_suffix(".jsonl"), [w.gemini_header(), *messages, *w.gemini_turn(3)])
    history.take(path.parent)
    assert await history.said(w.SESSION) == talk(1, 2, 3)
    assert history.rows()[w.SESSION]["tokens"]["output"] == 9


async def test_a_reverted_codex_thread_has_two_files(history, tmp_path):
    w.write(tmp_path / f"t/rollout-1-{w.THREAD}.jsonl", w.rollout(2))
    second = [w.codex_header(history_base={"thread_id": w.THREAD}), *w.codex_turn(3)]
    w.write(tmp_path / f"t/rollout-2-{w.THREAD}_x.jsonl", second)
    assert history.take(tmp_path / "t")["sessions"] == 1
    assert await history.said(w.THREAD) == talk(1, 2, 3)


@pytest.mark.parametrize("order", [1, -1])
async def test_a_runs_output_and_its_transcript_count_once(history, tmp_path, order):
    output = w.codex_output("answer 1", 10)
    paths = w.write(tmp_path / "out.jsonl", output), w.write(tmp_path / "a.jsonl", w.rollout(1))
    for path in paths[::order]:
        history.take(path)
    assert await history.said(w.THREAD) == talk(1)
    assert history.rows()[w.THREAD]["tokens"]["output"] == 10


@pytest.mark.parametrize("together", [True, False])
def test_usage_that_claude_copies_to_another_file_counts_once(history, tmp_path, together):
    other, first = w.SESSION.replace("1", "2"), w.claude_turn(1)
    w.write(tmp_path / f"t/{w.SESSION}.jsonl", first)
    if not together:
        history.take(tmp_path / "t")
    w.write(tmp_path / f"t/{other}.jsonl", [*first, *w.claude_turn(2, session=other)])
    subagent = w.claude_turn(3, isSidechain=True, agentId="a" * 17)
    w.write(tmp_path / f"t/{w.SESSION}/subagents/agent-a.jsonl", subagent)
    history.take(tmp_path / "t")
    assert {
        name: (row["tokens"]["output"], row["parent"]) for name, row in history.rows().items()
    } == {
        w.SESSION: (10, None),
        other: (10, None),
        "agent-" + "a" * 17: (10, w.SESSION),
    }


def test_a_removed_session_stays_out_until_asked_for(hub, history, tmp_path):
    path = w.write(tmp_path / "t/a.jsonl", w.rollout(1))
    history.take(path.parent)
    history.remove(w.THREAD)
    with closing(sqlite3.connect(hub.home.database)) as db:
        for table in ("archive", "originals", "transcripts", "batches"):
            assert db.execute(f"SELECT count(*) FROM {table}").fetchall() == [(0,)]
    assert history.take(path.parent)["removed"] == 1
    w.append(path, w.codex_turn(2))
    shutil.copy(path, tmp_path / "t/copy.jsonl")
    assert (history.take(path.parent)["removed"], history.rows()) == (2, {})
    assert history.take(path.parent, again=True)["sessions"] == 1
    history.remove(w.THREAD)
    assert history.take(path)["sessions"] == 1


def test_subagents_go_with_their_session_and_stay_out(history, tmp_path):
    def thread(name, parent=None):
        return w.write(tmp_path / f"t/{name}.jsonl", w.rollout(1, name, parent_thread_id=parent))

    root = thread("root")
    thread("child", "root"), thread("grandchild", "child"), thread("other")
    history.take(root.parent)
    root.write_bytes(root.read_bytes().replace(b"answer", b"reply"))
    assert (history.take(root.parent)["sessions"], len(history.rows())) == (1, 4)
    history.remove("root")
    thread("late", "root")
    assert (history.take(root.parent)["removed"], list(history.rows())) == (4, ["other"])
    assert history.take(root.parent, again=True)["sessions"] == 4


def test_a_file_that_cannot_be_read_is_named_and_the_rest_go_on(hub, history, tmp_path):
    folder = tmp_path / "t"
    good = w.write(folder / os.fsdecode(b"caf\xe9.jsonl"), w.rollout(1))
    (folder / "cut.jsonl.zst").write_bytes(zstandard.compress(good.read_bytes())[:-9])
    (folder / "noise.jsonl").write_bytes(Random(0).randbytes(3000).replace(b"\n", b""))
    (folder / "wide.jsonl").write_bytes(good.read_text().encode("utf-16"))
    (folder / "gone.jsonl").symlink_to("nowhere")
    (folder / "loop").symlink_to(".")
    (folder / "empty.jsonl").touch()
    os.mkfifo(folder / "pipe.jsonl")
    w.write(folder / "other.json", [{"name": "package"}])
    done = hub.acphub("import", "--json", str(folder), str(tmp_path / "absent"))
    report = json.loads(done.stdout)
    assert (done.returncode, report["sessions"], report["skipped"]) == (1, 1, 2)
    causes = {os.path.basename(each["path"]): each["cause"] for each in report["failures"]}
    assert {name: cause[:17] for name, cause in causes.items()} == {
        "cut.jsonl.zst": "the compressed da",
        "noise.jsonl": "it is not JSON or",
        "wide.jsonl": "it is UTF-16; con",
        "gone.jsonl": "No such file or d",
        "absent": "No such file or d",
        "pipe.jsonl": "it is not a regul",
    }
    assert f"Cannot import {folder}/noise.jsonl: it is not JSON" in done.stderr
    assert "format that acphub knows" in history.take(folder / "other.json")["failures"][0]["cause"]


def test_an_unknown_format_is_named_and_a_file_without_a_conversation_is_not(
    hub, history, tmp_path
):
    unknown = w.write(tmp_path / "t/other.jsonl", [{"speaker": "me", "words": "hello"}])
    w.write(tmp_path / "t/stub.jsonl", [{"type": "summary", "summary": "x", "leafUuid": "y"}])
    for _ in range(2):
        report = history.take(unknown.parent)
        assert (report["unknownFiles"], report["skipped"]) == ([str(unknown)], 1)
    done = hub.acphub("import", str(unknown.parent))
    assert f"does not know: 1\n    {unknown}" in done.stdout and done.returncode == 0


def test_look_alikes_carry_their_own_names(history, tmp_path):
    def pi(name):
        message = {"type": "message", "message": {"role": "user", "content": "hi"}}
        return [{"type": "session", "id": name, "cwd": "/p"}, message]

    w.write(tmp_path / "t/a.jsonl", w.claude_turn(1, session="session-1"))
    w.write(tmp_path / "t/.openclaw/agents/main/sessions/b.jsonl", pi("b"))
    late = w.write(tmp_path / "t/c.jsonl", pi("c"))
    history.take(late.parent)
    w.append(late, [{"type": "custom", "customType": "openclaw.cache-ttl"}])
    history.take(late)
    agents = {name: row["agent"] for name, row in history.rows().items()}
    assert agents == {"session-1": "iflow", "b": "openclaw", "c": "openclaw"}


async def test_nan_spoils_no_line_and_what_is_left_out_is_counted(history, tmp_path):
    records = [r | {"took": float("nan")} for r in w.claude_turn(1)]
    report = history.take(
        w.write(tmp_path / "a.jsonl", [*records, w.claude("user", "x", isMeta=True)])
    )
    assert (report["malformedLines"], report["leftOut"]) == (0, {"injected message": 1})
    assert await history.said(w.SESSION) == talk(1)


async def test_an_export_that_was_cut_short_is_reported(history, tmp_path):
    history.take(w.write(tmp_path / "a.jsonl", w.rollout(2)))
    lines = history.exported(w.THREAD, "jsonl").splitlines(True)
    history.remove(w.THREAD)
    (tmp_path / "cut.jsonl").write_bytes(b"".join(lines[:8]))
    for _ in range(2):
        [failure] = history.take(tmp_path / "cut.jsonl")["failures"]
        assert failure["cause"] == "the export was cut short: it has 7 of its 14 entries"
    assert await history.said(w.THREAD) == talk(1)


async def test_stdin(hub, history):
    done = hub.acphub("import", "--json", "-", input=w.jsonl(w.rollout(1)).decode() + '{"cut')
    assert json.loads(done.stdout)["malformedLines"] == 1
    assert await history.said(w.THREAD) == talk(1)
    assert not list(hub.home.root.glob("piped-*"))


async def test_an_export_comes_back_byte_for_byte(hub, history, tmp_path):
    client = await hub.connect()
    session = await client.new({"name": "kept"})
    await client.prompt(session, "héllo")
    path, row = tmp_path / "export.jsonl", history.rows()[session]
    path.write_bytes(history.exported(session, "jsonl"))
    assert history.take(path)["duplicates"] == 1
    history.remove(session)
    assert history.take(path)["newSessions"] == 1
    fields = ("name", "title", "cwd", "agent", "createdAt", "updatedAt", "tokens", "toolCalls")
    fields += ("outcome",)
    assert [history.rows()[session][name] for name in fields] == [row[name] for name in fields]
    assert history.exported(session, "jsonl").splitlines()[1:] == path.read_bytes().splitlines()[1:]


def long_rollout(path, turns, size):
    random = Random(0)
    outputs = (random.randbytes(size // 2).hex() for _ in range(turns))
    records = (r for number, output in enumerate(outputs, 1) for r in w.codex_turn(number, output))
    return w.write(path, [w.codex_header(), *records])


@pytest.mark.slow
def test_lines_longer_than_a_chunk(history, tmp_path):
    path = long_rollout(tmp_path / "a.jsonl", 2, 9_000_000)
    assert history.take(path)["lines"] == 23
    w.append(path, w.codex_turn(3))
    assert history.take(path)["lines"] == 11
    assert history.exported(w.THREAD) == path.read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("victim", ["hub", "worker", "command"])
def test_an_interrupted_import_goes_on_where_it_stopped(hub, history, tmp_path, victim):
    path = long_rollout(tmp_path / "a.jsonl", 2000, 20_000)
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*ACPHUB, "import", path], env=hub.environment, **quiet) as command:
        while not history.rows():
            time.sleep(0.005)
        if victim == "hub":
            hub.kill()
        elif victim == "command":
            command.kill()
        else:
            for child in psutil.Process(hub.pid).children():
                if "acphub.transcripts.worker" in command_of(child):
                    kill(child)
    if victim == "hub":
        hub.start()
    assert history.take(path)["lines"] < 22_001
    row = history.rows()[w.THREAD]
    assert (row["toolCalls"], row["tokens"]["output"]) == (2000, 20_000)
    assert history.exported(w.THREAD) == path.read_bytes()


@pytest.mark.slow
def test_the_agents_folders_are_kept_current_once_asked_for(hub, history):
    codex = w.write(history.home / ".codex/sessions/2026/a.jsonl", w.rollout(1))
    assert history.rows() == {}
    done = hub.acphub("import")
    assert "Imported 1 session" in done.stdout and ".codex/sessions" in done.stderr
    w.append(codex, w.codex_turn(2))
    history.until(lambda rows: rows[w.THREAD]["toolCalls"] == 2)
    hub.stop()
    w.append(codex, w.codex_turn(3))
    hub.start()
    history.until(lambda rows: rows[w.THREAD]["toolCalls"] == 3)
    w.write(history.home / ".codex/sessions/2027/01/b.jsonl", w.rollout(1, "later"))
    w.write(history.home / f".claude/projects/-p/{w.SESSION}.jsonl", w.claude_turn(1))
    history.until(lambda rows: len(rows) == 3)
    assert history.take(watch=False)["watching"] == []


@pytest.mark.slow
def test_a_recent_file_is_kept_current_when_the_system_tells_of_no_change(hub, history, tmp_path):
    # Writing through a hard link in another folder raises no event in the watched one.
    outside = w.write(tmp_path / "outside/a.jsonl", w.rollout(1))
    (history.home / ".codex/sessions").mkdir(parents=True)
    os.link(outside, history.home / ".codex/sessions/a.jsonl")
    history.take()
    for number in (2, 3):
        w.append(outside, w.codex_turn(number))
        history.until(lambda rows, calls=number: rows[w.THREAD]["toolCalls"] == calls)


def test_every_agent_is_found_where_it_keeps_its_files(hub, history):
    pi = [{"type": "session", "id": "p", "cwd": "/p"}]
    pi.append({"type": "message", "message": {"role": "user", "content": "hi"}})
    w.write(history.home / ".pi/agent/settings.json", [{"sessionDir": "~/talks"}])
    for place, records in {
        "talks/p.jsonl": pi,
        ".cache/.gemini/tmp/p/chats/session-g.jsonl": [w.gemini_header("g"), *w.gemini_turn(1)],
        f".copilot/session-state/{w.SESSION}/events.jsonl": w.copilot_session(),
        ".qwen/projects/p/chats/q.jsonl": [r | {"sessionId": "q"} for r in w.qwen_session()],
        ".cursor/projects/p/agent-transcripts/c/c.jsonl": w.cursor_session(),
    }.items():
        w.write(history.home / place, records)
    history.take(watch=False)
    agents = sorted(row["agent"] for row in history.rows().values())
    assert agents == ["copilot", "cursor", "gemini", "pi", "qwen"]


def test_an_agent_that_extends_another_gets_the_sessions_in_its_own_folder(hub, history):
    hub.configure(
        tables=f"[agents.claude]\ncommand = {json.dumps(SCRIPTED_AGENT)}\n"
        '[agents.work]\nextends = "claude"\nenv = { CLAUDE_CONFIG_DIR = "~/work" }\n'
        '[agents.fast]\nextends = "claude"'
    )
    w.write(history.home / ".claude/projects/-p/a.jsonl", w.claude_turn(1, session="a"))
    w.write(history.home / "work/projects/-p/b.jsonl", w.claude_turn(2, session="b"))
    history.take(watch=False)
    assert {name: row["agent"] for name, row in history.rows().items()} == {
        "a": "claude",
        "b": "work",
    }


def test_an_agents_variable_moves_its_folder(hub, history, tmp_path):
    w.write(tmp_path / "moved/archived_sessions/a.jsonl", w.rollout(1))
    w.write(tmp_path / "moved/session_index.jsonl", [{"id": w.THREAD, "thread_name": "Named"}])
    hub.acphub("import", env=hub.environment | {"CODEX_HOME": str(tmp_path / "moved")})
    assert history.rows()[w.THREAD]["title"] == "Named"
