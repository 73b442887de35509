"""Rules and `acphub mcp`, with the real agents."""

import pytest

from tests.support.real_agents import RealAgents

pytestmark = [
    pytest.mark.lane,
    pytest.mark.parametrize("agent", ["codex", "claude", "opencode", "gemini"]),
]

SCENARIOS = {
    "night": [
        {"shell": "touch 'tests ran' && touch twice 2>&1"},
        {"edit": ["greeting.txt", "hello world", "hello night"]},
        {"shell": "touch early; git push"},
        {"text": "Not pushed."},
    ],
    "review": [
        {"mcp": ["acphub", "start", {"agent": "reviewer", "name": "r", "prompt": "Look closely"}]},
        {"mcp": ["acphub", "wait", {"sessions": ["r"]}]},
        {"text": "One more look.", "mcp": ["acphub", "list", {}]},
        {"text": "Reviewed."},
    ],
}
CONFIG = """
[policies.night]
allow = ["touch"]
deny = ["git push"]
allow_edits = ["."]
allow_tools = ["acphub"]

[agents.{agent}]
mcp = "control"

[agents.reviewer]
extends = "claude"
"""


@pytest.fixture
def real(tmp_path, agent):
    (tmp_path / "hub").mkdir()
    (tmp_path / "hub/config.toml").write_text(CONFIG.format(agent=agent))
    with RealAgents(tmp_path, [*{agent, "claude"}], SCENARIOS) as agents:
        yield agents


def run(real, agent, prompt):
    options = ["--agent", agent, "--name", "s", "--policy", "night", "--verbose"]
    return real.acphub("run", *options, prompt, check=False).stdout


def test_it_runs_tests_and_edits_and_never_pushes(real, agent):
    shown = run(real, agent, "[mock:night]")
    for verdict in ("(touch)", "(edits in .)", "(git push)"):
        assert f" by policy:night {verdict}" in shown, shown
    assert (real.project / "tests ran").exists() and not (real.project / "early").exists()
    assert (real.project / "greeting.txt").read_text() == "hello night\n"
    assert ("stopped at a denial" in shown) == (agent in ("codex", "opencode")), shown


def test_it_has_another_agent_review_its_work(real, agent):
    shown = run(real, agent, "[mock:review]")
    assert "Reviewed." in shown and "Demo session" in shown, shown
    [parent], [child] = real.json("info", "s"), real.json("info", "r")
    assert (child["startedBy"], child["policy"]) == (parent["sessionId"], "night")
    assert child["outcome"] == "done"
    assert "updatedAt" in shown and parent["sessionId"] not in shown
    assert real.acphub("show", "s", "--answer").stdout == "Reviewed.\n"
