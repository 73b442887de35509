"""Codex rollouts: the old flat layout, the envelope layout and its paginated form."""

import re
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

from msgspec import field

from acphub.protocol.jsonrpc import Json
from acphub.protocol.updates import ContentBlock
from acphub.transcripts.content import blocks, embedded_json, enclosing_tag, result_blocks, string
from acphub.transcripts.formats.base import UUID, Environment, Format, Identity, home, listed
from acphub.transcripts.formats.codex_forks import (
    FOLDERS,
    began_before_fork,
    codex_home,
    rollouts,
    running_total,
    was_counted,
)
from acphub.transcripts.recorder import Counts, Naming, Recorder, Story, count, counts

_ID_IN_NAME = re.compile(rf"rollout-.*?({UUID})")
_CWD = re.compile(r"<cwd>(.*?)</cwd>|Current working directory: (.*)")
_FAILURE = re.compile(r"^(?:(?:Process exited with code|Exit code:) -?[1-9]|Script failed)", re.M)
_INJECTED_TAG = re.compile(r"skill|.+[_-].+")
_INSTRUCTIONS = (
    *("# AGENTS.md instructions", "<image", "</image>", "<permissions instructions>"),
    "Warning: apply_patch was requested via ",
    "Warning: The maximum number of unified exec processes",
    "Warning: Your account was flagged",
)
_USAGE = ("input_tokens", "cached_input_tokens", "cache_write_input_tokens", "output_tokens")
_SILENT_RECORDS = {"world_state", "ghost_snapshot", "compaction", "compaction_summary"}
# Events that only repeat what the model's view holds, or that are about settings.
_SILENT_EVENT = re.compile(
    r".*_(?:begin|end|delta|applied|updated|changed|request)|item_started|context_compacted"
    r"|(?:entered|exited)_review_mode|view_image_tool_call|agent_reasoning_\w+|undo_\w+"
)


def openai_counts(usage: Json) -> Counts:
    total, read, written, output = counts(usage, _USAGE)
    return total - read - written, read, written, output


class Codex(Format):
    name = "codex"
    agent = "codex"

    thread: str = ""
    #: The thread whose history is being replayed, until this one's first own turn.
    replaying: str | None = None
    in_parent_turn: bool = False
    first_own_ordinal: int = 0
    #: Messages come twice, as items and as events, in either order. For each role: by how many
    #: the items are ahead of the events. Whichever view is ahead gets recorded.
    leads: dict[str, int] = field(default_factory=dict)
    #: The running total as last seen, and the request that it added.
    total: str = ""
    last_counted: Counts | None = None
    has_usage_records: bool = False
    searches: int = 0

    @classmethod
    def identify(cls, record: Json, path: Path) -> Identity | None:
        match record:
            case {"type": "session_meta", "payload": {"id": str(thread)} as header}:
                # Reverting a thread starts a new file, which points to the history that stays.
                reverted = header.get("history_base") or f"{thread}_" in path.name
                segment = str(record.get("timestamp")) if reverted else ""
                return Identity(thread, _parent(header), segment)
            case {"id": str(thread), "timestamp": _, "instructions": _} if "type" not in record:
                return Identity(thread)
            case {"type": "response_item" | "event_msg" | "turn_context", "payload": dict()}:
                named = _ID_IN_NAME.match(path.name)
                return Identity(named[1]) if named else None
        return None

    def read(self, record: Json, out: Recorder, path: Path) -> None:
        kind, payload = record.get("type"), record.get("payload", record)
        if kind == "session_meta" or (kind is None and "instructions" in record):
            self._header(payload, out)
        elif (self.replaying or self.first_own_ordinal) and self._is_inherited(record, path):
            if payload.get("info"):
                self.total = running_total(payload["info"])
        else:
            out.time(record.get("timestamp"))
            if kind == "event_msg":
                self._event(payload, out)
            elif kind == "turn_context":
                out.model(payload.get("model"))
                out.folder(payload.get("cwd"))
            elif kind == "token_usage_record":
                self._usage_record(payload, out)
            elif kind == "compacted":
                out.compacted()
            elif kind == "response_item" or (payload is record and kind):
                self._item(payload, out)
            elif kind not in _SILENT_RECORDS and "record_type" not in record:
                out.unknown(kind)

    def pause(self, out: Recorder, path: Path) -> None:
        if root := codex_home(path):
            names = listed(root / "session_index.jsonl", "id", "thread_name")
            out.title(names.get(self.thread), Naming.USER)

    def _header(self, header: Json, out: Recorder) -> None:
        if self.thread:
            if header["id"] == self.thread and header.get("history_base"):
                out.rewound()
            return
        self.thread = string(header["id"])
        out.time(header.get("timestamp"))
        out.folder(header.get("cwd"))
        self.first_own_ordinal = count(header.get("subagent_history_start_ordinal"))
        if parent := header.get("forked_from_id"):
            out.note(f"Forked from {parent}, which holds the earlier history.")
            if not self.first_own_ordinal and not header.get("history_base"):
                self.replaying = str(parent)

    def _is_inherited(self, record: Json, path: Path) -> bool:
        if self.first_own_ordinal:
            return bool(record.get("ordinal", self.first_own_ordinal) < self.first_own_ordinal)
        payload = record.get("payload", record)
        turn = payload.get("turn_id")
        if isinstance(turn, str):
            parent = str(self.replaying)
            self.in_parent_turn = began_before_fork(turn, self.thread, parent, path)
            if not self.in_parent_turn:
                self.replaying = None
        elif not self.in_parent_turn and payload.get("info"):
            # Before turns had ids, only the counters show what was copied.
            return was_counted(payload["info"], str(self.replaying), path)
        return self.in_parent_turn

    def _is_ahead(self, role: str, step: int) -> bool:
        lead = self.leads.get(role, 0)
        if role != "user":
            self.leads.pop("user", None)
        elif lead * step >= 0:
            self.leads.clear()
        self.leads[role] = lead + step
        return lead * step >= 0

    def _prompt(self, content: list[ContentBlock], step: int, out: Recorder) -> None:
        if content and self._is_ahead("user", step):
            out.prompt(content)

    def _answer(self, content: Any, step: int, out: Recorder) -> None:
        out.answer([block for block in blocks(content) if self._is_ahead("assistant", step)])

    def _thought(self, content: Any, step: int, out: Recorder) -> None:
        for block in blocks(content):
            if self._is_ahead("reasoning", step):
                out.thought(block.text)

    def _item(self, item: Json, out: Recorder) -> None:
        kind = item["type"]
        match kind:
            case "function_call":
                out.tool_call(item["call_id"], item["name"], embedded_json(item.get("arguments")))
            case "function_call_output" | "custom_tool_call_output" | "local_shell_call_output":
                _result(item, out)
            case "reasoning":
                self._thought(item.get("summary") or item.get("content"), 1, out)
            case "message" if item["role"] == "assistant":
                self._answer(item["content"], 1, out)
                if not out.story.model:
                    out.may_end()
            case "message" if item["role"] == "user":
                self._prompt(_typed(blocks(item["content"]), out), 1, out)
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
            case "image_generation_call":
                out.answer(blocks({"data": item.get("result"), "mimeType": "image/png"}))
            case _ if kind != "message" and kind not in _SILENT_RECORDS:
                out.unknown(kind)

    def _event(self, event: Json, out: Recorder) -> None:
        kind = event["type"]
        match kind:
            case "token_count":
                info = event.get("info")
                if info and (total := running_total(info)) != self.total:
                    self.total = total
                    if not self.has_usage_records:
                        self.last_counted = openai_counts(info["last_token_usage"])
                        out.usage(self.last_counted)
            case "agent_message":
                self._answer(event["message"], -1, out)
            case "agent_reasoning":
                self._thought(event["text"], -1, out)
            case "user_message":
                images = [{"url": url} for url in event.get("images") or ()]
                self._prompt(blocks([event["message"], *images]), -1, out)
            case "item_completed":
                match event["item"]:
                    case {"type": "UserMessage", "content": content}:
                        self._prompt(blocks(content), -1, out)
                    case {"type": "AgentMessage", "content": content}:
                        self._answer(content, -1, out)
                    case {"type": "Reasoning", "summary_text": content}:
                        self._thought(content, -1, out)
            case "task_started" | "turn_started":
                self.leads.clear()
                # A later turn may come from a release that writes no such records.
                self.has_usage_records, self.last_counted = False, None
            case "task_complete" | "turn_complete":
                out.end_turn(error=(event.get("error") or {}).get("message"))
            case "turn_aborted":
                out.end_turn("cancelled")
            case "thread_rolled_back":
                out.rewound()
            case "error" | "warning" | "stream_error":
                out.note(event.get("message"), "error" if kind == "error" else "warning")
            case "thread_name_updated":
                out.title(event.get("thread_name"), Naming.USER)
            case _ if not _SILENT_EVENT.fullmatch(kind):
                out.unknown(f"event_msg {kind}")

    def _usage_record(self, record: Json, out: Recorder) -> None:
        usage, response = openai_counts(record["usage"]), record.get("response_id")
        if (response is None or out.claim(f"codex {response}")) and usage != self.last_counted:
            out.usage(usage, record.get("model"))
        self.has_usage_records, self.last_counted = True, None

    @classmethod
    def folders(cls, environment: Environment) -> list[Path]:
        return [home(environment, "CODEX_HOME", ".codex") / name for name in FOLDERS]

    @classmethod
    def copies(cls, identity: Identity, story: Story, environment: Environment) -> Iterator[Path]:
        return rollouts(identity.session_id, cls.folders(environment))

    @classmethod
    def place(cls, identity: Identity, story: Story, environment: Environment) -> Path:
        began = datetime.fromtimestamp(story.created_at / 1000)
        name = f"{began:%Y/%m/%d/rollout-%Y-%m-%dT%H-%M-%S}-{identity.session_id}.jsonl"
        return cls.folders(environment)[0] / name


def _parent(header: Json) -> str | None:
    match header:
        case {"parent_thread_id": str(parent)} | {
            "source": {"subagent": {"thread_spawn": {"parent_thread_id": str(parent)}}}
        }:
            return parent
    return None


def _typed(content: list[ContentBlock], out: Recorder) -> list[ContentBlock]:
    """The blocks of a user item that a person sent.

    A typed prompt that looks injected is not lost, because it has an event too.
    """
    typed = []
    for block in content:
        text = block.text or ""
        if not _INJECTED_TAG.fullmatch(enclosing_tag(block)) and not text.startswith(_INSTRUCTIONS):
            typed.append(block)
        elif text.startswith("<environment_context>") and (cwd := _CWD.search(text)):
            out.folder(cwd[1] or cwd[2])
    return typed


def _result(item: Json, out: Recorder) -> None:
    output = item.get("output")
    if isinstance(output, str) and output.startswith('{"output":'):
        output = embedded_json(output)
    failed: object
    match output:
        case {"output": str(text), "metadata": {"exit_code": failed}}:
            content = blocks(text)
        case {"content": str(text), "success": success}:
            content, failed = blocks(text), success is False
        case _:
            content = result_blocks(output)
            # The status is in a short header, before the command's own output.
            header = (content[0].text or "")[:400].partition("Output:")[0] if content else ""
            failed = _FAILURE.search(header)
    out.tool_result(item["call_id"], content, failed=failed)
