"""A full disk pauses the agents, says so, and loses nothing.

The disk is a small tmpfs. Mounting one takes a namespace, so one test runs the others inside it.
"""

import asyncio
import os
import shutil
import subprocess
import sys
from contextlib import suppress

import pytest

from tests.faults.scene import Editor, Scene
from tests.support.processes import kill, until

pytestmark = pytest.mark.lane

UNSHARE = ["unshare", "--map-root-user", "--mount"]
IS_INSIDE = "TESTS_MAY_MOUNT" in os.environ
PLAN = {"turn": "long", "count": 600, "seed": 1, "askAt": 550, "large": 5}


class Disk:
    def __init__(self, folder):
        self.folder = folder
        self._filler = folder / "filler"

    def fill(self):
        with self._filler.open("ab", buffering=0) as filler, suppress(OSError):
            while True:
                filler.write(bytes(1 << 20))

    def free(self):
        self._filler.unlink()


@pytest.fixture
def disk(tmp_path):
    folder = tmp_path / "disk"
    folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=200m", "none", folder], check=True)
    yield Disk(folder)
    subprocess.run(["umount", "--lazy", folder], check=True)


async def pause_a_turn(scene, disk):
    editor = Editor(scene, "resume")
    session = (await editor.open())["result"]["sessionId"]
    turn = asyncio.create_task(editor.prompt(session, PLAN))
    await until(lambda: editor.updates)
    while not (await scene.status())["problem"]:
        disk.fill()
        await asyncio.sleep(0.02)
    return editor, session, turn


async def check_recovery(scene, editor, session, turn):
    assert (await turn).get("result") == {"stopReason": "end_turn"}, turn.result()
    assert [label for label, _ in editor.updates] == [f"long {n}" for n in range(PLAN["count"])]
    assert scene.record("long") == {"prompted": 1, "wrote": PLAN["count"], "answered": 1}
    assert (await scene.status())["problem"] is None
    journal = Editor(scene, "resume")
    await journal.open(session)
    assert journal.updates == editor.updates
    await scene.stop_and_check()


if IS_INSIDE:

    async def test_the_turn_pauses_and_goes_on(tmp_path, disk):
        async with Scene(tmp_path, disk.folder / "hub") as scene, asyncio.timeout(45):
            editor, session, turn = await pause_a_turn(scene, disk)
            _, status = await scene.acphub("status")
            assert "the disk is full" in status
            assert "Free space" in status
            await until(lambda: "the disk is full" in (tmp_path / "relays.log").read_text())
            refusal = await editor.prompt(session, {**PLAN, "turn": "refused"})
            assert "the disk is full" in refusal["error"]["message"]

            reader = Editor(scene, "resume")
            assert "result" in await reader.open(session)
            assert reader.updates == editor.updates
            assert scene.record("long")["wrote"] < PLAN["askAt"], "the agent was not held back"

            disk.free()
            await check_recovery(scene, editor, session, turn)

    async def test_the_hub_is_killed_while_the_disk_is_full(tmp_path, disk):
        async with Scene(tmp_path, disk.folder / "hub") as scene, asyncio.timeout(45):
            editor, session, turn = await pause_a_turn(scene, disk)
            for hub in scene.hubs():
                kill(hub)
            _, said = await scene.acphub("up")
            assert "disk" in said
            assert "Traceback" not in said
            disk.free()
            await check_recovery(scene, editor, session, turn)

else:

    def test_on_a_small_disk(tmp_path):
        if not shutil.which("unshare") or subprocess.run([*UNSHARE, "true"]).returncode:
            pytest.skip("needs unshare and user namespaces")
        inner = [sys.executable, "-m", "pytest", "-q", f"--basetemp={tmp_path}/in", __file__]
        env = {**os.environ, "TESTS_MAY_MOUNT": "1"}
        done = subprocess.run([*UNSHARE, *inner], env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout
