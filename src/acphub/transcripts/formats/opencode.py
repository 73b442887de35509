"""OpenCode: a session's `{info, parts}` messages, and the output of `opencode run --format json`.

`opencode_store` reads its database and its older folders into the first of these forms.
"""

from pathlib import Path

from msgspec import field

from acphub.conversation.patches import moved, patch_content, whole_file
from acphub.protocol.jsonrpc import Json
from acphub.protocol.updates import ContentBlock, ToolContent
from acphub.transcripts.formats.base import Environment, Format, Identity, Origin, home
from acphub.transcripts.recording.content import blocks, result_blocks, string
from acphub.transcripts.recording.counts import count, counts
from acphub.transcripts.recording.injected import Tags, inner
from acphub.transcripts.recording.recorder import Recorder
from acphub.transcripts.recording.story import Naming, digest, milliseconds

_SILENT_PARTS = ("step-start", "step-finish", "snapshot", "patch", "agent", "retry", "subtask")
_LEFT_OUT_ROLES = ("system", "idle", "skill", "agent-switched", "model-switched")
_USER_SHELL = "The following tool was executed by the user"
_INJECTED = Tags("system-reminder")
_TASK = Tags("task(?= id=)")
_UNTITLED = ("New session - ", "Child session - ")


class OpenCode(Format):
    name = "opencode"
    agent = "opencode"
    is_rewritten = True

    told: set[int] = field(default_factory=set)
    #: A fork's copied messages keep their times, which lie before this one.
    created_at: int = 0
    #: The next answer only holds a command that the user ran.
    awaits_shell: bool = False

    @classmethod
    def identify(cls, record: Json, path: Path) -> Identity | None:
        match record:
            case {"info": {"id": str(session), "directory": _} as info}:
                parent = info.get("parentID")
                return Identity(session, parent if isinstance(parent, str) else None)
            case {"info": {"sessionID": str(session)}, "parts": _}:
                return Identity(session)
        return None

    def read(self, record: Json, out: Recorder, path: Path) -> None:
        info = record["info"]
        if "parts" in record:
            self._message(record, out)
            return
        self.created_at = milliseconds(info.get("time", {}).get("created"))
        if not self.told:
            out.time(self.created_at)
        out.folder(info["directory"])
        if not str(info.get("title")).startswith(_UNTITLED):
            out.title(info.get("title"), Naming.AGENT)
        for message in record.get("messages", ()):
            out.guarded(self._message, message, out)

    def _message(self, message: Json, out: Recorder) -> None:
        info, parts = message["info"], message["parts"]
        key, role = digest(info["id"]), info["role"]
        if key in self.told:
            return
        self.told.add(key)
        out.time(info.get("time", {}).get("created"))
        out.story.is_copy = out.story.at < self.created_at
        is_shell, self.awaits_shell = self.awaits_shell, False
        if role == "assistant" and is_shell:
            for state in (part["state"] for part in parts if part["type"] == "tool"):
                _shell(state["input"]["command"], state.get("output"), out)
        elif role == "assistant":
            self._assistant(info, parts, out)
        elif role == "compaction" or any(part["type"] == "compaction" for part in parts):
            out.compacted()
            _spend(info, out)
        elif role == "user":
            self.awaits_shell = any(part.get("text") == _USER_SHELL for part in parts)
            _user(parts, out)
        elif role == "shell":
            _shell(info["command"], info.get("output"), out)
        elif role == "synthetic":
            _synthetic(str(info.get("text")), out)
        else:
            (out.leave_out if role in _LEFT_OUT_ROLES else out.unknown)(role)

    def _assistant(self, info: Json, parts: list[Json], out: Recorder) -> None:
        out.folder(info.get("path", {}).get("cwd"))
        model = info.get("model") or {}
        out.model(
            info.get("modelID") or model.get("id"),
            info.get("providerID") or model.get("providerID"),
        )
        if info.get("summary") is True:
            out.leave_out("summary")
        else:
            for part in parts:
                out.guarded(_part, part, out)
        # The message repeats its last step's usage.
        steps = [part for part in parts if part["type"] == "step-finish" and "tokens" in part]
        for step in steps or [info]:
            _spend(step, out)
        out.time(info.get("time", {}).get("completed"))
        if error := info.get("error"):
            _fail(error, out)
        elif info.get("finish") == "stop":
            out.end_turn()
        elif info.get("finish") != "tool-calls":
            out.may_end()

    @classmethod
    def folders(cls, environment: Environment) -> list[Path]:
        data = home(environment, "XDG_DATA_HOME", ".local", "share") / "opencode"
        chosen = environment.get("OPENCODE_DB")
        databases = (
            [data / chosen] if chosen else [data / "opencode.db", *data.glob("opencode-*.db")]
        )
        return [*databases, data / "storage" / "session"]


class OpenCodeRun(Format):
    name = "opencode-run"
    agent = "opencode"
    origin = Origin.OUTPUT

    @classmethod
    def identify(cls, record: Json, path: Path) -> Identity | None:
        match record:
            case {"type": str(), "sessionID": str(session), "part": dict()}:
                return Identity(session)
        return None

    def read(self, record: Json, out: Recorder, path: Path) -> None:
        out.time(record.get("timestamp"))
        if "error" in record:
            _fail(record["error"], out)
        elif "part" not in record:
            out.unknown(record.get("type"))
        elif (part := record["part"])["type"] == "step-finish":
            _spend(part, out)
            if part.get("reason") != "tool-calls":
                out.end_turn()
        else:
            _part(part, out)


def _spend(step: Json, out: Recorder) -> None:
    tokens = step.get("tokens") or {}
    flat = tokens | (tokens.get("cache") or {})
    uncached, read, written, output = counts(flat, ("input", "read", "write", "output"))
    # Older releases had the reasoning in the output too, which their total shows.
    if tokens.get("total") != uncached + read + written + output:
        output += count(tokens.get("reasoning"))
    spent = uncached, read, written, output
    out.usage(spent, request=spent, cost=step.get("cost"))


def _user(parts: list[Json], out: Recorder) -> None:
    content: list[ContentBlock] = []
    for part in parts:
        if part["type"] == "subtask":
            content += blocks(f"/{part['command']}" if part.get("command") else part.get("prompt"))
        elif not part.get("synthetic"):
            content += blocks(part)
    typed, injected = out.typed(content, _INJECTED)
    out.prompt(typed)
    for each in injected:
        out.leave_out(each.name)
    for part in parts:
        if part.get("synthetic"):
            _synthetic(part.get("text") or "", out)


def _synthetic(text: str, out: Recorder) -> None:
    tasks = _TASK.split(text)[1]
    for task in tasks:
        out.report(
            inner(task.body, "summary") or "Background task",
            inner(task.body, "task_result") or inner(task.body, "task_error"),
            failed=task.attribute("state") == "error",
            subagent=task.attribute("id"),
        )
    if not tasks:
        out.leave_out("injected message")


def _shell(command: object, output: object, out: Recorder) -> None:
    out.shell(command)
    out.shell_output(output.get("output") if isinstance(output, dict) else output)
    out.end_turn()


def _fail(error: Json, out: Recorder) -> None:
    if error.get("name") == "MessageAbortedError" or error.get("type") == "aborted":
        out.end_turn("cancelled")
    else:
        out.fail(error.get("data", error).get("message") or error.get("name"))


def _part(part: Json, out: Recorder) -> None:
    match kind := part["type"]:
        case "text" | "file":
            out.answer(blocks(part))
        case "reasoning":
            out.thought(part.get("text"))
        case "tool":
            _tool(part, out)
        case _ if kind not in _SILENT_PARTS:
            out.unknown(f"part {kind}")


def _tool(part: Json, out: Recorder) -> None:
    call_id, state = part.get("callID") or part["id"], part["state"]
    out.tool_call(call_id, part.get("tool") or part["name"], state.get("input"))
    metadata = state.get("metadata") or {}
    if state["status"] not in ("completed", "error"):
        out.tool_subagent(call_id, metadata.get("sessionId"))
    else:
        if state["status"] == "completed":
            out.tool_changes(call_id, _changes(metadata))
        output = state.get("output") or state.get("content") or state.get("error")
        out.tool_result(
            call_id,
            result_blocks(output) + blocks(state.get("attachments")),
            failed=state["status"] == "error" or metadata.get("exit"),
            subagent=metadata.get("sessionId"),
        )


def _changes(metadata: Json) -> list[ToolContent]:
    diffs: list[ToolContent] = []
    for file in metadata.get("files") or [metadata.get("filediff")]:
        if not isinstance(file, dict) or not (name := file.get("filePath") or file.get("file")):
            continue
        path, patch = string(name), file.get("patch") or file.get("diff")
        if isinstance(file.get("before"), str) and isinstance(file.get("after"), str):
            hunks = [whole_file(path, file["before"], file["after"])]
        else:
            hunks = patch_content(path, patch or "")
        if file.get("type") == "delete":
            hunks = [whole_file(path, "".join(hunk.old_text or "" for hunk in hunks), None)]
        diffs += moved(hunks, path, string(file["movePath"])) if file.get("movePath") else hunks
    return diffs
