"""OpenCode: a session's `{info, parts}` messages, and the output of `opencode run --format json`.

`opencode_store` reads its database and its older folders into the first of these forms.
"""

from pathlib import Path

from msgspec import field

from acphub.protocol.jsonrpc import Json
from acphub.transcripts.content import blocks, result_blocks
from acphub.transcripts.formats.base import Environment, Format, Identity, Origin, home
from acphub.transcripts.recorder import (
    Counts,
    Naming,
    Recorder,
    count,
    counts,
    digest,
    milliseconds,
)

_SILENT_PARTS = ("step-start", "step-finish", "snapshot", "patch", "agent", "retry", "subtask")
_SILENT_ROLES = (
    "system",
    "synthetic",
    "idle",
    "shell",
    "skill",
    "agent-switched",
    "model-switched",
)
_UNTITLED = ("New session - ", "Child session - ")


class OpenCode(Format):
    name = "opencode"
    agent = "opencode"
    is_rewritten = True

    told: set[int] = field(default_factory=set)
    #: A fork's copied messages keep their times, which lie before this one.
    created_at: int = 0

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
        if role == "assistant":
            self._assistant(info, parts, out)
        elif role == "compaction" or any(part["type"] == "compaction" for part in parts):
            out.compacted()
        elif role == "user":
            out.prompt(blocks([part for part in parts if not part.get("synthetic")]))
        elif role not in _SILENT_ROLES:
            out.unknown(role)

    def _assistant(self, info: Json, parts: list[Json], out: Recorder) -> None:
        out.folder(info.get("path", {}).get("cwd"))
        out.model(info.get("modelID") or info.get("model", {}).get("id"))
        # A summary is the context that compaction left, not an answer.
        for part in parts if info.get("summary") is not True else ():
            _part(part, out)
        if out.story.at >= self.created_at:
            # The message repeats its last step's usage.
            steps = [part for part in parts if part["type"] == "step-finish" and "tokens" in part]
            for step in steps or [info]:
                out.usage(_counts(step.get("tokens") or {}))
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
            out.usage(_counts(part.get("tokens") or {}))
            if part.get("reason") != "tool-calls":
                out.end_turn()
        else:
            _part(part, out)
            if part["type"] == "text" and not out.story.naming:
                out.title(part["text"], Naming.PROMPT)


def _counts(tokens: Json) -> Counts:
    flat = tokens | (tokens.get("cache") or {})
    uncached, read, written, output = counts(flat, ("input", "read", "write", "output"))
    return uncached, read, written, output + count(tokens.get("reasoning"))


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
    if state["status"] in ("completed", "error"):
        metadata = state.get("metadata") or {}
        output = state.get("output") or state.get("content") or state.get("error")
        out.tool_result(
            call_id,
            result_blocks(output) + blocks(state.get("attachments")),
            failed=state["status"] == "error" or metadata.get("exit"),
            subagent=metadata.get("sessionId"),
        )
