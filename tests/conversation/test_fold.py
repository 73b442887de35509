import json
import random
from pathlib import Path

import pytest

from acphub.conversation import describe, items, whole
from acphub.conversation.fold import MAX_OPEN_ITEMS, Fold
from acphub.conversation.whole import whole_items
from acphub.protocol import events
from acphub.protocol.messages import decode_entries
from acphub.protocol.permissions import REQUEST_PERMISSION
from acphub.protocol.rows import Tokens
from acphub.protocol.updates import update_line

RECORDINGS = Path(__file__).parents[3] / "shared" / "agents"


def entries(*parts):
    return decode_entries(
        [update_line("s", p) if isinstance(p, dict) else events.event_line("s", p) for p in parts]
    )


def chunk(text, kind="agent_message_chunk", **more):
    return {"sessionUpdate": kind, "content": {"type": "text", "text": text}, **more}


def call(id, **fields):
    return {"sessionUpdate": "tool_call", "toolCallId": id, "title": id, **fields}


def update(id, **fields):
    return {"sessionUpdate": "tool_call_update", "toolCallId": id, **fields}


def fold(*parts, position=0):
    return list(whole_items([entries(*parts)], position))


def test_chunks_join_until_the_kind_or_the_message_id_changes():
    folded = fold(
        chunk("a", "agent_thought_chunk"),
        chunk("b"),
        {"sessionUpdate": "usage_update", "used": 1, "size": 2},
        chunk("c"),
        chunk("d", messageId="2"),
    )
    assert [(type(w.item), w.item.position, w.item.last_position, w.text) for w in folded] == [
        (items.Thought, 0, 0, "a"),
        (items.Message, 1, 3, "bc"),
        (items.Message, 4, 4, "d"),
    ]


def test_a_tool_call_is_refined_even_just_after_it_completed():
    (tool,) = fold(
        call("t", title="Terminal"),
        update("t", title="ls", _meta={"terminal_output_delta": {"data": "a\n"}}),
        update("t", _meta={"terminal_output": {"data": "b\n"}, "terminal_exit": {"exit_code": 2}}),
        update("t", status="completed"),
        update("t", rawOutput="late"),
    )
    assert (tool.item.title, tool.item.exit_code, tool.item.raw_output) == ("ls", 2, "late")
    assert tool.text == "a\nb\n"


def test_a_late_update_joins_its_call_or_else_has_its_name():
    start, late = [call("t", title="serve"), events.TurnEnded("1")], update("t", status="failed")
    tool, _, message = fold(*start, chunk("a"), late, chunk("b"))
    assert (tool.item.status, tool.ended, message.text) == ("failed", True, "ab")
    others = [chunk("a", messageId=str(n)) for n in range(whole.LATE_ITEMS)]
    first, *_, sequel = (w.item for w in fold(*start, *others, late))
    assert (first.status, sequel.status, sequel.title) == ("interrupted", "failed", "serve")


def test_an_id_used_again_is_a_new_call():
    folded = fold(call("t", status="completed"), call("t", title="again"))
    assert [w.item.title for w in folded] == ["t", "again"]


def test_a_turn_end_interrupts_calls_and_sums_tokens():
    prompt, tool, end = fold(
        events.TurnStarted("1", "me", at=1000),
        chunk("go", "user_message_chunk", messageId="1"),
        call("t"),
        events.TokensUsed(Tokens(input=1)),
        events.TokensUsed(Tokens(input=2, output=5)),
        events.TurnEnded("1", "cancelled", at=3500),
    )
    assert (prompt.item.role, prompt.item.by, prompt.item.at) == ("user", "me", 1000)
    assert tool.item.status == "interrupted"
    assert (end.item.milliseconds, end.item.tokens) == (2500, Tokens(input=3, output=5))
    assert describe.turn_outcome(end.item) == "Cancelled"


def test_a_permission_knows_its_call_and_its_answer():
    params = {
        "toolCall": {"toolCallId": "t", "title": "Edit files"},
        "options": [{"optionId": "y", "name": "Yes", "kind": "allow_once"}],
    }
    tool, ask = fold(
        call("t", kind="edit"),
        events.Asked("q", REQUEST_PERMISSION, params),
        events.Answered("q", "me", {"outcome": {"outcome": "selected", "optionId": "y"}}),
    )
    assert (tool.item.title, ask.item.tool.title, ask.item.tool.kind) == ("t", "Edit files", "edit")
    assert describe.ask_outcome(ask.item) == "Allowed"


def test_newer_and_unknown_kinds():
    step = {"content": "x", "priority": "low", "status": "pending"}
    folded = fold(
        {"sessionUpdate": "plan", "entries": []},
        {"sessionUpdate": "plan_update", "plan": {"type": "items", "entries": [step]}},
        {"sessionUpdate": "notice", "severity": "warning", "title": "Slow"},
        {"sessionUpdate": "subagent_update", "sessionId": "child", "title": "Scout"},
        {"sessionUpdate": "subagent_update", "sessionId": "child", "state": {"state": "idle"}},
        {"sessionUpdate": "hologram"},
        {"sessionUpdate": "agent_message_chunk", "content": 5},
    )
    plan, note, subagent, unknown, malformed = (w.item for w in folded)
    assert [entry.content for entry in plan.entries] == ["x"]
    assert (note.text, note.level) == ("Slow", "warning")
    assert (subagent.title, subagent.state) == ("Scout", "idle")
    assert (unknown.kind, malformed.fields["content"]) == ("hologram", 5)


def test_a_compaction_and_messages_between_agents():
    words = {"type": "text", "text": "In short"}
    message = {"sessionUpdate": "session_message", "content": [words]}
    folded = fold(
        message | {"senderSessionId": "parent"},
        {"sessionUpdate": "subagent_update", "sessionId": "child"},
        message | {"senderSessionId": "child"},
        {"sessionUpdate": "compaction_summary_chunk", "compactionId": "c", "content": words},
        {"sessionUpdate": "compaction_update", "compactionId": "c", "summary": [words]},
        {"sessionUpdate": "compaction_update", "status": "failed", "error": "Too long"},
        {"sessionUpdate": "plan_removed", "planId": "p"},
    )
    task, _, summary, failure = folded
    assert (task.item.role, task.text, summary.text) == ("user", "In short", "In short")
    assert failure.item.text == "The agent could not compact its context: Too long"


def test_starting_in_the_middle_marks_what_may_have_begun_before():
    folded = fold(update("t", status="completed"), chunk("a"), call("u"), chunk("b"), position=7)
    assert [(w.item.position, w.item.partial) for w in folded] == [
        (7, True),
        (8, True),
        (9, False),
        (10, False),
    ]


def test_open_items_are_bounded():
    changes = list(Fold().feed(entries(*(call(str(n)) for n in range(1000)))))
    assert sum(isinstance(c, items.Ended) for c in changes) == 1000 - MAX_OPEN_ITEMS


def test_long_content_comes_out_in_several_wholes(monkeypatch):
    monkeypatch.setattr(whole, "MAX_CHARACTERS", 5)
    folded = list(whole_items([entry] for entry in entries(call("t"), *[chunk("abc")] * 5)))
    assert [(w.text, w.continued) for w in folded[1:]] == [
        ("abcabc", False),
        ("abcabc", True),
        ("abc", True),
    ]


@pytest.mark.parametrize("seed", range(40))
def test_any_entries_in_any_batches_give_well_formed_equal_results(seed):
    rng = random.Random(seed)
    makers = [
        lambda: chunk(rng.choice(["", "a", "b"]), messageId=rng.choice([None, "1"])),
        lambda: chunk("t", "agent_thought_chunk"),
        lambda: call(rng.choice("xyz"), status=rng.choice(["pending", "completed"])),
        lambda: update(rng.choice("xyz"), status=rng.choice(["in_progress", "failed"])),
        lambda: {"sessionUpdate": "plan", "entries": []},
        lambda: events.Asked(rng.choice("pq"), "elicitation/create", {}),
        lambda: events.Answered(rng.choice("pq"), "me", {}),
        lambda: events.TurnStarted("1", "me"),
        lambda: events.TurnEnded("1"),
    ]
    journal = entries(*(rng.choices(makers, [9, 4, 3, 3, 1, 1, 1, 1, 1])[0]() for _ in range(200)))
    folding, open_items = Fold(), set()
    for change in [*folding.feed(journal), *folding.finish()]:
        assert (change.item in open_items) != isinstance(change, items.Began)
        open_items.add(change.item)
        if isinstance(change, items.Ended):
            open_items.remove(change.item)
    assert not open_items
    assert folding.position == 200
    at_once = [(repr(w.item), w.text) for w in whole_items([journal])]
    assert [(repr(w.item), w.text) for w in whole_items([e] for e in journal)] == at_once


@pytest.mark.parametrize("agent", ["claude", "codex", "gemini", "opencode", "pi"])
def test_a_recorded_agent(agent):
    path = RECORDINGS / agent / "wire" / "1-new.jsonl"
    if not path.exists():
        pytest.skip("no recordings")
    messages = [json.loads(line)["msg"] for line in path.read_text().splitlines()]
    folded = fold(*(m["params"]["update"] for m in messages if m.get("method") == "session/update"))
    shell, _, edit = (w for w in folded if isinstance(w.item, items.ToolCall))
    assert shell.item.title == "echo 'héllo 🌍' | tee note.txt"
    assert "héllo 🌍" in shell.text + "".join(describe.tool_texts(shell.item))
    assert "diff" in [part.type for part in edit.item.content]
    assert not any(isinstance(w.item, items.Unknown) for w in folded)


@pytest.mark.parametrize(
    ("kind", "raw_input", "command"),
    [
        ("execute", {"command": "ls -l", "timeout": 5}, "ls -l"),
        ("read", {"command": ["cat", "a b"], "cwd": "/"}, "cat 'a b'"),
        ("other", {"cmd": "ls", "description": "List"}, "ls"),
        ("execute", {"command": "python", "args": ["-c", "f(1)"]}, "python -c 'f(1)'"),
        ("other", {"command": "create", "path": "/a", "file_text": "b"}, None),
        ("execute", "ls", None),
    ],
)
def test_a_command_never_stands_for_an_input_that_does_more(kind, raw_input, command):
    tool = items.ToolCall(tool_call_id="t", kind=kind, raw_input=raw_input)
    assert describe.tool_command(tool) == command
