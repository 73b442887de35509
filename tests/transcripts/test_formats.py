"""Each format's traps."""

import copy
import json
from random import Random

import pytest

from acphub.protocol.rows import Tokens
from tests.support import schema
from tests.transcripts import writing as w
from tests.transcripts.converting import Converted, convert


def test_codex_shows_one_view_and_keeps_a_repeated_prompt():
    injected = [
        w.codex_message("user", "# AGENTS.md instructions for /project"),
        w.codex_message("user", "<environment_context>x</environment_context>"),
        w.codex_message("developer", "rules"),
    ]
    turns = [*w.codex_turn(1, prompt="ls"), *w.codex_turn(2, prompt="ls")]
    tagged = w.codex_turn(3, prompt="<my_tag>typed</my_tag>")
    found = convert([w.codex_header(), *injected, *turns, *tagged])
    assert found.said[:4] == [">ls", "<answer 1", ">ls", "<answer 2"]
    assert found.said[4:] == ["><my_tag>typed</my_tag>", "<answer 3"]
    assert found.output.tokens == Tokens(150, 150, 0, 30)
    assert (found.story.title, found.story.cwd, found.unknown) == ("ls", "/project", {})
    assert found.endings == ["end_turn"] * 3


@pytest.mark.parametrize("view", ["event_msg", "response_item"])
def test_codex_needs_only_one_view(view):
    records = [r for r in w.rollout(2) if r["type"] in (view, "session_meta")]
    assert convert(records).said == [">prompt 1", "<answer 1", ">prompt 2", "<answer 2"]


def test_codex_flat_layout():
    output = json.dumps({"output": "no such file", "metadata": {"exit_code": 2}})
    context = "<environment_context><cwd>/old</cwd></environment_context>"
    found = convert(
        [
            {"id": w.THREAD, "timestamp": w.stamp(), "instructions": None},
            {"record_type": "state"},
            w.codex_message("user", context)["payload"],
            w.codex_message("user", "go")["payload"],
            {
                "type": "local_shell_call",
                "call_id": "c",
                "action": {"command": ["sh", "-c", "ls x"]},
            },
            {"type": "function_call_output", "call_id": "c", "output": output},
        ]
    )
    [call], [result] = found.of("tool_call"), found.of("tool_call_update")
    assert (call["title"], call["kind"], result["status"]) == ("ls x", "execute", "failed")
    assert result["content"][0]["content"]["text"] == "no such file"
    assert (found.story.cwd, found.output.tokens, found.unknown) == ("/old", None, {})


def test_codex_patches_images_and_plans():
    patch = (
        "*** Begin Patch\n*** Add File: new.py\n+x\n"
        "*** Update File: /abs/old.py\n@@ def f\n keep\n-a\n+b\n*** End Patch"
    )
    image = {"type": "input_image", "image_url": f"data:image/png;base64,{w.PNG}"}
    plan = json.dumps({"plan": [{"step": "Look", "status": "in_progress"}]})
    items = [
        {"type": "message", "role": "user", "content": [{"text": "see"}, image]},
        {"type": "custom_tool_call", "call_id": "p", "name": "apply_patch", "input": patch},
        {"type": "custom_tool_call_output", "call_id": "p", "output": "Success"},
        {"type": "function_call", "call_id": "u", "name": "update_plan", "arguments": plan},
    ]
    found = convert([w.codex_header(), *(w.codex("response_item", **item) for item in items)])
    assert found.of("user_message_chunk")[1]["content"]["data"] == w.PNG
    assert found.of("tool_call")[0]["content"] == [
        {"type": "diff", "path": "/project/new.py", "newText": "x\n", "_meta": {"kind": "add"}},
        {"type": "diff", "path": "/abs/old.py", "oldText": "keep\na\n", "newText": "keep\nb\n"},
    ]
    result, unanswered = found.of("tool_call_update")
    assert unanswered["_meta"] == {"acphub": {"interrupted": True}}
    assert (result["rawOutput"], result.get("content")) == ("Success", None)
    assert found.of("plan")[0]["entries"][0]["status"] == "in_progress"


@pytest.mark.parametrize("record_first", [True, False])
def test_codex_prefers_usage_records(record_first):
    def record(response, **usage):
        return w.codex("token_usage_record", response_id=response, usage=usage)

    one = record("a", input_tokens=100, cached_input_tokens=50, output_tokens=10)
    both = [one, w.codex_usage(100)][:: 1 if record_first else -1]
    compaction = record("b", input_tokens=7)
    found = convert([w.codex_header(), *both, compaction, compaction])
    assert found.output.tokens == Tokens(57, 50, 0, 10)


def test_codex_totals_may_reset():
    records = [w.codex_header(), w.codex_usage(100), w.codex_usage(200), w.codex_usage(100)]
    assert convert(records).output.tokens == Tokens(150, 150, 0, 30)


def test_a_codex_fork_skips_the_turns_that_its_parent_has(tmp_path):
    parent = w.rollout(2, "parent")
    w.write(tmp_path / "archived_sessions/rollout-1-parent.jsonl", parent)
    fork = [w.codex_header("fork", forked_from_id="parent"), *parent, *w.codex_turn(3)]
    found = convert(fork, w.write(tmp_path / "sessions/2026/rollout-2-fork.jsonl", fork))
    assert found.identity.session_id == "fork"
    assert found.said == [">prompt 3", "<answer 3"]
    assert (found.output.tokens, found.output.tool_calls) == (Tokens(50, 50, 0, 10), 1)


def test_a_codex_fork_without_its_parent_goes_by_the_order_of_ids():
    earlier, later = w.THREAD.replace("019e", "019d"), w.THREAD.replace("019e", "019f")
    text = w.jsonl(w.rollout(2, forked_from_id="gone")).decode()
    text = text.replace("turn1", earlier).replace("turn2", later)
    assert convert(list(map(json.loads, text.splitlines()))).said == [">prompt 2", "<answer 2"]


def test_a_codex_subagent_starts_at_its_ordinal():
    source = {"subagent": {"thread_spawn": {"parent_thread_id": "parent"}}}
    records = w.rollout(2, source=source, subagent_history_start_ordinal=12)
    found = convert([record | {"ordinal": n} for n, record in enumerate(records)])
    assert (found.identity.parent, found.said) == ("parent", [">prompt 2", "<answer 2"])
    assert found.output.tokens == Tokens(50, 50, 0, 10)


def exec_run(total):
    item = {"id": "item_0", "type": "command_execution", "command": "false"}
    return [
        {"type": "thread.started", "thread_id": w.THREAD},
        {"type": "item.started", "item": item},
        {"type": "item.completed", "item": item | {"exit_code": 1, "aggregated_output": "no"}},
        {"type": "turn.completed", "usage": {"input_tokens": total, "output_tokens": 1}},
    ]


def test_codex_exec_usage_runs_on_over_a_resumed_thread():
    found = convert(
        [*exec_run(10), *exec_run(25), {"type": "turn.failed", "error": {"message": "x"}}]
    )
    assert found.output.tokens == Tokens(25, 0, 0, 1)
    assert len({call["toolCallId"] for call in found.of("tool_call")}) == 2
    assert [result["status"] for result in found.of("tool_call_update")] == ["failed"] * 2
    assert found.endings == ["end_turn", "end_turn", "x"]


def claude_records():
    edit = {"file_path": "/project/a", "old_string": "x", "new_string": "y"}
    image = {
        "type": "image",
        "source": {"type": "base64", "media_type": "image/png", "data": w.PNG},
    }
    first = w.claude_turn(1)
    queued = {"type": "queued_command", "prompt": "and this"}
    return [
        {"type": "summary", "summary": "Summary"},
        {"type": "custom-title", "customTitle": "Mine"},
        {"type": "ai-title", "aiTitle": "Theirs"},
        *first,
        *first,
        w.claude("user", "expanded", isMeta=True),
        w.claude("user", "<command-name>/fix</command-name>\n<command-args>it</command-args>"),
        w.claude_reply(
            "m", {"type": "tool_use", "id": "t", "name": "Edit", "input": edit}, 5, None
        ),
        w.claude("user", [{"type": "tool_result", "tool_use_id": "t", "content": "done"}]),
        w.claude_reply("m", {"type": "text", "text": "edited"}, 20),
        w.claude("user", "summary", isCompactSummary=True),
        w.claude("user", [{"type": "text", "text": "<ide_selection>x</ide_selection>"}, image]),
        w.claude("user", "[Request interrupted by user]"),
        {"type": "attachment", "attachment": queued},
        w.claude("user", "a subagent's task", isSidechain=True),
        w.claude_reply("side", {"type": "text", "text": "aside"}, isSidechain=True),
        {"type": "system", "subtype": "turn_duration"},
        {"type": "brand-new"},
    ]


def test_claude_code():
    found = convert(claude_records())
    assert found.said[:5] == [">prompt 1", "~hm", "<answer 1", ">/fix it", "<edited"]
    assert found.said[5:] == [">image", ">and this", "~aside"]
    assert found.output.tokens == Tokens(3, 6, 9, 40)
    assert found.of("tool_call")[0]["content"][0]["newText"] == "y"
    assert found.endings == ["end_turn", "end_turn", "cancelled", "end_turn"]
    assert (found.story.title, found.unknown) == ("Mine", {"brand-new": 1})


def test_a_prompt_in_tags_of_ones_own_is_kept():
    text = "<user_story>As a reader</user_story>"
    for records in (
        [w.claude("user", "<system-reminder>x</system-reminder>"), w.claude("user", text)],
        [w.gemini_header(), {"id": "u", "type": "user", "content": text}],
    ):
        assert convert(records).said == [f">{text}"]


def test_a_warning_to_codexs_model_is_no_prompt():
    turn = w.codex_turn(1, prompt="Warning: typed")
    turn.insert(6, w.codex_message("user", "Warning: apply_patch was requested via exec_command."))
    assert convert([w.codex_header(), *turn]).said == [">Warning: typed", "<answer 1"]


def test_claude_follows_a_saved_result_only_inside_the_sessions_folder(tmp_path):
    results = tmp_path / w.SESSION / "tool-results"
    results.mkdir(parents=True)
    (results / "whole.txt").write_text("all of it")
    (tmp_path / "secret").write_text("secret")
    (results / "link.txt").symlink_to(tmp_path / "secret")

    def result(path):
        text = f"<persisted-output>\nOutput too large. Full output saved to: {path}\n\nPreview"
        return w.claude("user", [{"type": "tool_result", "tool_use_id": "t", "content": text}])

    paths = ["/elsewhere/tool-results/whole.txt", results / "link.txt", results / "../../secret"]
    found = convert(list(map(result, paths)), tmp_path / f"{w.SESSION}.jsonl")
    texts = [each["content"][0]["content"]["text"] for each in found.of("tool_call_update")]
    assert [text[-9:].strip() for text in texts] == ["all of it", "Preview", "Preview"]


def test_claude_stream_takes_usage_from_results_and_else_from_messages():
    def reply(name):
        line = w.claude_reply(name, {"type": "text", "text": name}, 1)
        return {"type": "assistant", "message": line["message"], "session_id": "s"}

    def result(turns):
        usage = {
            "inputTokens": turns,
            "cacheReadInputTokens": 2 * turns,
            "outputTokens": 50 * turns,
        }
        usage["cacheCreationInputTokens"] = 3 * turns
        return {"type": "result", "session_id": "s", "modelUsage": {"opus[1m]": usage}}

    records = [reply("a"), result(1), reply("b"), result(2), reply("c"), result(1), reply("cut")]
    found = convert(records)
    assert found.output.tokens == Tokens(4, 8, 12, 151)
    assert {used["model"] for used in found.of("tokens_used")} == {"opus"}


def gemini_records():
    prompt, answer = w.gemini_turn(1)
    call = {"id": "c", "name": "read_file", "args": {"file_path": "/a"}, "status": "scheduled"}
    response = {"functionResponse": {"response": {"output": "text"}}}
    return [
        w.gemini_header(),
        {"id": "x", "type": "user", "content": [{"text": "<session_context>x</session_context>"}]},
        prompt,
        answer,
        answer | {"toolCalls": [call]},
        answer | {"toolCalls": [call | {"status": "success", "result": [response]}]},
        {"id": "r", "type": "user", "content": [response]},
        *w.gemini_turn(2),
        {"$rewindTo": "u2"},
        {"$set": {"messages": [prompt, answer], "summary": "Title"}},
    ]


def test_gemini_adds_only_what_a_repeated_message_adds():
    found = convert(gemini_records())
    assert found.said == [">prompt 1", "<answer 1", ">prompt 2", "<answer 2"]
    assert (found.output.tokens, found.output.tool_calls) == (Tokens(12, 8, 0, 6), 1)
    assert found.of("tool_call_update")[0]["content"][0]["content"]["text"] == "text"
    assert (found.story.title, len(found.of("noted"))) == ("Title", 1)


def pi_records():
    def entry(name, parent, role, **fields):
        message = {"role": role, "content": [{"type": "text", "text": name}]} | fields
        line = {"type": "message", "id": name, "parentId": parent, "timestamp": w.stamp()}
        return line | {"message": message}

    answer = {"usage": {"input": 5, "output": 1}, "stopReason": "stop"}
    copied = [entry("a", None, "user"), entry("b", "a", "assistant", **answer)]
    header = {
        "type": "session",
        "id": "p",
        "cwd": "/p",
        "timestamp": w.stamp(),
        "parentSession": "x",
    }
    return [
        header,
        *copied,
        entry("c", "b", "user"),
        entry("d", "c", "assistant", **answer),
        entry("e", "b", "user"),
        entry("f", "e", "assistant", stopReason="error", errorMessage="quota"),
    ]


def test_pi_counts_abandoned_branches_and_not_copied_ones():
    found = convert(pi_records())
    assert found.said == [">a", "<b", ">c", "<d", ">e", "<f"]
    assert found.output.tokens == Tokens(5, 0, 0, 1)
    assert (found.endings[-1], len(found.of("noted"))) == ("quota", 1)


def kimi_records():
    usage = {"token_usage": {"input_other": 3, "output": 1}}
    messages = [
        ("TurnBegin", {"user_input": "go"}),
        ("ContentPart", {"type": "text", "text": "Hel"}),
        ("ContentPart", {"type": "text", "text": "lo"}),
        ("ToolCall", {"id": "Shell:0", "function": {"name": "Shell", "arguments": '{"comm'}}),
        ("ToolCallPart", {"arguments_part": 'and": "ls"}'}),
        ("SubagentEvent", {"event": {"type": "StatusUpdate", "payload": usage}}),
        ("StatusUpdate", usage),
        ("TurnEnd", {}),
    ]
    return [{"timestamp": 1.7e9, "message": {"type": k, "payload": p}} for k, p in messages]


def test_kimi_cli_joins_fragments():
    found = convert(kimi_records())
    assert len({chunk["messageId"] for chunk in found.of("agent_message_chunk")}) == 1
    assert found.of("tool_call_update")[0]["title"] == "ls"
    assert (found.identity.session_id, found.output.tokens) == ("nowhere", Tokens(6, 0, 0, 2))


def test_kimi_code_takes_its_title_and_folder_from_beside_it(tmp_path):
    session = tmp_path / "sessions/wd_x/abc"
    w.write(session / "state.json", [{"title": "Named"}])
    w.write(tmp_path / "session_index.jsonl", [{"sessionId": "abc", "workDir": "/work-dir"}])
    usage = {"inputOther": 4, "output": 2}
    records = [
        {"type": "metadata", "protocol_version": "1.4", "created_at": w.START},
        {"type": "turn.prompt", "input": [{"text": "hi"}], "time": w.START},
        {"type": "context.append_message", "message": {"role": "user", "content": "hi"}},
        {"type": "context.append_loop_event", "event": {"type": "step.end", "usage": usage}},
        {"type": "usage.record", "usage": usage},
    ]
    found = convert(records, session / "agents/main/wire.jsonl")
    assert (found.identity.session_id, found.said) == ("abc", [">hi"])
    assert (found.story.title, found.story.cwd) == ("Named", "/work-dir")
    assert found.output.tokens == Tokens(4, 0, 0, 2)
    assert convert(records, session / "agents/agent-1/wire.jsonl").identity.parent == "abc"


def places(value):
    items = value.items() if isinstance(value, dict) else enumerate(value)
    for key, inner in items:
        yield value, key
        if isinstance(inner, dict | list):
            yield from places(inner)


@pytest.mark.parametrize(
    "make",
    [
        lambda: w.rollout(1),
        lambda: exec_run(5),
        claude_records,
        gemini_records,
        pi_records,
        kimi_records,
        w.copilot_session,
        w.qwen_session,
        w.cursor_session,
    ],
)
def test_a_value_of_the_wrong_type_never_stops_an_import_or_breaks_the_schema(make):
    random, records = Random(1), make()
    checked = set()
    for _ in range(150):
        damaged = copy.deepcopy(records)
        for owner, key in random.sample([p for r in damaged[1:] for p in places(r)], 3):
            owner[key] = random.choice([None, 7, 1e300, 2**70, "", "x", [], [None], {}, {"a": []}])
        found = Converted([*records[:4], *damaged[1:]], resuming=True)
        for line, message in zip(found.output.lines, found.messages, strict=True):
            if line not in checked:
                checked.add(line)
                schema.check(message)
