"""Copilot CLI, Qwen Code and Cursor."""

from pathlib import Path

import pytest

from acphub.protocol.rows import Tokens, iso_time
from tests.transcripts import writing as w
from tests.transcripts.converting import convert


def test_copilot():
    found = convert(w.copilot_session())
    assert found.said == [">Fix it", "~aside", "<Fixed", ">!ls"]
    assert found.changes == [("/project/a.py", ["7-x", "7+y"])]
    assert found.results[1] == ("Output", "completed", "a.py")
    assert (found.output.tokens, found.output.tool_calls) == (Tokens(70, 30, 0, 10), 1)
    assert (found.endings, found.unknown, found.story.cwd) == (["end_turn"] * 2, {}, "/project")


@pytest.mark.parametrize("totals", [(300, 30, 13), (200, 0, 3)])
def test_copilots_totals_may_run_on_over_a_resume_or_begin_again(totals):
    first = w.copilot_session()
    more = [w.copilot("assistant.message", model="a", content="x", outputTokens=3)]
    found = convert([*first, *first, *more, w.copilot_exit(a=totals)])
    assert found.output.tokens == Tokens(270, 30, 0, 13)


def test_qwen():
    found = convert(w.qwen_session())
    assert found.said == [">Fix it", "~hm", "<Fixed", ">And @b"]
    assert found.changes == [("/project/a.py", ["7-x", "7+y"])]
    assert found.results[1] == ("Background task", "completed", "Tests pass")
    assert [(used["model"], *used["tokens"].values()) for used in found.of("tokens_used")] == [
        ("coder", 70, 30, 0, 10),
        ("flash", 7, 0, 0, 1),
    ]
    assert (found.format.agent, found.endings, found.unknown) == ("qwen", ["end_turn", "quota"], {})


def test_a_qwen_branch_inherits_no_tokens():
    copied = [record | {"forkedFrom": {"sessionId": "x"}} for record in w.qwen_session()]
    found = convert([*copied, w.qwen("user", {"text": "Its own"})])
    assert (found.output.tokens, found.story.title) == (None, "Its own")


def test_cursor(tmp_path):
    workspace = tmp_path / "my_app.v2" / "a-b"
    workspace.mkdir(parents=True)
    project = "".join(c if c.isalnum() else "-" for c in str(workspace)).strip("-")
    chat = Path("/nowhere", project, "agent-transcripts", w.SESSION)
    found = convert(w.cursor_session(), chat / f"{w.SESSION}.jsonl")
    assert found.said == [">Fix it", "<Looking", "<Fixed", ">More", ">Again"]
    assert (found.changes, found.calls[0].status) == (
        [("/project/a.py", ["-x", "+y"])],
        "completed",
    )
    assert found.endings == ["end_turn", "cancelled", "limit"]
    assert iso_time(found.story.created_at) == "2026-08-24T20:31:00.000Z"
    assert (found.identity.session_id, found.story.cwd) == (w.SESSION, str(workspace))
    assert convert(w.cursor_session(), chat / "subagents/b.jsonl").identity.parent == w.SESSION
