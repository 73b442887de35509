"""From version 0.1.0, run out of the repository's history, to this one."""

import asyncio
import io
import json
import shutil
import subprocess
import tarfile
from pathlib import Path

import apsw
import pytest

from acphub.store import database, tokens
from acphub.store.batches import read_batches
from acphub.store.store import open_store
from tests.faults.scene import Editor, Scene
from tests.support.processes import kill, until
from tests.support.raw import RawClient

pytestmark = pytest.mark.lane

RELEASE = "10d2b73"
PLAN = {"turn": "t", "count": 200, "seed": 3, "askAt": -1, "large": 2}


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """The variables that make a command run the released code."""
    command = ["git", "-C", str(Path(__file__).parent.parent.parent), "archive", RELEASE, "src"]
    archive = subprocess.run(command, capture_output=True)
    if archive.returncode:
        pytest.skip(f"needs commit {RELEASE}")
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
        tar.extractall(folder, filter="data")
    return {"PYTHONPATH": str(folder / "src")}


def journals(path):
    db = apsw.Connection(str(path))
    keys = db.execute("SELECT id, key FROM sessions").fetchall()
    found = {name: b"".join(each.data for each in read_batches(db, key)) for name, key in keys}
    return db.pragma("user_version"), found


@pytest.mark.parametrize("how", ["restart", "kill"])
async def test_the_released_hub_hands_over_a_turn_and_its_queue(tmp_path, released, how):
    async with Scene(tmp_path, more="") as scene:
        ours, scene.env = scene.env, scene.env | released
        gate = ["sh", "-c", "until [ -e gate ]; do sleep 0.01; done"]
        await scene.acphub("run", "--agent", "resume", "--name", "s", json.dumps(PLAN))
        gated = {**PLAN, "turn": "gated", "askAt": 100, "command": gate}
        await scene.acphub("send", "s", "--detach", json.dumps(gated))
        await scene.acphub("send", "s", "--detach", json.dumps({**PLAN, "turn": "queued"}))
        await until(lambda: scene.record("gated")["prompted"])
        [agent] = scene.agents("resume")
        version, before = journals(scene.home.database)
        assert version == 1

        scene.env = ours
        if how == "kill":
            kill(*scene.hubs())
        assert (await scene.acphub("up" if how == "kill" else "restart"))[0] == 0
        [session] = before
        editor = Editor(scene, "resume")
        await editor.open(session)
        (tmp_path / "gate").touch()
        await until(lambda: len(editor.updates) == 3 * PLAN["count"])
        assert [label for label, _ in editor.updates] == [
            f"{turn} {n}" for turn in ("t", "gated", "queued") for n in range(PLAN["count"])
        ]
        assert scene.record("gated") == {"prompted": 1, "wrote": PLAN["count"], "answered": 1}
        assert agent in scene.agents("resume")
        assert (await scene.acphub("wait", "s"))[0] == 0
        await scene.stop_and_check()
    version, after = journals(scene.home.database)
    assert (version, after[session].startswith(before[session])) == (2, True)


async def test_the_released_hub_s_sessions_get_their_states(tmp_path, released):
    async with Scene(tmp_path, more="") as scene:
        ours, scene.env = scene.env, scene.env | released
        for name in ("done", "closed"):
            await scene.acphub("run", "--agent", "resume", "--name", name, json.dumps(PLAN))
        await scene.acphub("close", "closed")
        await scene.acphub("run", "--agent", "resume", "--name", "failed", "Not a plan")
        gated = {
            **PLAN,
            "turn": "gated",
            "command": ["sh", "-c", "until [ -e gate ]; do sleep 0.01; done"],
        }
        await scene.acphub("run", "--agent", "resume", "--name", "cut", "-d", json.dumps(gated))
        await until(lambda: scene.record("gated")["prompted"])
        await scene.acphub("cancel", "cut")
        scene.home.log.write_text("")  # It quotes the agent's traceback.

        scene.env = ours
        await scene.acphub("restart")
        (tmp_path / "gate").touch()
        await scene.acphub("wait")
        rows = map(json.loads, (await scene.acphub("ls", "--json"))[1].splitlines())
        assert {row["name"]: (row["status"], row["outcome"]) for row in rows} == {
            "done": ("idle", "done"),
            "closed": ("closed", "done"),
            "failed": ("failed", "failed"),
            "cut": ("idle", "cancelled"),
        }
        await scene.stop_and_check()


async def test_the_released_hub_s_rows_gain_their_folders(tmp_path, released):
    async with Scene(tmp_path, more="") as scene:
        ours, scene.env = scene.env, scene.env | released
        await scene.acphub("up")
        maker = await RawClient.connect(scene.home.socket)
        await maker.new({"agent": "resume"}, cwd=str(tmp_path), additionalDirectories=["/usr"])
        maker.close()

        scene.env = ours
        await scene.acphub("restart")
        editor = await RawClient.connect(scene.home.socket)
        [row] = (await editor.call("session/list"))["sessions"]
        editor.close()
        assert row["additionalDirectories"] == ["/usr"]
        await scene.stop_and_check()


async def test_a_migration_that_is_cut_short_changes_nothing(tmp_path, released, monkeypatch):
    async with Scene(tmp_path, more="") as scene:
        scene.env |= released
        await scene.acphub("run", "--agent", "resume", json.dumps(PLAN))
        kill(*scene.hubs())
        await until(lambda: not scene.hubs())
    path, cut = scene.home.database, tmp_path / "cut"
    connect = apsw.Connection

    def copied_before_the_commit(*arguments, **options):
        def copy():
            if not cut.exists():
                shutil.copytree(path.parent, cut, ignore=lambda _, names: set(names) - files)
            return False

        files = {path.name, f"{path.name}-wal"}
        db = connect(*arguments, **options)
        db.pragma("cache_size", 1)  # So that unfinished pages reach the files.
        db.set_commit_hook(copy)
        return db

    with monkeypatch.context() as patch:
        patch.setattr(apsw, "Connection", copied_before_the_commit)
        await asyncio.to_thread(lambda: database.open_writer(path).close())
    version, migrated = journals(path)
    assert (version, [data.count(b"\n") > 200 for data in migrated.values()]) == (2, [True])
    assert journals(cut / path.name) == (1, migrated)
    database.open_writer(cut / path.name).close()
    assert journals(cut / path.name) == (2, migrated)


async def test_the_released_hub_s_backup_is_known_for_one(tmp_path, released):
    async with Scene(tmp_path, more="") as scene:
        ours, scene.env = scene.env, scene.env | released
        await scene.acphub("run", "--agent", "demo", "--name", "s", "hello")
        await scene.acphub("token", "create", "phone")
        await scene.acphub("backup", str(tmp_path / "copy"))
        await scene.acphub("stop")

        scene.env = ours
        for home, is_backup in ((tmp_path / "copy", True), (scene.home.root, False)):
            async with open_store(home / "acphub.db") as store:
                assert store.is_backup == is_backup
                assert [token.suspended for token in tokens.every(store)] == [is_backup]
