"""Tool calls: their diffs, their ends and their subagents."""

import difflib
import json
from random import Random

import pytest

from acphub.conversation.patches import patch_content
from acphub.protocol.events import now
from acphub.protocol.rows import iso_time
from tests.transcripts import writing as w
from tests.transcripts.converting import convert

PATCH = "--- /a\n+++ /a\n@@ -20,2 +20,2 @@\n same\n-x\n+y\n"


def claude_call(name, given, details=None, **more):
    use = {"type": "tool_use", "id": "t", "name": name, "input": given}
    result = [{"type": "tool_result", "tool_use_id": "t", "content": "ok"}]
    records = [w.claude_reply("m", use, stop="tool_use", **more)]
    return records + ([] if details is None else [w.claude("user", result, toolUseResult=details)])


def codex_call(name, given, *events, output="ok"):
    return [
        w.codex_header(),
        w.codex("response_item", type="custom_tool_call", call_id="c", name=name, input=given),
        *(w.codex("event_msg", **event) for event in events),
        w.codex("response_item", type="custom_tool_call_output", call_id="c", output=output),
    ]


def item(kind, name="c", **fields):
    return {"type": "item_completed", "item": {"type": kind, "id": name, **fields}}


HUNK = {"oldStart": 20, "newStart": 20, "lines": [" same", "-x", "+y"]}
UPDATE = {"/a": {"type": "update", "unified_diff": PATCH, "move_path": None}}
GEMINI = {"id": "c", "name": "replace", "args": {"file_path": "/a"}, "status": "success"}
OPENCODE = {"status": "completed", "metadata": {"filediff": {"file": "/a", "patch": PATCH}}}
PI = {"role": "assistant", "content": [{"type": "toolCall", "id": "c", "name": "edit"}]}
EDITS = {
    "claude": claude_call(
        "Edit",
        {"file_path": "/a", "old_string": "x", "new_string": "y"},
        {"filePath": "/a", "structuredPatch": [HUNK]},
    ),
    "claude overwrites": claude_call(
        "Write",
        {"file_path": "/a", "content": "all"},
        {"filePath": "/a", "structuredPatch": [HUNK]},
    ),
    "codex": codex_call("apply_patch", "", item("FileChange", changes=UPDATE)),
    "codex event": codex_call(
        "apply_patch", "", {"type": "patch_apply_end", "call_id": "c", "changes": UPDATE}
    ),
    "codex script": codex_call(
        "exec", "tools.apply_patch(p)", item("FileChange", "e", changes=UPDATE)
    ),
    "gemini": [
        w.gemini_header(),
        {
            "id": "g",
            "type": "gemini",
            "toolCalls": [GEMINI | {"resultDisplay": {"fileDiff": PATCH}}],
        },
    ],
    "opencode": [
        {
            "info": {"id": "m", "sessionID": "s", "role": "assistant"},
            "parts": [{"type": "tool", "id": "c", "tool": "edit", "state": OPENCODE}],
        }
    ],
    "pi": [
        {"type": "session", "id": "p", "cwd": "/p"},
        {"type": "message", "message": PI},
        {
            "type": "message",
            "message": {"role": "toolResult", "toolCallId": "c", "details": {"patch": PATCH}},
        },
    ],
}


@pytest.mark.parametrize("case", EDITS)
def test_a_diff_has_its_true_line_numbers(case):
    assert convert(EDITS[case]).changes == [("/a", ["21-x", "21+y"])]


def test_deletions_and_renames_show_with_all_that_is_known_of_them():
    patch = "*** Begin Patch\n*** Delete File: /d\n"
    patch += "*** Update File: /a\n*** Move to: /b\n@@\n-x\n+y\n*** End Patch"
    assert convert(codex_call("apply_patch", patch)).changes == [
        ("/d (deleted)", []),
        ("/a → /b", ["-x", "+y"]),
    ]
    changes = {
        "/d": {"type": "delete", "content": "old\n"},
        "/a": UPDATE["/a"] | {"move_path": "/b"},
    }
    assert convert(
        codex_call("apply_patch", patch, item("FileChange", changes=changes))
    ).changes == [
        ("/d (deleted)", ["1-old"]),
        ("/a → /b", ["21-x", "21+y"]),
    ]


def test_a_patchs_hunks_are_the_files_lines_at_their_numbers():
    random = Random(1)
    for _ in range(300):
        old = [
            random.choice(["a\n", "-- b\n", "@@ c\n", "\n"]) for _ in range(random.randrange(30))
        ]
        new = [line if random.random() < 0.9 else "++ x\n" for line in old if random.random() < 0.9]
        patch = "".join(difflib.unified_diff(old, new, n=random.randrange(3)))
        patched = list(old)
        for hunk in reversed(patch_content("/a", patch)):
            start, lines = hunk.meta["acphub"]["oldLine"] - 1, hunk.old_text.splitlines(True)
            assert old[start : start + len(lines)] == lines
            patched[start : start + len(lines)] = hunk.new_text.splitlines(True)
        assert patched == new


@pytest.mark.parametrize(
    "script", ['tools.exec_command({cmd:"make check"})', "tools.exec_command(x)"]
)
def test_a_script_goes_by_its_command_and_fails_with_it(script):
    ran = item("CommandExecution", "e", command=["sh", "-lc", "make check"], exit_code=2)
    assert convert(codex_call("exec", script, ran)).results == [("make check", "failed", "ok")]


@pytest.mark.parametrize(
    "records",
    [
        codex_call("spawn_agent", "", item("SubAgentActivity", agent_thread_id="child")),
        codex_call("spawn_agent", "", output=json.dumps({"agent_id": "child"})),
        codex_call(
            "spawn_agent",
            "",
            {"type": "collab_agent_spawn_end", "call_id": "c", "new_thread_id": "child"},
        ),
        [
            w.gemini_header(),
            {"id": "g", "type": "gemini", "toolCalls": [GEMINI | {"agentId": "child"}]},
        ],
    ],
)
def test_a_spawn_call_links_to_its_subagent(records):
    assert [call.subagent for call in convert(records).calls] == ["child"]


def test_claudes_subagent_is_linked_by_its_progress_or_its_results_text():
    agent, [call] = "a" * 17, claude_call("Task", {})
    progress = {
        "type": "progress",
        "sessionId": "s",
        "parentToolUseID": "t",
        "data": {"agentId": agent},
    }
    result = {"type": "tool_result", "tool_use_id": "t", "content": f"agentId: {agent} (to resume)"}
    for rest in ([progress, progress], [w.claude("user", [result])]):
        assert [each.subagent for each in convert([call, *rest]).calls] == [f"agent-{agent}"]


def test_a_codex_turn_that_never_completed_is_cancelled_at_its_own_time():
    crashed = w.codex_turn(1)[:-1]
    found = convert([w.codex_header(), *crashed, *w.codex_turn(2)])
    assert found.endings == ["cancelled", "end_turn"]
    assert iso_time(found.of("turn_ended")[0]["at"]) <= crashed[-1]["timestamp"]


def test_a_turn_and_its_call_end_unless_they_may_still_be_running():
    old = convert(claude_call("Bash", {"command": "sleep 9"}))
    assert (old.endings, old.results) == (["cancelled"], [("sleep 9", "interrupted", "")])
    assert old.story.recent_calls[0].status == "failed"
    recent = convert(claude_call("Bash", {"command": "sleep 9"}, timestamp=iso_time(now())))
    assert (recent.endings, recent.calls[0].status) == ([], "in_progress")


@pytest.mark.parametrize(
    ("kind", "text", "ending"),
    [("error", "quota", "quota"), ("info", "Request cancelled.", "cancelled")],
)
def test_a_gemini_turn_ends_with_its_error_or_cancellation(kind, text, ending):
    records = [w.gemini_header(), w.gemini_turn(1)[0], {"id": "e", "type": kind, "content": text}]
    found = convert(records)
    assert (found.endings, found.of("noted")) == ([ending], [])
