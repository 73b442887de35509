"""Qwen Code's chats: records like Claude Code's, around messages like Gemini CLI's."""

import glob
import re
from collections.abc import Iterator
from pathlib import Path

from msgspec import field

from acphub.protocol.jsonrpc import Json
from acphub.transcripts.formats import gemini_parts
from acphub.transcripts.formats.base import Environment, Format, Identity, home
from acphub.transcripts.recording.content import blocks, string
from acphub.transcripts.recording.counts import Counts, count, counts
from acphub.transcripts.recording.injected import inner
from acphub.transcripts.recording.recorder import Recorder
from acphub.transcripts.recording.story import Naming, Story

_USAGE = ("promptTokenCount", "cachedContentTokenCount", "totalTokenCount", "candidatesTokenCount")
_TELEMETRY = (
    "input_token_count",
    "cached_content_token_count",
    "total_token_count",
    "output_token_count",
)
_TYPED = (None, "mid_turn_user_message", "realtime_message", "agent_launch_prompt")
_NEWS = {
    "notification": "Background task",
    "cron": "Scheduled task",
    "agent_message": "Message from another agent",
    "agent_mention": "Message from another agent",
}
_MAX_UNPAIRED = 64
_MAX_FILES = 64


class Qwen(Format):
    name = "qwen"
    agent = "qwen"

    #: A request is logged as telemetry and, if it is the conversation's, with its answer.
    #: These have come in one form so far: whether as telemetry, and their counts.
    unpaired: list[tuple[bool, Counts]] = field(default_factory=list)
    #: The files of the latest edits, by call. A result has only a file's name.
    files: dict[str, str] = field(default_factory=dict)
    #: A slash command that is shown, and whose expansion may follow as a user message.
    command: str | None = None
    error: str | None = None
    unnamed_calls: int = 0

    @classmethod
    def identify(cls, record: Json, path: Path) -> Identity | None:
        match record:
            case {"sessionId": str(session), "uuid": _, "message": {"parts": list()}} | {
                "sessionId": str(session),
                "uuid": _,
                "systemPayload": dict(),
            }:
                if record.get("isSidechain") and isinstance(agent := record.get("agentId"), str):
                    return Identity(_subagent_id(agent, session), session)
                match record.get("systemPayload"):
                    case {"parentSessionId": str(parent)}:
                        return Identity(session, parent)
                return Identity(session)
        return None

    def read(self, record: Json, out: Recorder, path: Path) -> None:
        out.time(record.get("timestamp"))
        out.folder(record.get("cwd"))
        out.story.is_copy = bool(record.get("forkedFrom"))
        payload = record.get("systemPayload") or {}
        match kind := record.get("type"):
            case "user":
                self._user(record, payload, out)
            case "assistant":
                self._assistant(record, out)
            case "tool_result":
                self._result(record, out)
            case "system":
                self._system(record, payload, out)
            case _:
                out.unknown(kind)

    def pause(self, out: Recorder, path: Path) -> None:
        self._fail_if_unanswered(out)

    def _fail_if_unanswered(self, out: Recorder) -> None:
        if self.error and out.story.in_turn and not out.story.may_end:
            out.fail(self.error)
        self.error = None

    def _user(self, record: Json, payload: Json, out: Recorder) -> None:
        self._fail_if_unanswered(out)
        kind, parts = record.get("subtype"), record["message"]["parts"]
        shown, command, self.command = payload.get("displayText"), self.command, None
        if kind in _NEWS:
            text = gemini_parts.text_of(parts)
            title = shown if shown and shown != text else _NEWS[kind]
            task = payload.get("backgroundTask") or {}
            is_agent = task.get("kind") == "agent"
            out.report(
                string(title),
                inner(text, "result") or text,
                failed=task.get("status") == "failed",
                subagent=_subagent_id(task["taskId"], record["sessionId"]) if is_agent else None,
            )
        elif kind not in _TYPED or record.get("provenance", "real_user") != "real_user":
            out.leave_out(kind or record["provenance"])
        elif (
            command and out.story.unanswered and not out.story.may_end and shown in (None, command)
        ):
            out.leave_out("a command's prompt")
        elif shown:
            attached = [block for block in blocks(parts) if block.text is None]
            out.prompt(blocks(string(shown)) + attached)
        else:
            gemini_parts.said(parts, out)

    def _assistant(self, record: Json, out: Recorder) -> None:
        self.error = self.command = None
        out.model(record.get("model"))
        for part in record["message"]["parts"]:
            if call := part.get("functionCall"):
                self._call(call, out)
            elif part.get("thought"):
                out.thought(part.get("text"))
            else:
                out.answer(blocks(part))
        if usage := record.get("usageMetadata"):
            spent = _counts(usage, _USAGE, "thoughtsTokenCount")
            self._spend(spent, record, None, out, of_subagent=bool(record.get("isSidechain")))
        if not out.story.open_calls:
            out.may_end()

    def _call(self, call: Json, out: Recorder) -> None:
        self.unnamed_calls += not call.get("id")
        call_id, given = string(call.get("id") or f"call{self.unnamed_calls}"), call.get("args")
        out.tool_call(call_id, call["name"], given)
        if isinstance(given, dict) and isinstance(file := given.get("file_path"), str):
            self.files[call_id] = file
            if len(self.files) > _MAX_FILES:
                del self.files[next(iter(self.files))]

    def _result(self, record: Json, out: Recorder) -> None:
        outcome, parts = record.get("toolCallResult") or {}, record["message"]["parts"]
        # One record may answer several calls. Other parts belong to the answer before them.
        results: dict[str, list[Json]] = {}
        call_id = outcome.get("callId") or next(iter(out.story.open_calls), None)
        for part in parts:
            call_id = part.get("functionResponse", {}).get("id") or call_id
            results.setdefault(string(call_id), []).append(part)
        for call_id, result in results.items():
            known = outcome if len(results) == 1 or call_id == outcome.get("callId") else {}
            given = {"args": {"file_path": self.files.pop(call_id, None)}}
            gemini_parts.finish_call(call_id, result, known | given, out)

    def _system(self, record: Json, payload: Json, out: Recorder) -> None:
        match kind := record.get("subtype"):
            case "ui_telemetry":
                self._telemetry(record, payload.get("uiEvent") or {}, out)
            case "chat_compression":
                out.compacted()
            case "rewind":
                out.rewound()
            case "custom_title":
                out.title(payload.get("customTitle"), Naming.AGENT)
            case "slash_command" if payload.get("phase") == "result":
                items = payload.get("outputHistoryItems") or ()
                if texts := [item["text"] for item in items if isinstance(item.get("text"), str)]:
                    out.command_output("\n".join(texts))
            case "slash_command" if not payload.get("hiddenInvocation"):
                self._fail_if_unanswered(out)
                out.prompt(blocks(string(payload["rawCommand"])))
                if payload.get("sentToModel"):
                    self.command = payload["rawCommand"]
                else:
                    out.may_end()
            case _:
                out.leave_out(kind)

    def _telemetry(self, record: Json, event: Json, out: Recorder) -> None:
        of_subagent = bool(event.get("subagent_name") or record.get("isSidechain"))
        if "input_token_count" in event:
            spent = _counts(event, _TELEMETRY, "thoughts_token_count")
            self._spend(spent, record, event.get("model"), out, of_subagent=of_subagent)
        elif str(event.get("event.name")).endswith("api_error") and not of_subagent:
            self.error = str(event.get("error_message") or event.get("error") or "API error")

    def _spend(
        self, spent: Counts, record: Json, model: object, out: Recorder, *, of_subagent: bool
    ) -> None:
        is_telemetry = record["type"] == "system"
        if of_subagent:
            # Its requests may be in its own file and in its parent's, with no id in common.
            is_new = out.claim(f"qwen {record['sessionId']} {spent}")
        elif is_new := (not is_telemetry, spent) not in self.unpaired:
            self.unpaired = [*self.unpaired[-_MAX_UNPAIRED:], (is_telemetry, spent)]
        else:
            self.unpaired.remove((not is_telemetry, spent))
        if is_new:
            out.usage(spent, model, request=spent)

    @classmethod
    def folders(cls, environment: Environment) -> list[Path]:
        variable = "QWEN_RUNTIME_DIR" if environment.get("QWEN_RUNTIME_DIR") else "QWEN_HOME"
        return [home(environment, variable, ".qwen") / "projects"]

    @classmethod
    def copies(cls, identity: Identity, story: Story, environment: Environment) -> Iterator[Path]:
        return cls.folders(environment)[0].glob(f"*/chats/{glob.escape(identity.session_id)}.jsonl")

    @classmethod
    def place(cls, identity: Identity, story: Story, environment: Environment) -> Path | None:
        if identity.parent:
            return None
        project = re.sub(r"[^a-zA-Z0-9]", "-", story.cwd)
        return cls.folders(environment)[0] / project / "chats" / f"{identity.session_id}.jsonl"


def _subagent_id(agent: str, session: str) -> str:
    return f"agent-{agent}-{session[:8]}"


def _counts(usage: Json, names: tuple[str, str, str, str], thoughts: str) -> Counts:
    """Most providers have the thoughts in the output. Where they are apart, the total shows it."""
    given, cached, total, output = counts(usage, names)
    if total == given + output + count(usage.get(thoughts)):
        output = total - given
    return max(given - cached, 0), cached, 0, output
