import json
import shutil
import stat
from contextlib import closing
from pathlib import Path

import apsw
import pytest

from acphub.store import backup
from acphub.store.batches import read_batches
from acphub.store.database import open_reader
from acphub.stress.scratch import ScratchHub
from tests.search.library import answer, fill, json_lines, lines_of
from tests.support.hub import TestHub
from tests.support.processes import until
from tests.support.repository import Repo
from tests.support.scripted_agent import steps


async def test_the_copy_is_of_one_moment(library, tmp_path, monkeypatch):
    monkeypatch.setattr(backup, "_PROGRESS_STEPS", 50)
    entries = [answer(f"{number} " * 500) for number in range(100)]
    journal = await library.add("s", *entries)
    writer, steps_done = apsw.Connection(str(library.store.path)), []
    writer.set_busy_timeout(5000)

    def change_the_source(done, total):
        writer.execute("UPDATE sessions SET cwd = ?", (f"/{len(steps_done)}",))
        steps_done.append(done)

    backup.copy_store(library.store.path, tmp_path / "copy", change_the_source)
    assert len(steps_done) > 5 and steps_done == sorted(steps_done)
    copy = open_reader(tmp_path / "copy")
    assert copy.execute("SELECT cwd FROM sessions").get == "/p"
    stored = b"".join(batch.data for batch in read_batches(copy, journal.key))
    assert stored == b"".join(lines_of("s", entries))


async def test_a_backup_taken_in_mid_turn_is_a_working_home(hub, tmp_path):
    client = await hub.connect()
    session = await client.new()
    turn = client.start(session, steps(["say", "numbat"], ["gate", "go"], ["say", " after"]))
    await client.hear("numbat")
    blocks = [{"type": "text", "text": "queued"}]
    await client.call("_acphub/submit", sessionId=session, prompt=blocks)
    restored = ScratchHub(tmp_path / "restored")
    restored.home.config.unlink(), restored.home.keepers.rmdir()
    done = hub.acphub("backup", "--json", str(restored.home.root))
    assert json.loads(done.stdout)["sessions"] == 1
    files = {file.name: stat.S_IMODE(file.stat().st_mode) for file in restored.home.root.iterdir()}
    assert files == {"acphub.db": 0o600, "config.toml": 0o600}

    restored.start()
    try:
        hits = restored.call("_acphub/search", {"query": "numbat", "wait": 60})["hits"]
        restored.call("_acphub/wait")
        [held] = restored.call("_acphub/queue", {"sessionId": session})["turns"]
        assert (held["preview"], held["held"]) == ("queued", True)
    finally:
        restored.stop()
    assert [hit["snippet"] for hit in hits if hit["kind"] == "answer"] == ["numbat"]
    assert len(hub.received("session/prompt")) == 1
    hub.open_gate("go")
    assert (await client.result(turn))["stopReason"] == "end_turn"


@pytest.mark.slow
async def test_nothing_is_replaced_and_a_damaged_store_is_not_copied(hub, tmp_path):
    assert "not empty" in hub.acphub("backup", str(hub.home.root)).stderr
    elsewhere = hub.environment | {"ACPHUB_HOME": str(tmp_path / "none")}
    assert "no store" in hub.acphub("backup", "copy", env=elsewhere).stderr

    await fill(hub, {"id": "s", "entries": [answer("text")]})
    hub.stop()
    with hub.home.database.open("r+b") as file:
        file.seek(3 * 16384)
        file.write(b"garbage!" * 9000)
    done = hub.acphub("backup", "copy")
    assert done.returncode == 1 and "damaged" in done.stderr
    assert [*(tmp_path / "copy").iterdir()] == []


def transcript_line(number, text):
    message = {"role": "user", "content": text}
    line = {"type": "user", "uuid": str(number), "sessionId": text, "cwd": "/p", "message": message}
    return json.dumps(line | {"timestamp": "2026-10-01T12:00:00Z"}) + "\n"


def sessions_of(hub):
    return {row["sessionId"] for row in json_lines(hub.acphub("ls", "--json"))}


@pytest.mark.slow
async def test_a_backup_follows_no_transcript_until_it_is_put_back(hub, tmp_path):
    folder = Path(hub.environment["HOME"], ".claude/projects/-p")
    folder.mkdir(parents=True)
    (folder / "early.jsonl").write_text(transcript_line(1, "early"))
    hub.acphub("import", check=True)
    hub.acphub("usage", check=True)
    copy = TestHub(tmp_path / "copy")
    shutil.rmtree(copy.home.root)
    hub.acphub("backup", str(copy.home.root), check=True)
    (folder / "late.jsonl").write_text(transcript_line(2, "late"))

    before = dump(copy.home.database)
    copy.start()
    try:
        # Once the hub has seen this change, a hub on the copy has had its chance too.
        (folder / "later.jsonl").write_text(transcript_line(3, "later"))
        await until(lambda: "later" in sessions_of(hub))
        assert "early" in copy.acphub("search", "--wait", "early").stdout
        assert sessions_of(copy) == {"early"}
    finally:
        copy.stop()
    assert dump(copy.home.database) == before

    hub.stop()
    for file in hub.home.root.glob("acphub.db*"):
        file.unlink()
    shutil.copy(copy.home.database, hub.home.database)
    hub.start()
    await until(lambda: sessions_of(hub) == {"early", "late", "later"})


def dump(database):
    with closing(apsw.Connection(str(database))) as db:
        return [db.execute(f"SELECT * FROM {it}").fetchall() for it in ("records", "originals")]


def is_let_in(hub, token):
    environment = hub.environment | {"ACPHUB_TOKEN": token}
    return hub.acphub("ls", "--hub", hub.url, env=environment).returncode == 0


@pytest.mark.slow
async def test_a_restored_token_is_refused_until_it_is_resumed(hub, tmp_path):
    await fill(hub, {"id": "s", "entries": [answer("text")]})
    stolen, good = (hub.call("_acphub/tokens/create", {"name": it})["token"] for it in "ab")
    hub.acphub("backup", "copy", check=True)
    hub.acphub("token", "revoke", "a", check=True)
    assert "running" in hub.acphub("restore", "copy").stderr
    hub.stop()
    assert "no backup" in hub.acphub("restore", "nothing").stderr

    hub.home.root.rename(tmp_path / "old")
    before = (tmp_path / "copy/acphub.db").read_bytes()
    done = hub.acphub("restore", "copy", check=True)
    assert "Restored 1 session" in done.stdout and "Suspended 2 tokens" in done.stderr
    assert (tmp_path / "copy/acphub.db").read_bytes() == before
    hub.start()
    assert "scripted" in hub.home.config.read_text() and sessions_of(hub) == {"s"}
    assert "full, suspended" in hub.acphub("token", "list").stdout
    assert not is_let_in(hub, good)
    hub.acphub("token", "resume", "b", check=True)
    assert (is_let_in(hub, stolen), is_let_in(hub, good)) == (False, True)


@pytest.mark.slow
async def test_a_restore_sets_the_store_aside_and_leaves_worktrees_in_place(hub, tmp_path):
    repo = Repo.create(tmp_path / "project", {"README.md": "one\n"})
    work = steps(["shell", "echo work > new"])
    hub.acphub("run", "--worktree", "--name", "s", work, cwd=repo.root, check=True)
    hub.acphub("backup", "copy", check=True)
    hub.acphub("run", "--name", "later", work, cwd=repo.root, check=True)
    repo.write({"new": None})
    hub.stop()
    (tmp_path / "bad").mkdir()
    for content, cause in ((b"", "empty"), (b"garbage!" * 9000, "damaged")):
        (tmp_path / "bad/acphub.db").write_bytes(content)
        assert cause in hub.acphub("restore", "bad").stderr and not hub.home.replaced.exists()

    done = hub.acphub("restore", "copy", check=True)
    [aside] = hub.home.replaced.iterdir()
    assert str(aside) in done.stderr
    hub.start()
    assert [row["name"] for row in json_lines(hub.acphub("ls", "--json"))] == ["s"]
    assert hub.acphub("apply", "s").stdout == "new\n"
    hub.stop()

    shutil.copy(tmp_path / "bad/acphub.db", hub.home.database)
    hub.acphub("restore", str(aside), check=True)
    hub.start()
    assert "+work" in hub.acphub("diff", "later").stdout


@pytest.mark.slow
async def test_looking_inside_leaves_the_store_byte_for_byte(hub, tmp_path):
    hub.acphub("run", "--agent", "demo", "--detach", "--name", "s", "/count 3", check=True)
    hub.acphub("wait", "s", check=True)
    copy = TestHub(tmp_path / "copy")
    shutil.rmtree(copy.home.root)
    hub.acphub("backup", str(copy.home.root), check=True)
    before = copy.home.database.read_bytes()
    try:
        for words in ("ls", "info s", "show s", "search --wait count", "usage", "export s"):
            copy.acphub(*words.split(), check=True)
    finally:
        copy.acphub("stop")
    assert copy.home.database.read_bytes() == before
