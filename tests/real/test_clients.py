"""Codex and Claude complete a turn under each real client, and a later hub replays it."""

import json
import shlex
import sys
from pathlib import Path

import pytest

from acphub.protocol.updates import update_line
from tests.conversation.test_condense import folded
from tests.support.kit import needs

pytestmark = [pytest.mark.lane, pytest.mark.parametrize("agent", ["codex", "claude"])]

MODULES = "sdk/node_modules"
OF_THE_TURN = {"agent_thought_chunk", "agent_message_chunk", "tool_call", "tool_call_update"}


def address(real, agent):
    url = real.json("up")[0]["url"].replace("http", "ws", 1)
    return f"{url}/acp?agent={agent}", real.acphub("token").stdout.strip()


async def typescript_sdk(real, agent, session=None):
    url, token = address(real, agent)
    script = Path(__file__).with_name("typescript_client.mjs")
    command = ["node", script, needs(MODULES), url, *filter(None, [session])]
    done = real.run(command, env={"ACPHUB_TOKEN": token})
    assert done.stderr == ""  # The SDK reports there each message that fails its schema.
    return json.loads(done.stdout)


async def python_sdk(real, agent, session=None):
    acp = pytest.importorskip("acp")
    from acp.schema import AllowedOutcome, TextContentBlock
    from acp.ws.client import create_websocket_stream

    seen = {"sessionId": session, "updates": [], "permissions": 0}

    class Client:
        async def session_update(self, session_id, update, **_):
            seen["updates"].append(update.model_dump(by_alias=True, exclude_none=True))

        async def request_permission(self, session_id, tool_call, options, **_):
            seen["permissions"] += 1
            option = next(option for option in options if option.kind == "allow_once")
            outcome = AllowedOutcome(outcome="selected", option_id=option.option_id)
            return acp.RequestPermissionResponse(outcome=outcome)

    url, token = address(real, agent)
    stream = await create_websocket_stream(url, headers={"Authorization": f"Bearer {token}"})
    hub = acp.connect_to_agent(Client(), stream)
    setup = {"cwd": str(real.project), "mcp_servers": []}
    try:
        await hub.initialize(protocol_version=1)
        if session:
            await hub.load_session(session_id=session, **setup)
        else:
            session = seen["sessionId"] = (await hub.new_session(**setup)).session_id
            prompt = [TextContentBlock(type="text", text="[mock:work]")]
            response = await hub.prompt(session_id=session, prompt=prompt)
            seen["stopReason"] = response.stop_reason
    finally:
        await hub.close()
    return seen


async def acpx(real, agent):
    relay = shlex.join([sys.executable, "-m", "acphub", "acp", "--agent", agent])
    options = ["--agent", relay, "--approve-all", "--format", "json"]
    done = real.run([needs(f"{MODULES}/.bin/acpx"), *options, "exec", "[mock:work]"])
    seen = {"updates": [], "permissions": 0}
    for line in done.stdout.split("\n")[:-1]:
        match json.loads(line):
            case {"method": "session/update", "params": {"update": update}}:
                seen["updates"].append(update)
            case {"method": "session/request_permission"}:
                seen["permissions"] += 1
            case {"result": result}:
                seen |= {key: result[key] for key in ("sessionId", "stopReason") if key in result}
    return seen


def of_kind(seen, kinds):
    return [update for update in seen["updates"] if update["sessionUpdate"] in kinds]


def conversation(seen):
    return folded([update_line("s", update) for update in of_kind(seen, OF_THE_TURN)])


@pytest.mark.parametrize(
    ("client", "loader"),
    [(typescript_sdk, typescript_sdk), (python_sdk, python_sdk), (acpx, typescript_sdk)],
)
async def test_a_turn_and_its_replay(real, agent, client, loader):
    live = await client(real, agent)
    assert (live["stopReason"], live["permissions"]) == ("end_turn", 2)
    assert {update["sessionUpdate"] for update in live["updates"]} >= OF_THE_TURN
    assert not of_kind(live, {"user_message_chunk"})
    assert (real.project / "greeting.txt").read_text() == "hello wörld ✨\n"

    real.acphub("stop")
    replay = await loader(real, agent, live["sessionId"])
    assert conversation(replay) == conversation(live)
    assert len(of_kind(replay, OF_THE_TURN)) < len(of_kind(live, OF_THE_TURN))
    [prompt] = of_kind(replay, {"user_message_chunk"})
    assert (prompt["content"]["text"], replay["permissions"]) == ("[mock:work]", 0)
    assert real.json("status")[0]["agents"] == 0, "the replay must come from the journal"


def test_run_shows_the_turn_and_waits_for_each_permission(real, agent):
    first = real.acphub("run", "--agent", agent, "--name", "s", "[mock:work]", check=False)
    assert first.returncode == 4
    assert "I should write the note first" in first.stdout
    assert "tee note.txt" in first.stdout
    assert not (real.project / "note.txt").exists()
    real.acphub("allow", "s")
    assert real.acphub("wait", "s", check=False).returncode == 4
    real.acphub("deny", "s")
    # Codex cancels its turn at a denial.
    assert real.acphub("wait", "s", check=False).returncode == (agent == "codex")
    assert (real.project / "note.txt").exists()
    assert (real.project / "greeting.txt").read_text() == "hello world\n"
