"""Each real agent works under one hub, and its transcript is imported into another."""

import shutil

import pytest

from tests.support.real_agents import NAMES, RealAgents

pytestmark = pytest.mark.lane

FOLDERS = {
    "codex": ".codex/sessions",
    "claude": ".claude/projects",
    "gemini": ".gemini/tmp",
    "opencode": ".local/share/opencode",
    "pi": ".pi/agent/sessions",
}


@pytest.fixture(params=NAMES)
def real(request, tmp_path):
    """`real.elsewhere` runs a command on the first hub, which stands for the user's terminal."""
    with RealAgents(tmp_path, [request.param]) as real:
        [real.agent] = real.names
        first = {"ACPHUB_HOME": str(tmp_path / "first")}
        real.elsewhere = lambda *arguments: real.acphub(*arguments, env=first)
        try:
            real.elsewhere("run", "--agent", real.agent, "--name", "it", "Hello [mock:chat]")
            yield real
        finally:
            real.elsewhere("stop")


def imported(real):
    [report] = real.json("import", "--no-watch")
    assert (report["failures"], report["unknownKinds"]) == ([], {})
    [row] = real.json("ls")
    return row["sessionId"]


def recall(real, session):
    return real.acphub("send", session, "[mock:recall]").stdout


def test_a_deleted_transcript_resumes_with_its_context(real):
    real.elsewhere("stop")
    session = imported(real)
    shutil.rmtree(real.home / FOLDERS[real.agent])
    assert "context: chat, recall." in recall(real, session)
    real.acphub("close", session)
    assert "context: chat, recall, recall." in recall(real, session)
    assert imported(real) == session
    assert real.acphub("show", session).stdout.count("Prompts in my context") == 2


def test_the_hubs_turns_are_known_however_the_agent_records_their_prompts(real):
    (real.project / "notes.txt").write_text("Sow in <b>May</b>.")
    moved = real.project / "moved"
    moved.mkdir()
    real.elsewhere("send", "it", "--file", "notes.txt", "Read @notes.txt [mock:chat]")
    real.elsewhere("send", "it", "Hello [mock:chat]")
    if real.agent in ("codex", "claude"):
        real.elsewhere("set", "it", "--cwd", str(moved))
        real.elsewhere("send", "it", "Moved [mock:chat]")
    before = real.elsewhere("show", "it").stdout
    for again in ([], ["--again"]):
        real.elsewhere("import", "--no-watch", *again)
        assert real.elsewhere("show", "it").stdout == before


def test_the_hub_and_another_process_take_turns_without_diverging(real):
    session = imported(real)
    if real.agent in ("codex", "claude"):
        refused = real.acphub("send", session, "[mock:recall]", check=False)
        assert refused.returncode == 1
        assert "Another process is writing" in refused.stdout + refused.stderr
    real.elsewhere("close", "it")
    assert "context: chat, recall." in recall(real, session)
    if real.agent == "codex":
        real.acphub("close", session)  # Codex lets one process at a time have a thread.
    real.elsewhere("send", "it", "Again [mock:chat]")
    real.elsewhere("close", "it")
    assert "context: chat, recall, chat, recall." in recall(real, session)
    assert real.acphub("show", session).stdout.count("Again [mock:chat]") == 1
