"""Real Neovim with CodeCompanion, through `acphub acp`."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.support.hub import ACPHUB
from tests.support.kit import SHARED, needs
from tests.support.scripted_agent import steps

pytestmark = pytest.mark.lane

PLUGINS = [SHARED / "editors" / name for name in ("codecompanion.nvim", "plenary.nvim")]
ALLOW_ONCE = "press g2"


def neovim(hub, *actions):
    """What the chat buffer holds after these steps of neovim.lua."""
    if not all(map(Path.exists, PLUGINS)):
        pytest.skip(f"needs {PLUGINS[0]}")
    env = hub.environment | {
        "PLUGINS": ":".join(map(str, PLUGINS)),
        "COMMAND": json.dumps([*ACPHUB, "acp", "--agent", "scripted"]),
        "OPENAI_API_KEY": "unused",
    }
    script = Path(__file__).with_name("neovim.lua")
    command = [needs("nvim/bin/nvim"), "--clean", "--headless", "-l", script, *actions]
    done = subprocess.run(command, env=env, cwd=hub.state, capture_output=True, text=True, input="")
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_login_and_a_turn_with_a_permission(hub):
    hub.configure(quirks="login")
    prompt = steps(["ask"], ["count", 12])
    shown = neovim(hub, f"type {prompt}", "see A tool", ALLOW_ONCE, "see 91011")
    assert "yes01234567891011" in shown


async def test_a_session_that_waits_for_a_permission_asks_again_at_the_next_prompt(hub):
    other = await hub.connect()
    session = await other.new(cwd=str(hub.state))
    turn = other.start(session, steps(["count", 12], ["ask"]))
    await other.asked()
    mine = steps(["env", "OPENAI_NOTHING"])
    neovim(hub, "resume", "see 91011", f"type {mine}", "see A tool", ALLOW_ONCE, "see unset")
    await other.result(turn)
    assert other.said()[12] == "yes"
