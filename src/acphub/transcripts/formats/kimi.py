"""The `wire.jsonl` of kimi-cli and of Kimi Code, which share a name and little else."""

import hashlib
import re
from pathlib import Path

from acphub.protocol.jsonrpc import Json
from acphub.protocol.updates import ContentBlock
from acphub.transcripts.formats.base import Environment, Format, Identity, beside, home, listed
from acphub.transcripts.formats.claude_messages import unescaped
from acphub.transcripts.recording.content import blocks, embedded_json, result_blocks, string
from acphub.transcripts.recording.counts import counts
from acphub.transcripts.recording.injected import Tags, inner
from acphub.transcripts.recording.recorder import Recorder
from acphub.transcripts.recording.story import Naming, digest

_CLI_USAGE = ("input_other", "input_cache_read", "input_cache_creation", "output")
_CODE_USAGE = ("inputOther", "inputCacheRead", "inputCacheCreation", "output")
_SILENT_CLI = ("Approval", "Question", "CompactionBegin", "MCPLoading", "Hook")
_SILENT_CODE = (
    *("metadata", "config.", "tools.", "llm.", "permission.", "plan_mode.", "full_compaction."),
)
_INJECTED = Tags(r"system-reminder|system|notification|git-context|kimi-skill-loaded|hook_result")
_SUBAGENT = re.compile(r"^agent_id: ([\w-]+)$", re.M)


class _Kimi(Format):
    agent = "kimi"

    #: The kind of the part before this one in the step, which this one may continue.
    last_part: str | None = None

    @classmethod
    def is_bookkeeping(cls, record: Json, path: Path) -> bool:
        is_context = path.name.startswith("context") and path.with_name("wire.jsonl").exists()
        return is_context or "protocol_version" in record

    def _part(self, part: Json, out: Recorder, *, aside: bool = False) -> None:
        continues, self.last_part = part["type"] == self.last_part, string(part["type"])
        if aside or part["type"] == "think":
            out.thought(part.get("think") or part.get("text"), continues=continues)
        else:
            out.answer(blocks(part), continues=continues)


class KimiCli(_Kimi):
    name = "kimi-cli"

    #: The id, name and arguments so far of a call whose arguments come in fragments.
    call: tuple[str, str, str] | None = None

    @classmethod
    def identify(cls, record: Json, path: Path) -> Identity | None:
        match record:
            case {"timestamp": int() | float() as began, "message": {"type": _, "payload": _}}:
                return _identity(path, "subagents", began)
        return None

    def read(self, record: Json, out: Recorder, path: Path) -> None:
        if "message" in record:
            out.time(float(record["timestamp"]) * 1000)
            self._message(record["message"], out, path, aside=False)
        elif record.get("type") != "metadata":
            out.unknown(record.get("type"))

    def pause(self, out: Recorder, path: Path) -> None:
        state = beside(path.with_name("state.json"))
        out.title(state.get("custom_title") or state.get("title"), Naming.USER)
        if sessions := _sessions_folder(path):
            for folder in beside(sessions.with_name("kimi.json")).get("work_dirs", ()):
                name = hashlib.md5(folder["path"].encode(), usedforsecurity=False).hexdigest()
                if name in path.parts:
                    out.folder(folder["path"])

    def _message(self, message: Json, out: Recorder, path: Path, *, aside: bool) -> None:
        kind, payload = message["type"], message["payload"]
        if kind == "ContentPart":
            self._part(payload, out, aside=aside)
            return
        self.last_part = None
        match kind:
            case "ToolCall":
                function = payload["function"]
                arguments = string(function.get("arguments") or "")
                out.tool_call(payload["id"], function["name"], embedded_json(arguments))
                self.call = string(payload["id"]), string(function["name"]), arguments
            case "ToolCallPart" if self.call:
                call_id, name, arguments = self.call
                arguments += payload.get("arguments_part") or ""
                self.call = call_id, name, arguments
                whole = arguments.endswith("}") and embedded_json(arguments)
                if isinstance(whole, dict):
                    out.tool_input(call_id, name, whole)
            case "ToolResult":
                result = payload["return_value"]
                content = result_blocks(result.get("output") or result.get("message"))
                out.tool_result(
                    payload["tool_call_id"],
                    content,
                    failed=result.get("is_error"),
                    subagent=_subagent(content, path.parent / "subagents"),
                )
            case "StatusUpdate":
                # A subagent's steps are in its own file and in its parent's.
                usage, response = payload.get("token_usage"), payload.get("message_id")
                if usage and (not response or out.claim(f"kimi {response} {usage}")):
                    spent = counts(usage, _CLI_USAGE)
                    out.usage(spent, request=spent)
            case "SubagentEvent":
                self._message(payload["event"], out, path, aside=True)
            case _ if aside:
                return
            case "TurnBegin" | "SteerInput":
                _prompt(blocks(payload["user_input"]), out)
            case "Notification":
                title = str(payload.get("title") or "Background task")
                out.report(title, payload.get("body"), failed=payload.get("severity") == "error")
            case "TurnEnd":
                out.end_turn()
            case "StepInterrupted":
                out.end_turn("cancelled")
            case "CompactionEnd":
                out.compacted()
            case _ if kind != "StepBegin":
                (out.leave_out if kind.startswith(_SILENT_CLI) else out.unknown)(kind)

    @classmethod
    def folders(cls, environment: Environment) -> list[Path]:
        return [home(environment, "KIMI_SHARE_DIR", ".kimi") / "sessions"]


class KimiCode(_Kimi):
    name = "kimi-code"

    @classmethod
    def identify(cls, record: Json, path: Path) -> Identity | None:
        match record:
            case {"type": "metadata", "protocol_version": _, "created_at": began} | {
                "type": "turn.prompt" | "context.append_loop_event",
                "time": began,
            }:
                return _identity(path, "agents", began)
        return None

    def read(self, record: Json, out: Recorder, path: Path) -> None:
        out.time(record.get("time") or record.get("created_at"))
        match kind := record["type"]:
            case "context.append_loop_event":
                self._step(record["event"], out, path)
            case "turn.prompt" | "turn.steer":
                _input(blocks(record["input"]), record.get("origin") or {}, out)
            case "context.append_message":
                _appended(record["message"], out)
            case "turn.cancel":
                out.end_turn("cancelled")
            case "usage.record":
                spent = counts(record["usage"], _CODE_USAGE)
                out.usage(spent, record.get("model"), request=spent)
            case "context.apply_compaction":
                out.compacted()
            case "context.undo":
                out.rewound()
            case _:
                (out.leave_out if kind.startswith(_SILENT_CODE) else out.unknown)(kind)

    def pause(self, out: Recorder, path: Path) -> None:
        session = path.parent.parent.parent
        state = beside(session / "state.json")
        if path.parent.name == "main":
            out.title(state.get("title"), Naming.USER)
        if sessions := _sessions_folder(path):
            index = listed(sessions.with_name("session_index.jsonl"), "sessionId", "workDir")
            out.folder(index.get(session.name))
        out.folder(state.get("workDir"))

    def _step(self, event: Json, out: Recorder, path: Path) -> None:
        kind = event["type"]
        if kind == "content.part":
            self._part(event["part"], out)
            return
        self.last_part = None
        if kind == "tool.call":
            out.tool_call(event["toolCallId"], event["name"], event.get("args"))
        elif kind == "tool.result":
            result = event["result"]
            content = result_blocks(result.get("output"))
            subagent = _subagent(content, path.parent.parent)
            out.tool_result(
                event["toolCallId"], content, failed=result.get("isError"), subagent=subagent
            )
        elif kind == "step.end":
            if event.get("finishReason") == "end_turn":
                out.may_end()
        elif kind != "step.begin":
            out.unknown(kind)

    @classmethod
    def folders(cls, environment: Environment) -> list[Path]:
        return [home(environment, "KIMI_CODE_HOME", ".kimi-code") / "sessions"]


def _prompt(content: list[ContentBlock], out: Recorder) -> None:
    typed, injected = out.typed(content, _INJECTED)
    out.prompt(typed)
    for each in injected:
        if each.name == "notification":
            out.report("Background task", each.body)
        else:
            out.leave_out(each.name)


def _input(content: list[ContentBlock], origin: Json, out: Recorder) -> None:
    """What starts or steers a turn of Kimi Code, which need not come from the user."""
    match origin.get("kind", "user"), origin:
        case ("user", _) | ("system_trigger", {"name": "subagent"}):
            _prompt(content, out)
        case "skill_activation", {"trigger": "user-slash", "skillName": name}:
            out.prompt(blocks(f"/skill:{name} {origin.get('skillArgs') or ''}".strip()))
        case "plugin_command", {"commandName": name}:
            out.prompt(blocks(f"/{name} {origin.get('commandArgs') or ''}".strip()))
        case ("task" | "background_task" | "cron_job") as kind, _:
            text, tagged = _INJECTED.split("\n".join(block.text or "" for block in content))
            out.report(
                "Scheduled task" if kind == "cron_job" else "Background task",
                "\n".join([*(each.body for each in tagged), text]),
                failed=origin.get("status") == "failed",
            )
        case kind, _:
            out.leave_out(kind)


def _appended(message: Json, out: Recorder) -> None:
    """The model's context repeats each prompt, and alone has the user's shell commands."""
    origin: Json = message.get("origin") or {}
    match origin:
        case {"kind": "shell_command"}:
            text = "".join(block.text or "" for block in blocks(message["content"]))
            if origin["phase"] == "input":
                out.shell(unescaped(inner(text, "bash-input")))
            else:
                output = inner(text, "bash-stdout") + inner(text, "bash-stderr")
                out.shell_output(unescaped(output), failed=origin.get("isError"))
        case {"kind": "injection" | "hook_result" as kind}:
            out.leave_out(kind)


def _subagent(result: list[ContentBlock], agents: Path) -> str | None:
    """The session of the subagent that a result names at its start."""
    named = _SUBAGENT.search((result[0].text or "")[:200]) if result else None
    return named and f"{named[1]}-{agents.parent.name}"


def _identity(path: Path, agents_folder: str, began: object) -> Identity:
    """No record holds the session's id: it is the name of a folder."""
    folder, segment = path.parent, str(began)
    if not path.name.startswith("wire.jsonl"):
        return Identity(f"kimi-{abs(digest(segment)):x}")
    if folder.parent.name != agents_folder:
        return Identity(folder.name, None, segment)
    session = folder.parent.parent.name
    if folder.name == "main":
        return Identity(session, None, segment)
    return Identity(f"{folder.name}-{session}", session, segment)


def _sessions_folder(path: Path) -> Path | None:
    return next((folder for folder in path.parents if folder.name == "sessions"), None)
