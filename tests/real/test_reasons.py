"""A denial's reason reaches each real agent's model."""

import re

import pytest

pytestmark = pytest.mark.lane


@pytest.mark.parametrize("agent", ["codex", "claude", "opencode", "gemini"])
def test_the_model_hears_the_reason_before_it_does_more(real, agent):
    asked = real.acphub("run", "--agent", agent, "--name", "s", "[mock:work]", check=False)
    assert asked.returncode == 4
    denied = real.acphub("deny", "s", "-m", "[mock:recall]")
    assert ("ends the agent's turn" in denied.stderr) == (agent == "codex")
    real.acphub("wait", "s")
    shown = real.acphub("show", "s").stdout
    # Gemini CLI may or may not forget the interrupted prompt, so it is reminded.
    assert len(re.findall(r"in my context: (work, ){1,2}recall\.", shown)) == 1, shown
    assert "Now the edit" not in shown
    assert not (real.project / "note.txt").exists()
