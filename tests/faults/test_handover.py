"""Changes of hub that the random rounds do not reach."""

import asyncio
import json

import pytest

from acphub.stress.scratch import ACPHUB
from tests.faults.scene import Editor, Scene
from tests.support.processes import alive, kill, processes_under, until

PLAN = {"turn": "t", "count": 200, "seed": 3, "askAt": -1, "large": 0}
WHOLE = [f"t {number}" for number in range(PLAN["count"])]


def labels(client):
    return [label for label, _ in client.updates]


async def opened(scene, agent="resume"):
    editor = Editor(scene, agent)
    return editor, (await editor.open())["result"]["sessionId"]


async def test_a_hub_that_an_agent_restarted_outlives_that_agent(tmp_path):
    async with Scene(tmp_path) as scene:
        old = await scene.acphub("run", "--agent", "resume", "--name", "s", json.dumps(PLAN))
        assert old[0] == 0, old
        [first] = scene.hubs()
        upgrade = {**PLAN, "command": [*ACPHUB, "restart"]}
        await scene.acphub("send", "s", "--detach", json.dumps(upgrade))
        await until(lambda: scene.record("t")["wrote"] == 2 * PLAN["count"])
        [second] = scene.hubs()
        assert second != first

        bystander, session = await opened(scene, "load")
        [its_agent] = scene.agents("load")
        assert (await scene.acphub("close", "s"))[0] == 0
        assert (scene.agents("resume"), scene.hubs()) == ([], [second])
        assert alive(its_agent.pid)
        assert "result" in await bystander.prompt(session, PLAN)
        await scene.stop_and_check()


async def test_a_turn_that_ends_with_no_hub_is_kept_after_the_keeper_has_gone(tmp_path):
    async with Scene(tmp_path) as scene:
        scene.env |= {"ACPHUB_KEEPER_TIMEOUT": "0.2", "ACPHUB_REVIVE_AFTER": "never"}
        gate = ["sh", "-c", "until [ -e gate ]; do sleep 0.01; done"]
        first = json.dumps({**PLAN, "count": 20, "command": gate})
        _, said = await scene.acphub("run", "--agent", "resume", "--detach", first)
        session = said.split()[0]
        await scene.acphub("send", session, "--detach", json.dumps({**PLAN, "turn": "queued"}))
        kill(*scene.hubs())
        (tmp_path / "gate").touch()
        await until(lambda: not processes_under(tmp_path))

        assert (await scene.acphub("wait", session))[0] == 0
        journal = Editor(scene, "resume")
        await journal.open(session)
        assert labels(journal) == WHOLE[:20] + [f"queued {n}" for n in range(PLAN["count"])]
        await scene.stop_and_check()


@pytest.mark.slow
async def test_an_agent_behind_a_url_survives_both_hubs(tmp_path):
    async with Scene(tmp_path / "near") as near, Scene(tmp_path / "far") as far:
        await far.acphub("up")
        url = (await far.running())["url"].replace("http", "ws", 1) + "/acp?agent=resume"
        port = far.home.last_port.read_text().strip()
        far.home.config.write_text(
            far.home.config.read_text().replace("port = 0", f"port = {port}")
        )
        token = far.home.token.read_text().strip()
        with near.home.config.open("a") as config:
            config.write(f'[agents.far]\nurl = "{url}"\ntoken = "{token}"\n')

        editor, session = await opened(near, "far")
        turn = asyncio.create_task(editor.prompt(session, {**PLAN, "askAt": 150}))
        await until(lambda: editor.updates)
        kill(*near.hubs())
        kill(*far.hubs())
        await far.acphub("up")
        assert (await turn)["result"]["stopReason"] == "end_turn"
        assert labels(editor) == WHOLE
        assert far.record("t") == {"prompted": 1, "wrote": PLAN["count"], "answered": 1}
        await far.stop_and_check()
        await near.stop_and_check()
