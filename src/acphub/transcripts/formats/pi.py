"""pi's sessions, versions 1 to 3."""

import glob
import re
from collections.abc import Iterator
from pathlib import Path

from acphub.protocol.jsonrpc import Json
from acphub.protocol.rows import iso_time
from acphub.transcripts.content import blocks
from acphub.transcripts.formats.base import Environment, Format, Identity, home
from acphub.transcripts.recorder import Naming, Recorder, Story, counts, milliseconds

_USAGE = ("input", "cacheRead", "cacheWrite", "output")
_SILENT = ("model_change", "thinking_level_change", "custom", "label", "usage")
_SILENT_ROLES = ("system", "custom", "hookMessage", "branchSummary", "compactionSummary")


class Pi(Format):
    name = "pi"
    agent = "pi"

    last_entry: str | None = None
    #: A fork's copied entries keep their times, which lie before this one.
    forked_at: int = 0

    @classmethod
    def identify(cls, record: Json, path: Path) -> Identity | None:
        match record:
            case {"type": "session", "id": str(session), "cwd": _}:
                return Identity(session)
        return None

    def read(self, record: Json, out: Recorder, path: Path) -> None:
        kind = record.get("type")
        out.time(record.get("timestamp"))
        if kind == "session":
            out.folder(record["cwd"])
            if record.get("parentSession") or record.get("branchedFrom"):
                self.forked_at = milliseconds(record.get("timestamp"))
            return
        if "parentId" in record:
            if self.last_entry and record["parentId"] != self.last_entry:
                out.rewound()
            self.last_entry = str(record["id"])
        message = record.get("message", record)
        if kind == "message":
            self._message(message, out)
        if (usage := message.get("usage")) and out.story.at >= self.forked_at:
            out.usage(counts(usage, _USAGE), message.get("model"))
        match kind:
            case "message":
                _end(message, out)
            case "compaction":
                out.compacted()
            case "branch_summary":
                out.note(record["summary"])
            case "custom_message":
                for block in blocks(record["content"]) if record.get("display") else ():
                    out.note(block.text)
            case "session_info":
                out.title(record.get("name"), Naming.USER)
            case _ if kind not in _SILENT:
                out.unknown(kind)

    def _message(self, message: Json, out: Recorder) -> None:
        match role := message["role"]:
            case "user":
                out.prompt(blocks(message["content"]))
            case "assistant":
                out.model(message.get("model"))
                for block in message["content"]:
                    if block["type"] == "thinking":
                        out.thought(block.get("thinking"))
                    elif block["type"] == "toolCall":
                        out.tool_call(block["id"], block["name"], block.get("arguments"))
                    else:
                        out.answer(blocks(block))
            case "toolResult":
                content = blocks(message.get("content"))
                out.tool_result(message["toolCallId"], content, failed=message.get("isError"))
            case "bashExecution":
                # The user ran it, so it is no tool call of the agent's.
                out.prompt(blocks(f"!{message['command']}"))
                out.note(message.get("output"))
                out.end_turn()
            case _ if role not in _SILENT_ROLES:
                out.unknown(f"message {role}")

    @classmethod
    def folders(cls, environment: Environment) -> list[Path]:
        return [home(environment, "PI_CODING_AGENT_DIR", ".pi", "agent") / "sessions"]

    @classmethod
    def copies(cls, identity: Identity, story: Story, environment: Environment) -> Iterator[Path]:
        return cls.folders(environment)[0].glob(f"*/*_{glob.escape(identity.session_id)}.jsonl")

    @classmethod
    def place(cls, identity: Identity, story: Story, environment: Environment) -> Path:
        project = re.sub(r"[/\\:]", "-", story.cwd.removeprefix("/"))
        began = re.sub(r"[:.]", "-", iso_time(story.created_at))
        return cls.folders(environment)[0] / f"--{project}--/{began}_{identity.session_id}.jsonl"


def _end(message: Json, out: Recorder) -> None:
    match message.get("stopReason"):
        case "stop":
            out.end_turn()
        case "length":
            out.end_turn("max_tokens")
        case "aborted":
            out.end_turn("cancelled")
        case "error":
            out.fail(message.get("errorMessage"))
