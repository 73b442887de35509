"""Steering, handing over, failures and a moved folder, with the real agents."""

from itertools import pairwise

import pytest

from tests.support.processes import until
from tests.support.real_agents import NAMES, RealAgents

pytestmark = pytest.mark.lane


def recalled(real, *command):
    return real.acphub(*command, "--answer", "[mock:recall]").stdout


def kinds(real, session):
    return [line["event"]["type"] for line in real.json("show", session) if "event" in line]


@pytest.mark.parametrize("agent", NAMES)
async def test_send_now(real, agent):
    real.acphub(
        "run", "--agent", agent, "--name", "s", "--policy", "allow-all", "-d", "[mock:gate]"
    )
    await until(real.times_at_gate, 60)
    real.acphub("send", "s", "--now", "--detach", "[mock:chat] Go left.")
    can_steer = agent in ("claude", "codex")
    await until(lambda: ("turn_steered" if can_steer else "turn_ended") in kinds(real, "s"), 60)
    real.open_gate()
    real.acphub("wait", "s")
    assert kinds(real, "s").count("turn_started") == (1 if can_steer else 2)
    assert real.acphub("show", "s").stdout.count("Go left.") == 1
    context = recalled(real, "send", "s")
    assert "gate" in context and context.count("chat") == 1


@pytest.mark.parametrize("agent", ["claude", "codex", "opencode"])
def test_a_fork_from_an_earlier_turn(real, agent):
    real.acphub("run", "--agent", agent, "--name", "s", "[mock:chat]")
    real.acphub("send", "s", "[mock:error]", check=False)
    context = recalled(real, "fork", "s", "--turn", "1", "--name", "early")
    assert "chat" in context and "error" not in context
    is_native = "Forked from" in real.acphub("show", "early").stdout
    assert is_native == (agent != "opencode")


def test_each_agent_takes_over_from_the_one_before(tmp_path):
    with RealAgents(tmp_path) as real:
        real.acphub("run", "--agent", NAMES[0], "--name", NAMES[0], "[mock:chat]")
        for before, agent in pairwise(NAMES):
            real.acphub("close", before)
            command = ("fork", NAMES[0], "--agent", agent, "--name", agent)
            assert "chat" in recalled(real, *command)
        assert {row["agent"] for row in real.json("ls")} == set(NAMES)


@pytest.mark.parametrize("agent", NAMES)
def test_a_model_error_is_a_failure(real, agent):
    ran = real.acphub("run", "--agent", agent, "--name", "s", "[mock:error]", check=False)
    assert (ran.returncode, real.acphub("wait", "s", check=False).returncode) == (1, 1)
    assert real.json("ls")[0]["outcome"] == "failed"


@pytest.mark.parametrize(("agent", "status"), [*((name, 400) for name in NAMES), ("codex", 429)])
def test_a_model_error_after_a_tool_call_is_a_failure_too(tmp_path, agent, status):
    late = [{"text": "Looking.", "read": "greeting.txt"}, {"status": status}]
    with RealAgents(tmp_path, [agent], {"late": late}) as real:
        command = ("run", "--agent", agent, "--policy", "allow-all", "[mock:late]")
        assert real.acphub(*command, check=False).returncode == 1
        [row] = real.json("ls")
        assert (row["outcome"], row["toolCalls"]) == ("failed", 1)


@pytest.mark.parametrize("agent", NAMES)
def test_a_session_follows_its_renamed_folder(real, agent):
    real.acphub("run", "--agent", agent, "--name", "s", "[mock:chat]")
    real.project = real.project.rename(real.project.with_name("renamed"))
    real.acphub("set", "s", "--cwd", ".")
    assert "chat" in recalled(real, "send", "s")


@pytest.mark.parametrize("agent", ["codex"])
def test_a_session_of_one_command_starts_again(real, agent):
    real.acphub("run", "--agent", agent, "--name", "s", "/status")
    real.acphub("close", "s")
    assert "recall" in recalled(real, "send", "s")
