"""Codex rollouts: the old flat layout, the envelope layout and its paginated form."""

import re
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

from msgspec import field

from acphub.protocol.jsonrpc import Json
from acphub.protocol.updates import ContentBlock
from acphub.transcripts.formats import codex_messages
from acphub.transcripts.formats.base import UUID, Environment, Format, Identity, home, listed
from acphub.transcripts.formats.codex_calls import Calls
from acphub.transcripts.formats.codex_forks import (
    FOLDERS,
    began_before_fork,
    codex_home,
    is_parents,
    rollouts,
)
from acphub.transcripts.formats.codex_usage import Meter, running_total
from acphub.transcripts.recording.content import blocks, string
from acphub.transcripts.recording.counts import count
from acphub.transcripts.recording.recorder import Recorder
from acphub.transcripts.recording.story import Naming, Story, milliseconds

_ID_IN_NAME = re.compile(rf"rollout-.*?({UUID})")
_SERVICES = ("fast", "priority", "flex", "batch")
_LEFT_OUT = {
    *("world_state", "ghost_snapshot", "compaction", "compaction_summary"),
    "inter_agent_communication_metadata",
}
# Events that only repeat what the model's view holds, or that are about settings.
_SILENT_EVENT = re.compile(
    r".*_(?:begin|end|delta|applied|updated|changed|request)|item_started|context_compacted"
    r"|(?:entered|exited)_review_mode|view_image_tool_call|agent_reasoning_\w+|undo_\w+"
)


class Codex(Format):
    name = "codex"
    agent = "codex"

    thread: str = ""
    #: The thread whose history is being replayed, until this one's first own turn.
    replaying: str | None = None
    #: The file says that it copies that history. A subagent may do so without a word.
    is_fork: bool = False
    in_parent_turn: bool = False
    first_own_ordinal: int = 0
    #: Messages come twice, as items and as events, in either order. For each role: by how many
    #: the items are ahead of the events. Whichever view is ahead gets recorded.
    leads: dict[str, int] = field(default_factory=dict)
    meter: Meter = field(default_factory=Meter)
    calls: Calls = field(default_factory=Calls)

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

    @classmethod
    def is_bookkeeping(cls, record: Json, path: Path) -> bool:
        return path.name in ("history.jsonl", "session_index.jsonl")

    def read(self, record: Json, out: Recorder, path: Path) -> None:
        kind, payload = record.get("type"), record.get("payload", record)
        if kind == "session_meta" or (kind is None and "instructions" in record):
            self._header(payload, out)
        elif (self.replaying or self.first_own_ordinal) and self._is_inherited(
            record, path, out.story.created_at
        ):
            out.time(record.get("timestamp"))
            out.leave_out("a parent's history")
            if payload.get("info"):
                self.meter.inherit(payload["info"])
        else:
            out.time(record.get("timestamp"))
            if kind == "event_msg":
                self._event(payload, out)
            elif kind == "response_item":
                self._item(payload, out)
            elif kind == "turn_context":
                _settings(payload, out)
            elif kind == "token_usage_record":
                self.meter.record(payload, out)
            elif kind == "compacted":
                out.compacted()
            elif kind == "inter_agent_communication":
                codex_messages.from_agent(payload, out)
            elif payload is record and kind:
                self._item(payload, out)
            elif kind in _LEFT_OUT:
                out.leave_out(kind)
            elif "record_type" not in record:
                out.unknown(kind)

    def pause(self, out: Recorder, path: Path) -> None:
        if root := codex_home(path):
            names = listed(root / "session_index.jsonl", "id", "thread_name")
            out.title(names.get(self.thread), Naming.USER)

    def _header(self, header: Json, out: Recorder) -> None:
        if self.thread:
            if header["id"] == self.thread and header.get("history_base"):
                self.meter.awaits_request = True
                out.rewound()
            self.is_fork |= header["id"] == self.replaying
            return
        self.thread = string(header["id"])
        out.time(header.get("timestamp"))
        out.folder(header.get("cwd"))
        out.model(None, header.get("model_provider"))
        out.title(_subagent_name(header), Naming.STAND_IN)
        self.first_own_ordinal = count(header.get("subagent_history_start_ordinal"))
        if forked_from := header.get("forked_from_id"):
            out.note(f"Forked from {forked_from}, which holds the earlier history.")
        if parent := forked_from or _parent(header):
            self.is_fork = bool(forked_from)
            self.meter.awaits_request = True
            if not self.first_own_ordinal and not header.get("history_base"):
                self.replaying = str(parent)

    def _is_inherited(self, record: Json, path: Path, created_at: int) -> bool:
        if self.first_own_ordinal:
            return bool(record.get("ordinal", self.first_own_ordinal) < self.first_own_ordinal)
        payload, parent = record.get("payload", record), str(self.replaying)
        turn, age = payload.get("turn_id"), milliseconds(record.get("timestamp")) - created_at
        if isinstance(turn, str):
            is_older = began_before_fork(turn, self.thread)
            if is_older is None and self.is_fork:
                is_older = is_parents(turn, parent, path, age)
            if is_older is not None:
                self.in_parent_turn = is_older
            if not self.in_parent_turn:
                self.replaying = None
        elif self.is_fork and not self.in_parent_turn and payload.get("info"):
            # Before turns had ids, only the counters show what was copied.
            return is_parents(running_total(payload["info"]), parent, path, age)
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
        self.meter.awaits_request = False
        out.answer([block for block in blocks(content) if self._is_ahead("assistant", step)])

    def _thought(self, content: Any, step: int, out: Recorder) -> None:
        for block in blocks(content):
            if self._is_ahead("reasoning", step):
                out.thought(block.text)

    def _item(self, item: Json, out: Recorder) -> None:
        kind = item["type"]
        match kind:
            case "reasoning":
                self._thought(item.get("summary") or item.get("content"), 1, out)
            case "message" if item["role"] == "assistant":
                if not codex_messages.relayed(item, out):
                    self._answer(item["content"], 1, out)
                    if not out.story.model:
                        out.may_end()
            case "message" if item["role"] == "user":
                self._prompt(codex_messages.typed(blocks(item["content"]), out), 1, out)
            case "message":
                out.leave_out(f"{item['role']} message")
            case "agent_message":
                codex_messages.from_agent(item, out)
            case "image_generation_call":
                out.answer(blocks({"data": item.get("result"), "mimeType": "image/png"}))
            case _ if kind in _LEFT_OUT:
                out.leave_out(kind)
            case _:
                self.meter.awaits_request = False
                self.calls.item(item, out)

    def _event(self, event: Json, out: Recorder) -> None:
        kind = event["type"]
        match kind:
            case "token_count":
                if info := event.get("info"):
                    self.meter.count(info, out)
            case "agent_message":
                self._answer(event["message"], -1, out)
            case "agent_reasoning":
                self._thought(event["text"], -1, out)
            case "user_message":
                images = [{"url": url} for url in event.get("images") or ()]
                self._prompt(codex_messages.request(blocks([event["message"], *images])), -1, out)
            case "item_completed":
                match event["item"]:
                    case {"type": "UserMessage", "content": content}:
                        self._prompt(codex_messages.request(blocks(content)), -1, out)
                    case {"type": "AgentMessage", "content": content}:
                        self._answer(content, -1, out)
                    case {"type": "Reasoning", "summary_text": content}:
                        self._thought(content, -1, out)
                    case item:
                        self.calls.outcome(item["type"], item.get("id"), item, out)
            case "exec_command_end" | "patch_apply_end" | "collab_agent_spawn_end":
                self.calls.outcome(kind, event.get("call_id"), event, out)
            case "sub_agent_activity":
                self.calls.outcome(kind, event.get("event_id"), event, out)
            case "thread_settings_applied":
                _settings(event["thread_settings"], out)
            case "task_started" | "turn_started":
                self.leads.clear()
                self.meter.begin_turn()
                if not out.story.unanswered:
                    out.cut_off()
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


def _subagent_name(header: Json) -> object:
    match header:
        case {"source": {"subagent": {"thread_spawn": dict(spawn)}}}:
            header = spawn | header
    task = str(header.get("agent_path") or "").rpartition("/")[2]
    return task or header.get("agent_nickname")


def _settings(settings: Json, out: Recorder) -> None:
    out.model(settings.get("model"), settings.get("model_provider_id"))
    out.folder(settings.get("cwd"))
    if "service_tier" in settings:
        tier = settings["service_tier"]
        out.story.service = tier if tier in _SERVICES else None
