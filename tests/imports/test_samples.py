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
