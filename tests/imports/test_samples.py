"""Real transcripts, where the shared samples are at hand."""

import json
from collections import Counter

import pytest

from acphub.transcripts.opening import open_bytes
from tests.support.kit import SHARED

SAMPLES = SHARED / "transcripts/samples"
pytestmark = pytest.mark.skipif(not SAMPLES.exists(), reason="needs the shared samples")


async def test_every_expected_value(history):
    for name, expected in json.loads((SAMPLES / "expected.json").read_text()).items():
        report = history.take(SAMPLES / name)
        assert (report["failures"], report["unknownKinds"]) == ([], {}), name
        if expected["non_blank_lines"] is not None:
            assert report["lines"] == expected["non_blank_lines"], name
            assert report["malformedLines"] == expected["malformed_lines"], name
        [session] = report["sessionIds"]
        row = history.rows()[session]
        if agent := expected.get("agent_id"):
            assert (session, row["parent"]) == (f"agent-{agent}", expected["session_id"])
        elif expected["session_id"]:
            assert (session, row["parent"]) == (expected["session_id"], None)
        tokens = row["tokens"] and list(row["tokens"].values())
        assert tokens == (expected["tokens"] and list(expected["tokens"].values())), name
        assert row["title"] == expected.get("title", row["title"])
        client = await history.loaded(session)
        calls = {call["toolCallId"] for call in client.updates("tool_call")}
        assert len(calls) == row["toolCalls"] == expected["tool_calls"], name
        assert (expected["user_phrase"] or "") in "".join(client.said("user_message_chunk")), name
        assert (expected["assistant_phrase"] or "") in "".join(client.said()), name
        if parent := expected.get("forked_from"):
            assert parent in client.events("noted")[0]["text"]
        with open_bytes(SAMPLES / name) as file:
            assert history.exported(session) == file.read(), name


FAULTS = {
    # Each session's title, and its input and output tokens.
    "claude-advisor-usage": [("Plan the beds", 5100, 410)],
    "claude-background-result": [("Count in the background", 200, 20)],
    "claude-command-no-title": [("/tidy", 100, 10)],
    "claude-gateway-same-id": [("question 0", 300, 30)] * 2,
    "claude-reminder-inside-prompt": [("Water the roses", 200, 20)],
    "codex-code-mode": [("Run the checks", None, None)],
    "codex-ide-title": [("Rename the bed class", 100, 10)],
    "codex-shell-escape": [("What is that?", 100, 10)],
    "codex-spawn-replay": [("Label the rows", 200, 20), ("Sow the peas", 1000, 100)],
    "codex-subagents-v2": [("Split the work", None, None), ("weeds", None, None)],
    "gemini-compress-repeats": [("Name a pear", None, None)],
    "gemini-error-turn": [("Name a pear", None, None)],
}


def test_the_transcripts_that_once_imported_wrongly(history):
    for name, expected in FAULTS.items():
        report = history.take(SAMPLES.with_name("faults") / name, again=True)
        rows = history.rows()
        found = [
            (row["title"], *map((row["tokens"] or {}).get, ("input", "output")))
            for row in rows.values()
        ]
        assert (sorted(found), report["unknownKinds"]) == (expected, {}), name
        for session in [name for name, row in rows.items() if not row["parent"]]:
            history.remove(session)


def test_the_samples_of_copilot_qwen_and_cursor(history):
    report = history.take(SAMPLES.with_name("more"))
    assert (report["failures"], report["unknownKinds"], report["unknownFormat"]) == ([], {}, 0)
    rows = history.rows()
    assert Counter(row["agent"] for row in rows.values()) == {"copilot": 6, "qwen": 3, "cursor": 3}
    resumed = rows["aa737378-7ebd-4c0b-9c77-77c050d2df98"]
    assert list(resumed["tokens"].values()) == [9287, 1536, 12602, 123]
    [parent] = filter(None, (row["parent"] for row in rows.values()))
    assert rows[parent]["title"] == "Run a subagent."


async def test_the_newest_layouts(history):
    report = history.take(*SHARED.glob("agents/*/home"))
    assert (report["sessions"], report["failures"], report["unknownKinds"]) == (5, [], {})
    for session, row in history.rows().items():
        assert (row["cwd"], row["toolCalls"]) == ("/tmp/demo/project", 3), row["agent"]
        assert row["tokens"]["input"] == 4 * row["tokens"]["output"] or row["agent"] == "claude"
        client = await history.loaded(session)
        prompts = [chunk["content"]["text"] for chunk in client.updates("user_message_chunk")]
        assert [text[text.index("[mock:") :] for text in prompts[:4]] == [
            f"[mock:{marker}]" for marker in ("work", "chat", "stall", "recall")
        ]
        assert "write the note first" in client.said("agent_thought_chunk")[0]
        [diff] = client.updates("tool_call")[2]["content"]
        assert (diff["path"], diff["newText"].strip()) == (
            "/tmp/demo/project/greeting.txt",
            "hello wörld ✨",
        )
