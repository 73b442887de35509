"""A denial's reason reaches each real agent's model."""

import re

import pytest

from acphub.client import Ask, blocking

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


@pytest.mark.parametrize("agent", ["codex", "claude"])
def test_a_program_reads_on_from_its_reason(real, agent):
    real.acphub("run", "--agent", agent, "--name", "s", "[mock:chat]")
    with blocking.connect(home=real.root / "hub") as client:
        session = client.load_session("s")
        first = session.prompt("[mock:work]")
        [then] = [session.prompt("[mock:recall]", denies=it) for it in first if isinstance(it, Ask)]
        then.text()
        answer = "Prompts in my context: chat, work, recall."
        assert (then.answer or first.answer) == client.last_answer("s") == answer
