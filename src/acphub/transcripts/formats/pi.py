"""pi's sessions, versions 1 to 3."""

import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path

from acphub.conversation.patches import patch_content
from acphub.protocol.jsonrpc import Json
from acphub.protocol.rows import iso_time
from acphub.protocol.updates import ContentBlock, text_block
from acphub.transcripts.formats.base import Environment, Format, Identity, beside, home
from acphub.transcripts.recording.content import blocks
from acphub.transcripts.recording.counts import count, counts
from acphub.transcripts.recording.injected import Tags
from acphub.transcripts.recording.recorder import Recorder
from acphub.transcripts.recording.story import Naming, Story, milliseconds

_USAGE = ("input", "cacheRead", "cacheWrite", "output")
_SILENT = ("model_change", "thinking_level_change", "label", "usage")
_LEFT_OUT_ROLES = ("system", "branchSummary", "compactionSummary")
_OPENCLAW_KINDS = ("openclaw", "model-snapshot")
_INJECTED = Tags(r"(?:skill|file)(?= name=)")
_PATCHED_FILE = re.compile(r"^\+\+\+ ([^\t\n]+)", re.M)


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
        out.story.is_copy = out.story.at < self.forked_at
        if str(message.get("customType")).startswith(_OPENCLAW_KINDS):
            out.story.agent = out.story.agent or "openclaw"
        if kind == "message":
            self._message(message, out)
        if usage := message.get("usage"):
            spent = counts(usage, _USAGE)
            out.model(None, message.get("provider"))
            out.usage(
                spent,
                message.get("model"),
                # A tool's or a summary's usage may be of several requests.
                request=spent if message.get("role") == "assistant" else None,
                cost=(usage.get("cost") or {}).get("total"),
                cache_write_hour=count(usage.get("cacheWrite1h")),
            )
        match kind:
            case "message":
                _end(message, out)
            case "compaction":
                out.compacted()
            case "branch_summary":
                out.note(record["summary"])
            case "custom_message":
                _from_extension(record, out)
            case "custom" | "context_edit":
                out.leave_out(kind)
            case "session_info":
                out.title(record.get("name"), Naming.USER)
            case _ if kind not in _SILENT:
                out.unknown(kind)

    def _message(self, message: Json, out: Recorder) -> None:
        match role := message["role"]:
            case "user":
                out.prompt(_typed(blocks(message["content"]), out))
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
                match message.get("details"):
                    case {"patch": str(patch)} if file := _PATCHED_FILE.search(patch):
                        path = os.path.join(out.story.cwd, file[1])
                        out.tool_changes(message["toolCallId"], patch_content(path, patch))
                out.tool_result(message["toolCallId"], content, failed=message.get("isError"))
            case "bashExecution":
                out.shell(message["command"])
                out.shell_output(message.get("output"), failed=message.get("exitCode"))
                out.end_turn("cancelled" if message.get("cancelled") else "end_turn")
            case "custom" | "hookMessage":
                _from_extension(message, out)
            case _ if role in _LEFT_OUT_ROLES:
                out.leave_out(f"{role} message")
            case _:
                out.unknown(f"message {role}")

    @classmethod
    def folders(cls, environment: Environment) -> list[Path]:
        usual, chosen = _agent_folder(environment) / "sessions", _chosen_folder(environment, None)
        return [chosen, usual] if chosen else [usual]

    @classmethod
    def copies(cls, identity: Identity, story: Story, environment: Environment) -> Iterator[Path]:
        name = f"*_{glob.escape(identity.session_id)}.jsonl"
        chosen = _chosen_folder(environment, story.cwd)
        return chosen.glob(name) if chosen else cls.folders(environment)[0].glob(f"*/{name}")

    @classmethod
    def place(cls, identity: Identity, story: Story, environment: Environment) -> Path:
        project = re.sub(r"[/\\:]", "-", story.cwd.removeprefix("/"))
        began = re.sub(r"[:.]", "-", iso_time(story.created_at))
        folder = _chosen_folder(environment, story.cwd)
        folder = folder or cls.folders(environment)[0] / f"--{project}--"
        return folder / f"{began}_{identity.session_id}.jsonl"


def _agent_folder(environment: Environment) -> Path:
    return home(environment, "PI_CODING_AGENT_DIR", ".pi", "agent")


def _chosen_folder(environment: Environment, cwd: str | None) -> Path | None:
    """The `sessionDir` that takes all files. A relative one needs the session's folder."""
    chosen = (
        environment.get("PI_CODING_AGENT_SESSION_DIR")
        or (cwd and beside(Path(cwd, ".pi", "settings.json")).get("sessionDir"))
        or beside(_agent_folder(environment) / "settings.json").get("sessionDir")
    )
    if not chosen or not isinstance(chosen, str):
        return None
    if chosen == "~" or chosen.startswith("~/"):
        return home(environment, "HOME") / chosen[2:]
    return Path(cwd or "", chosen) if cwd or os.path.isabs(chosen) else None


def _typed(content: list[ContentBlock], out: Recorder) -> list[ContentBlock]:
    """A skill and an attached file as they were named, and not their text."""
    typed, injected = out.typed(content, _INJECTED)
    for each in injected:
        out.leave_out(each.name)
        name = each.attribute("name") or ""
        if each.name == "file":
            typed.append(ContentBlock("resource_link", uri=name, name=os.path.basename(name)))
        else:
            words = typed.pop(0).text if typed and typed[0].text else ""
            typed.insert(0, text_block(f"/skill:{name} {words}".strip()))
    return typed


def _from_extension(message: Json, out: Recorder) -> None:
    if message.get("display"):
        text = "\n".join(block.text or "" for block in blocks(message["content"]))
        out.report(str(message.get("customType") or "Message from an extension"), text)
    else:
        out.leave_out("injected message")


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
