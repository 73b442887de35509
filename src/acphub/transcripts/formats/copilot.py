"""The event log of GitHub Copilot CLI."""

import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path

from msgspec import field

from acphub.conversation.patches import patch_content
from acphub.protocol.jsonrpc import Json
from acphub.protocol.updates import ContentBlock
from acphub.transcripts.formats.base import Environment, Format, Identity, home, remember
from acphub.transcripts.recording.content import blocks, embedded_json, string
from acphub.transcripts.recording.counts import (
    NOTHING,
    Counts,
    added,
    count,
    counts_with_cache_in_input,
    growth,
)
from acphub.transcripts.recording.injected import Tags, inner
from acphub.transcripts.recording.recorder import Recorder
from acphub.transcripts.recording.story import Naming, Story

_USAGE = ("inputTokens", "cacheReadTokens", "cacheWriteTokens", "outputTokens")
_INJECTED = Tags(r"current_datetime|reminder|system_reminder|system_notification|skill-context")
_LEFT_OUT = re.compile(
    r"(?:session|permission|hook|subagent|skill|instruction|external_tool|mcp|tool_search"
    r"|human_response)\..+|system\.message|assistant\.(?:fusion_\w+|usage)"
)
_EXIT_CODE = re.compile(r"exit code (-?\d+)>\s*$")
_EDITS = ("edit", "create", "str_replace", "str_replace_editor")


class Copilot(Format):
    name = "copilot"
    agent = "copilot"

    #: For each model: its totals at the last exit, and what the journal has had since. A message
    #: gives only its output, and the input is known when the process exits.
    totals: dict[str, Counts] = field(default_factory=dict)
    told: dict[str, Counts] = field(default_factory=dict)
    #: Hashes of the latest events' ids, so that a repeated one counts once.
    seen: dict[int, None] = field(default_factory=dict)
    #: The files of the open calls that edit one.
    files: dict[str, str] = field(default_factory=dict)

    @classmethod
    def identify(cls, record: Json, path: Path) -> Identity | None:
        match record:
            case {"type": "session.start", "data": {"sessionId": str(session)}}:
                return Identity(session)
        return None

    def read(self, record: Json, out: Recorder, path: Path) -> None:
        if "id" in record and not remember(self.seen, record["id"]):
            return
        out.time(record.get("timestamp"))
        kind, data = record["type"], record.get("data") or {}
        aside = bool(record.get("agentId") or data.get("parentToolCallId"))
        match kind:
            case "user.message":
                _user(data, aside, out)
            case "assistant.message":
                self._assistant(data, aside, out)
            case "assistant.reasoning":
                out.thought(data["content"])
            case "assistant.turn_start":
                out.story.may_end = False
            case "assistant.turn_end":
                # Each request is a "turn" here. One that calls no tool is the last.
                if not aside:
                    out.may_end()
            case "tool.execution_start":
                self._call(data["toolCallId"], data["toolName"], data.get("arguments"), out)
            case "tool.user_requested":
                out.shell(data["arguments"]["command"])
            case "tool.execution_complete":
                self._result(data, out)
            case "system.notification":
                about = data.get("kind") or {}
                text = inner(data["content"], "system_notification") or data["content"]
                title = str(about.get("description") or "Background task")
                out.report(title, text, failed=about.get("status") == "failed")
            case "abort" if not aside:
                out.end_turn("cancelled")
            case "session.error" if not aside:
                out.fail(data["message"])
            case _:
                self._session(kind, data, out)

    def _session(self, kind: str, data: Json, out: Recorder) -> None:
        match kind:
            case "session.start" | "session.resume":
                out.folder((data.get("context") or {}).get("cwd"))
                out.model(data.get("selectedModel"))
            case "session.context_changed":
                out.folder(data.get("cwd"))
            case "session.model_change" | "session.auto_mode_resolved":
                out.model(data.get("newModel") or data.get("chosenModel"))
            case "session.title_changed":
                out.title(data["title"], Naming.AGENT)
            case "session.info" | "session.warning" | "session.error":
                out.note(data["message"], kind.partition(".")[2])
            case "session.task_complete":
                out.answer(blocks(data.get("summary")))
                out.may_end()
            case "session.compaction_complete":
                if data.get("success"):
                    out.compacted()
                # The totals at exit leave this request out.
                usage = data.get("compactionTokensUsed") or {}
                spent = counts_with_cache_in_input(usage, _USAGE)
                out.usage(spent, usage.get("model"), request=spent)
            case "session.shutdown":
                self._settle(data.get("modelMetrics") or {}, out)
                out.end_turn("end_turn" if out.story.may_end else "cancelled")
            case _:
                (out.leave_out if _LEFT_OUT.fullmatch(kind) else out.unknown)(kind)

    def _assistant(self, data: Json, aside: bool, out: Recorder) -> None:
        out.thought(data.get("reasoningText"))
        if aside:
            out.thought(data.get("content"))
        else:
            out.answer(blocks(data.get("content")))
        for call in data.get("toolRequests") or ():
            self._call(call["toolCallId"], call["name"], call.get("arguments"), out)
        model = string(data.get("model") or out.story.model or "")
        spent = (0, 0, 0, count(data.get("outputTokens")))
        self.told[model] = added(self.told.get(model, NOTHING), spent)
        out.usage(spent, model, request=None)

    def _call(self, call_id: str, name: str, given: object, out: Recorder) -> None:
        given = embedded_json(given)
        out.tool_call(call_id, name, given)
        if name in _EDITS and isinstance(given, dict) and "path" in given:
            self.files[call_id] = os.path.join(out.story.cwd, given["path"])

    def _result(self, data: Json, out: Recorder) -> None:
        call_id, result = data["toolCallId"], data.get("result") or {}
        text = string(result.get("content") or (data.get("error") or {}).get("message") or "")
        code = _EXIT_CODE.search(text[-100:])
        failed = data.get("success") is False or (code and code[1] != "0")
        if data.get("isUserRequested"):
            out.shell_output(text, failed=failed)
            return
        if (file := self.files.pop(call_id, None)) and not failed:
            out.tool_changes(call_id, patch_content(file, result.get("detailedContent") or ""))
        out.tool_result(
            call_id, blocks(text) + blocks(result.get("binaryResultsForLlm")), failed=failed
        )

    def _settle(self, metrics: Json, out: Recorder) -> None:
        totals = {
            model: counts_with_cache_in_input(each["usage"], _USAGE)
            for model, each in metrics.items()
        }
        if not totals:
            return
        # The totals run on over a resume. Ones too low for that began again.
        expected = sum(each[3] for each in (*self.totals.values(), *self.told.values()))
        runs_on = sum(each[3] for each in totals.values()) >= expected and all(
            not any(growth(before, totals.get(model, NOTHING)))
            for model, before in self.totals.items()
        )
        # Older messages name no model, so their output may have been put down to another.
        misplaced = sum(each[3] for model, each in self.told.items() if model not in totals)
        for model, total in totals.items():
            before = self.totals.get(model, NOTHING) if runs_on else NOTHING
            more = growth(total, added(before, self.told.get(model, NOTHING)))
            counted = min(misplaced, more[3])
            misplaced -= counted
            out.usage(growth(more, (0, 0, 0, counted)), model, request=None)
        self.totals, self.told = totals, {}

    @classmethod
    def folders(cls, environment: Environment) -> list[Path]:
        return [home(environment, "COPILOT_HOME", ".copilot") / "session-state"]

    @classmethod
    def copies(cls, identity: Identity, story: Story, environment: Environment) -> Iterator[Path]:
        folder, name = cls.folders(environment)[0], glob.escape(identity.session_id)
        yield from folder.glob(f"{name}/events.jsonl")
        yield from folder.glob(f"{name}.jsonl")

    @classmethod
    def place(cls, identity: Identity, story: Story, environment: Environment) -> Path:
        return cls.folders(environment)[0] / identity.session_id / "events.jsonl"


def _user(data: Json, aside: bool, out: Recorder) -> None:
    source = str(data.get("source") or "user")
    if aside:
        out.leave_out("a subagent's task")
    elif source.startswith("agent-"):
        out.report("Message from another agent", data["content"])
    elif source.startswith(("skill-", "system")) or data.get("isAutopilotContinuation"):
        out.leave_out("injected message")
    else:
        typed, injected = out.typed(blocks(data["content"]), _INJECTED)
        for each in injected:
            out.leave_out(each.name)
        for attached in data.get("attachments") or ():
            if file := attached.get("path") or attached.get("filePath"):
                name = os.path.basename(file)
                typed.append(ContentBlock("resource_link", uri=file, name=name))
            else:
                typed += blocks(attached)
        out.prompt(typed)
