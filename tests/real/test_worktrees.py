"""Claude and Codex side by side on one repository."""

from pathlib import Path

import pytest

from tests.support.real_agents import RealAgents
from tests.support.repository import Repo

pytestmark = pytest.mark.lane

DONE = {"text": "Done."}
SCENARIOS = {
    "one": [{"shell": "echo claude > greeting.txt && rm Makefile"}, DONE],
    "two": [{"shell": "echo codex > greeting.txt && echo 1 > notes.txt"}, DONE],
    "more": [{"shell": "echo more >> more.txt"}, DONE],
}


@pytest.fixture
def real(tmp_path):
    with RealAgents(tmp_path, ["claude", "codex"], SCENARIOS) as agents:
        yield agents


@pytest.fixture
def repo(real):
    return Repo.create(real.project, {"Makefile": "all:\n"})


def start(real, agent, *arguments):
    options = ("--agent", agent, "--name", agent, "--policy", "allow-all", "--worktree")
    return real.acphub("run", *options, *arguments)


def test_from_two_worktrees_to_the_checkout(real, repo):
    start(real, "claude", "--detach", "[mock:one]")
    start(real, "codex", "--detach", "[mock:two]")
    real.acphub("wait", "claude", "codex")
    assert repo.status() == []
    rows = {row["name"]: row for row in real.json("ls")}
    assert rows["claude"]["changes"] == {"files": 2, "added": 1, "removed": 2}
    assert "-hello world\n+codex\n" in real.acphub("diff", "codex").stdout

    real.acphub("apply", "claude")
    assert repo.status() == [" D Makefile", " M greeting.txt"]
    conflict = real.acphub("apply", "codex", check=False)
    assert conflict.returncode == 1 and "  greeting.txt\n" in conflict.stderr
    real.acphub("undo", "codex", "greeting.txt")
    assert "1 file +1 −0" in real.acphub("send", "codex", "[mock:more]").stdout
    assert real.acphub("rm", "codex", check=False).returncode == 1
    assert real.acphub("apply", "codex").stdout == "more.txt\nnotes.txt\n"
    real.acphub("rm", "claude", "codex")
    assert repo.read("greeting.txt") == "claude\n"
    assert not any(Path(row["cwd"]).exists() for row in rows.values())


@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_a_fork_from_an_earlier_turn_works_on_that_turns_files(real, repo, agent):
    start(real, agent, "[mock:more]")
    real.acphub("send", agent, "[mock:one]")
    real.acphub("fork", agent, "--worktree", "--turn", "1", "--name", "fork")
    real.acphub("send", "fork", "[mock:more]")
    folders = {row["name"]: Repo(row["cwd"]) for row in real.json("ls")}
    assert folders["fork"].status() == ["?? more.txt"]
    assert [folders[name].read("more.txt") for name in (agent, "fork")] == ["more\n", "more\n" * 2]
    real.acphub("close", "fork")
    assert "more" in real.acphub("send", "fork", "--answer", "[mock:recall]").stdout
