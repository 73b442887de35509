"""The output of `codex exec --json`."""

from pathlib import Path

from acphub.protocol.jsonrpc import Json
from acphub.transcripts.formats.base import Format, Identity, Origin
from acphub.transcripts.formats.codex_usage import openai_counts
from acphub.transcripts.recording.content import blocks
from acphub.transcripts.recording.counts import NOTHING, Counts, growth
from acphub.transcripts.recording.recorder import Recorder

_CALLS = ("command_execution", "file_change", "mcp_tool_call", "collab_tool_call", "web_search")
_NOT_INPUT = ("id", "type", "status", "aggregated_output", "exit_code", "result", "error")


class CodexExec(Format):
    name = "codex-exec"
    agent = "codex"
    origin = Origin.OUTPUT

    thread: str = ""
    #: Item ids start again with each run.
    runs: int = 0
    total: Counts = NOTHING

    @classmethod
    def identify(cls, record: Json, path: Path) -> Identity | None:
        match record:
            case {"type": "thread.started", "thread_id": str(thread)}:
                return Identity(thread)
        return None

    def read(self, record: Json, out: Recorder, path: Path) -> None:
        match kind := record.get("type"):
            case "thread.started":
                out.end_turn("cancelled")
                if record["thread_id"] != self.thread:
                    self.thread, self.total = str(record["thread_id"]), NOTHING
                self.runs += 1
            case "item.started" | "item.updated" | "item.completed":
                self._item(record["item"], kind == "item.completed", out)
            case "turn.completed":
                # The count runs on over a resumed thread, so a lower one is a fresh start.
                total = openai_counts(record.get("usage") or {})
                before = self.total if sum(total) >= sum(self.total) else NOTHING
                out.usage(growth(total, before), request=None)
                self.total = total
                out.end_turn()
            case "turn.failed":
                out.fail(record["error"]["message"])
            case "error":
                out.note(record["message"], "error")
            case _ if kind != "turn.started":
                out.unknown(kind)

    def _item(self, item: Json, completed: bool, out: Recorder) -> None:
        kind = item["type"]
        if kind in _CALLS:
            self._call(item, completed, out)
        elif kind == "todo_list":
            out.plan(item["items"])
        elif not completed:
            return
        elif kind == "agent_message":
            out.answer(blocks(item["text"]))
        elif kind == "reasoning":
            out.thought(item["text"])
        elif kind == "error":
            out.note(item["message"], "warning")
        else:
            out.unknown(f"item {kind}")

    def _call(self, item: Json, completed: bool, out: Recorder) -> None:
        call_id = item["id"] if self.runs <= 1 else f"{item['id']}.{self.runs}"
        if call_id not in out.story.open_calls:
            given = {name: value for name, value in item.items() if name not in _NOT_INPUT}
            if changes := item.get("changes"):
                given["path"] = changes[0]["path"]
            out.tool_call(call_id, item.get("tool") or item["type"], given)
        if completed:
            output = (
                item.get("aggregated_output")
                or (item.get("result") or {}).get("content")
                or (item.get("error") or {}).get("message")
            )
            failed = item.get("status") in ("failed", "declined") or item.get("exit_code")
            subagents = item.get("receiver_thread_ids") if item.get("tool") == "spawn_agent" else ()
            out.tool_result(
                call_id, blocks(output), failed=failed, subagent=next(iter(subagents or ()), None)
            )
