"""All five real agents, driven through the commands."""

import os
import signal

import pytest

from tests.support.processes import alive, command_of, until
from tests.support.real_agents import NAMES

pytestmark = [pytest.mark.lane, pytest.mark.parametrize("agent", NAMES)]

# The model reports 120 and 30 for each of the turn's four requests.
WORK_TOKENS = {
    "codex": (480, 120),
    "claude": (600, 150),  # With one more request, for a title.
    "gemini": (480, 120),
    "opencode": (120, 30),  # It reports only a turn's last request.
    "pi": None,  # It reports nothing.
}


def said(entries):
    updates = [entry["update"] for entry in entries if "update" in entry]
    return "".join(
        it["content"]["text"] for it in updates if it["sessionUpdate"] == "agent_message_chunk"
    )


def events(entries, kind):
    return [entry["event"] for entry in entries if entry.get("event", {}).get("type") == kind]


def start(real, agent, *arguments):
    return real.json("run", "--agent", agent, "--name", "s", *arguments)


def slow_commands(real):
    return [process for process in real.processes() if command_of(process) == ["sleep", "45"]]


async def stop_and_check(real):
    real.acphub("stop")
    await until(lambda: not real.processes(), 10)
    assert "Traceback" not in (real.root / "hub/hub.log").read_text()


async def test_a_turn_then_a_resume_with_the_context_intact(real, agent):
    turn = start(real, agent, "--policy", "allow-all", "[mock:work]")
    assert "Working on it: naïve café, 日本語, 🚀👩‍💻." in said(turn)
    assert (real.project / "note.txt").read_text() == "héllo 🌍\n"
    assert (real.project / "greeting.txt").read_text() == "hello wörld ✨\n"
    assert len(events(turn, "asked")) == len(events(turn, "answered")) == 2 * (agent != "pi")

    [row] = real.json("ls")
    assert row["toolCalls"] == 3
    tokens = row["tokens"]
    assert (tokens and (tokens["input"], tokens["output"])) == WORK_TOKENS[agent]

    await stop_and_check(real)
    recall = real.json("send", "s", "[mock:recall]")
    assert "Prompts in my context: work, recall." in said(recall)
    shown = real.acphub("show", "s").stdout
    assert shown.count("Working on it") == shown.count("[mock:work]") == 1
    await stop_and_check(real)


async def test_a_cancel(real, agent):
    start(real, agent, "--detach", "[mock:stall]")
    await until(lambda: "Starting a long" in real.acphub("show", "s").stdout, 60)
    real.acphub("cancel", "s")
    assert real.acphub("wait", "s", "--timeout", "30", check=False).returncode == 1
    assert "cancelled" in real.acphub("show", "s").stdout.lower()
    assert "Second turn: ¡hola! 👋" in said(real.json("send", "s", "[mock:chat]"))
    await stop_and_check(real)


async def test_a_turn_outlives_a_restart_and_a_killed_hub(real, agent):
    start(real, agent, "--detach", "[mock:gate]")
    if agent != "pi":
        assert real.acphub("wait", "s", check=False).returncode == 4
        asks = real.json("pending")
        real.acphub("restart")
        assert real.json("pending") == asks
        real.acphub("allow", "s")
    await until(real.times_at_gate, 60)

    os.kill(real.json("status")[0]["pid"], signal.SIGKILL)
    real.open_gate()
    real.acphub("wait", "s", "--timeout", "60")
    shown = real.acphub("show", "s").stdout
    assert shown.count("Before the gate.") == shown.count("After the gate.") == 1
    assert real.times_at_gate() == 1
    assert "Prompts in my context: gate, recall." in said(real.json("send", "s", "[mock:recall]"))
    await stop_and_check(real)


async def test_a_killed_agent_leaves_no_command_and_comes_back(real, agent):
    start(real, agent, "--policy", "allow-all", "[mock:chat]")
    real.acphub("send", "s", "--detach", "[mock:sleep]")
    [command] = await until(lambda: slow_commands(real), 60)
    os.kill(real.json("info", "s")[0]["agentPid"], signal.SIGKILL)
    assert real.acphub("wait", "s", check=False).returncode == 1
    assert not alive(command.pid)
    assert "SIGKILL" in real.acphub("show", "s").stdout
    assert "Prompts in my context: chat" in said(real.json("send", "s", "[mock:recall]"))

    real.acphub("send", "s", "--detach", "[mock:sleep]")
    await until(lambda: slow_commands(real), 60)
    await stop_and_check(real)
