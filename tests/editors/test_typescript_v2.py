"""The TypeScript SDK's version 2 client: on each transport, and with the real agents."""

import base64
import json
import subprocess
from pathlib import Path

import pytest

from tests.support import schema
from tests.support.hub import ACPHUB
from tests.support.kit import needs
from tests.support.real_agents import NAMES, RealAgents
from tests.support.scripted_agent import steps

pytestmark = pytest.mark.lane


def play(prompt, place, env, cwd):
    node, script = needs("node24/bin/node"), Path(__file__).with_name("typescript_v2.mjs")
    command = [node, script, needs("sdk/node_modules"), prompt, *place]
    done = subprocess.run(command, env=env, cwd=cwd, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")  # The SDK reports there what fails its schema.
    seen = json.loads(done.stdout)
    for update in seen["live"] + seen["replayed"]:
        params = {"sessionId": "s", "update": update}
        schema.check({"jsonrpc": "2.0", "method": "session/update", "params": params}, version=2)
    assert messages(seen["live"]) == messages(seen["replayed"])
    assert messages(seen["live"])["user_message_chunk", seen["messageId"]] == prompt
    assert [it["sessionUpdate"] for it in seen["replayed"][-2:]] == [
        "replay_complete",
        "state_update",
    ]
    return seen["live"]


def messages(updates):
    texts = {}
    for update in updates:
        if "messageId" in update and update["sessionUpdate"].endswith("_chunk"):
            key = update["sessionUpdate"], update["messageId"]
            texts[key] = texts.get(key, "") + update["content"]["text"]
    return texts


@pytest.mark.parametrize("transport", ["stdio", "ws", "http"])
def test_a_turn_and_its_replay(hub, transport):
    url = hub.call("_acphub/status", {})["url"].replace("http", transport, 1)
    place = [*ACPHUB, "acp"] if transport == "stdio" else [f"{url}/acp"]
    env = hub.environment | {"ACPHUB_TOKEN": hub.home.token.read_text().strip()}
    live = play(steps(["count", 500], ["ask"]), place, env, hub.state)
    states = [update["state"] for update in live if update["sessionUpdate"] == "state_update"]
    assert states == ["running", "requires_action", "running", "idle"]
    assert "".join(map(str, range(500))) + "yes" in messages(live).values()


@pytest.mark.parametrize("agent", NAMES)
def test_each_real_agent_works_in_version_2(tmp_path, agent):
    with RealAgents(tmp_path, [agent]) as real:
        live = play("[mock:work]", [*ACPHUB, "acp", "--agent", agent], real.env, real.project)
    assert "Done ✅ I wrote note.txt and edited greeting.txt." in messages(live).values()
    contents = [
        update["content"] for update in live if "toolCallId" in update and "content" in update
    ]
    diffs = [part for parts in contents for part in parts if part["type"] == "diff"]
    assert diffs[-1]["changes"][0]["path"].endswith("greeting.txt")
    assert "+hello wörld ✨" in json.dumps(contents, ensure_ascii=False)
    output = [base64.b64decode(it["data"]) for it in live if "data" in it]
    assert agent in ("gemini", "opencode") or "héllo 🌍" in b"".join(output).decode()
