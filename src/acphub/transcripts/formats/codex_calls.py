"""Codex's tool calls: the model's items, and the events that say how they went."""

import os
import re
from typing import Any

import msgspec

from acphub.conversation.patches import moved, patch_content, whole_file
from acphub.protocol.jsonrpc import Json
from acphub.protocol.updates import ToolContent
from acphub.transcripts.recording.content import blocks, embedded_json, result_blocks, string
from acphub.transcripts.recording.recorder import Recorder

_FAILURE = re.compile(
    r"^(?:(?:Process exited with code|Exit code:) -?[1-9]|Script failed|aborted by user"
    r"|apply_patch verification failed|(?:exec command|patch) rejected)",
    re.M,
)
# In code mode, the model calls its tools from a script.
_SCRIPT_TOOL = re.compile(r"\btools\.(\w+)\(")
_SCRIPT_COMMAND = re.compile(r"""[{,]\s*"?(?:cmd|command)"?\s*:\s*("(?:[^"\\\n]++|\\.)*+")""")


class Calls(msgspec.Struct, omit_defaults=True):
    searches: int = 0
    #: The call of the script that is running, and whether its title lacks a command.
    script: str | None = None
    script_is_unnamed: bool = False
    #: Open calls that an event says have failed. Their own output may not show it.
    failed: set[str] = msgspec.field(default_factory=set)

    def item(self, item: Json, out: Recorder) -> None:
        match kind := item["type"]:
            case "function_call":
                out.tool_call(item["call_id"], item["name"], embedded_json(item.get("arguments")))
            case "function_call_output" | "custom_tool_call_output" | "local_shell_call_output":
                self._result(item, out)
            case "custom_tool_call" if item["name"] == "exec":
                self._script(string(item["call_id"]), string(item["input"]), out)
            case "custom_tool_call":
                out.tool_call(item["call_id"], item["name"], item.get("input"))
            case "local_shell_call":
                out.tool_call(item.get("call_id") or item["id"], "local_shell", item.get("action"))
            case "tool_search_call":
                out.tool_call(item["call_id"], "tool_search", item.get("arguments"))
            case "tool_search_output":
                out.tool_result(item["call_id"], [])
            case "web_search_call":
                self.searches += 1
                out.tool_call(f"web_search_{self.searches}", "web_search", item.get("action"))
                out.tool_result(f"web_search_{self.searches}", [])
            case _:
                out.unknown(kind)

    def outcome(self, kind: str, call_id: Any, event: Json, out: Recorder) -> None:
        """An event or an item of the interface's view. It comes before the call's output."""
        is_open = call_id in out.story.open_calls
        failed = event.get("status") in ("failed", "declined") or event.get("exit_code")
        match kind:
            case "CommandExecution" | "exec_command_end":
                if not is_open and self.script and self.script_is_unnamed:
                    self.script_is_unnamed = False
                    out.tool_input(self.script, "exec", {"command": event["command"]})
                if failed and (owner := call_id if is_open else self.script):
                    self.failed.add(owner)
            case "FileChange" | "patch_apply_end" if is_open:
                out.tool_changes(call_id, _changes(event, out))
                if failed or event.get("success") is False:
                    self.failed.add(call_id)
            case "FileChange" | "patch_apply_end" if self.script:
                out.tool_call(call_id, "apply_patch", {"path": next(iter(event["changes"]), "")})
                out.tool_changes(call_id, _changes(event, out))
                out.tool_result(call_id, blocks(event.get("stderr")), failed=failed)
            case "SubAgentActivity" | "sub_agent_activity":
                out.tool_subagent(call_id, event["agent_thread_id"])
            case "collab_agent_spawn_end":
                out.tool_subagent(call_id, event.get("new_thread_id"))
            case "CollabAgentToolCall" if event.get("tool") == "spawn_agent":
                for thread in event.get("receiver_thread_ids") or ():
                    out.tool_subagent(call_id if is_open else self.script, thread)

    def _script(self, call_id: str, code: str, out: Recorder) -> None:
        quoted = _SCRIPT_COMMAND.findall(code)
        commands = [embedded_json(f'{{"text":{each}}}') for each in quoted]
        lines = [each["text"] for each in commands if isinstance(each, dict)]
        self.script, self.script_is_unnamed = call_id, not lines
        if lines:
            out.tool_call(call_id, "exec", {"command": "\n".join(lines), "script": code})
        else:
            tools = ", ".join(dict.fromkeys(_SCRIPT_TOOL.findall(code)))
            out.tool_call(call_id, "Script", {"description": tools, "script": code})

    def _result(self, item: Json, out: Recorder) -> None:
        call_id, output = item["call_id"], item.get("output")
        subagent = None
        if isinstance(output, str) and output.startswith(('{"output":', '{"agent_id":')):
            output = embedded_json(output)
        failed: object
        match output:
            case {"output": str(text), "metadata": {"exit_code": failed}}:
                content = blocks(text)
            case {"content": str(text), "success": success}:
                content, failed = blocks(text), success is False
            case {"agent_id": subagent}:
                content, failed = result_blocks(output), False
            case _:
                content = result_blocks(output)
                # The status is in a short header, before the command's own output.
                header = (content[0].text or "")[:400].partition("Output:")[0] if content else ""
                failed = _FAILURE.search(header)
        if call_id in self.failed:
            self.failed.remove(call_id)
            failed = True
        if call_id == self.script:
            self.script = None
        out.tool_result(call_id, content, failed=failed, subagent=subagent)


def _changes(event: Json, out: Recorder) -> list[ToolContent]:
    diffs = []
    for name, change in (event.get("changes") or {}).items():
        path = os.path.join(out.story.cwd, name)
        match change:
            case {"type": "add", "content": str(text)}:
                diffs.append(whole_file(path, None, text))
            case {"type": "delete"}:
                diffs.append(whole_file(path, string(change.get("content", "")), None))
            case {"unified_diff": str(patch), "move_path": str(to)}:
                diffs += moved(patch_content(path, patch), path, os.path.join(out.story.cwd, to))
            case {"unified_diff": str(patch)}:
                diffs += patch_content(path, patch)
    return diffs
