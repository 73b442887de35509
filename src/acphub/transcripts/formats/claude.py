"""Claude Code's project files."""

import glob
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec import field

from acphub.protocol.jsonrpc import Json
from acphub.protocol.updates import ContentBlock, text_block
from acphub.transcripts.content import blocks, enclosing_tag, result_blocks, string
from acphub.transcripts.formats.base import UUID, Environment, Format, Identity, beside, home
from acphub.transcripts.jsonl import MAX_LINE_BYTES, stream
from acphub.transcripts.recorder import (
    NOTHING,
    Counts,
    Naming,
    Recorder,
    Story,
    added,
    counts,
    digest,
    growth,
)

USAGE = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens")

_REMEMBERED_LINES = 4000
_REMEMBERED_MESSAGES = 64
_MAX_FOLDER_NAME = 200
_COMMAND = re.compile(
    r"<command-name>(.*?)</command-name>(?:.*?<command-args>(.*)</command-args>)?", re.S
)
_SHELL_INPUT = re.compile(r"<bash-input>(.*)</bash-input>", re.S)
_SAVED_OUTPUT = re.compile(r"<persisted-output>[^<]{0,300}?saved to: [^\n]*/tool-results/([^/\n]+)")
_NOT_PROMPTS = ("<local-command-", "<bash-stdout>", "<task-notification>")
# By name, because people put their own prompts in tags too.
_INJECTED = re.compile(r"system-reminder|ide_\w+|(?:bash|command)-\w+|[\w-]+-hook")
_TITLES = {
    "custom-title": ("customTitle", Naming.USER),
    "ai-title": ("aiTitle", Naming.AGENT),
    "summary": ("summary", Naming.SUMMARY),
}
_SILENT = re.compile(
    r"progress|queue-operation|(?:permission-)?mode|last-prompt|tools-used|atis-latch|tag|pr-link"
    r"|api-request.*|agent-.*|.*-(?:snapshot|delta|state)"
)


class ClaudeMessages(Format):
    """The API messages that project files and stream-json both wrap."""

    #: Hashes of the lines that the latest prompts follow. A second prompt after one is a rewind.
    prompted_after: dict[int, None] = field(default_factory=dict)
    #: What has been counted for the latest messages, or None for one copied from elsewhere.
    counted: dict[str, Counts | None] = field(default_factory=dict)

    def _system(self, record: Json, out: Recorder) -> None:
        if record.get("subtype") == "compact_boundary":
            out.compacted()
        elif record.get("subtype") == "turn_duration":
            out.end_turn()

    def _assistant(self, record: Json, aside: bool, out: Recorder) -> None:
        message = record["message"]
        if message.get("model") == "<synthetic>":
            if record.get("isApiErrorMessage") or record.get("error"):
                out.fail(" ".join(block.text or "" for block in blocks(message["content"])))
            return
        content = message["content"]
        has_text = False
        for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
            match kind := block["type"]:
                case "thinking":
                    out.thought(block.get("thinking"))
                case "tool_use" | "server_tool_use" | "mcp_tool_use":
                    out.tool_call(block["id"], block["name"], block.get("input"))
                    has_text = False
                case "text" if aside:
                    out.thought(block["text"])
                case "text" | "image":
                    out.answer(blocks(block))
                    has_text = True
                case _ if "tool_use_id" in block:
                    out.tool_result(block["tool_use_id"], result_blocks(block.get("content")))
                case _ if kind != "redacted_thinking":
                    out.unknown(f"block {kind}")
        if usage := message.get("usage"):
            self._count(record, counts(usage, USAGE), out)
        if has_text and message.get("stop_reason") != "tool_use":
            out.may_end()

    def _count(self, record: Json, total: Counts, out: Recorder) -> None:
        """Each line of a message repeats its usage, and the early ones hold partial counts."""
        message = record["message"]
        key = string(message.get("id") or record["uuid"])
        if key not in self.counted:
            is_own = not record.get("forkedFrom") and self._claim(key, out)
            self.counted[key] = NOTHING if is_own else None
            if len(self.counted) > _REMEMBERED_MESSAGES:
                del self.counted[next(iter(self.counted))]
        before = self.counted[key]
        if before is not None and total != before:
            more = growth(total, before)
            self._spend(more, message.get("model"), out)
            self.counted[key] = added(before, more)

    def _claim(self, message_id: str, out: Recorder) -> bool:
        return out.claim(f"claude {message_id}")

    def _spend(self, more: Counts, model: Any, out: Recorder) -> None:
        out.usage(more, model)

    def _user(self, record: Json, aside: bool, out: Recorder, path: Path) -> None:
        content = record["message"]["content"]
        said = []
        for block in content if isinstance(content, list) else [content]:
            if isinstance(block, dict) and block.get("type") == "tool_result":
                _result(block, record, out, path)
            else:
                said.append(block)
        if not said or aside or any(map(record.get, ("isMeta", "isCompactSummary", "isSynthetic"))):
            return
        prompt = _typed(blocks(said))
        if prompt and (prompt[0].text or "").startswith("[Request interrupted by user"):
            out.end_turn("cancelled")
        elif prompt:
            parent = record.get("parentUuid")
            if parent and not _remember(self.prompted_after, parent):
                out.rewound()
            out.prompt(prompt)
        if any((block.text or "").startswith("<local-command-std") for block in blocks(said)):
            out.may_end()


class Claude(ClaudeMessages):
    name = "claude-code"
    agent = "claude"

    #: The file is a subagent's own. In any other, a subagent's lines are inline.
    is_subagent: bool | None = None
    #: Hashes of the latest lines' ids, because a resumed session can repeat its lines.
    seen: dict[int, None] = field(default_factory=dict)

    @classmethod
    def identify(cls, record: Json, path: Path) -> Identity | None:
        match record:
            case {"isSidechain": True, "agentId": str(agent), "sessionId": str(session)}:
                return Identity(_subagent_id(agent, session), session)
            case {"type": "user" | "assistant", "message": dict(), "sessionId": str(session)}:
                # A resumed session's file can begin with the lines of the one before it.
                named = path.name.partition(".")[0]
                if named != session and re.fullmatch(UUID, named) and _mentions(path, named):
                    session = named
                return Identity(session)
        return None

    def read(self, record: Json, out: Recorder, path: Path) -> None:
        kind = record.get("type")
        if "uuid" in record:
            if not _remember(self.seen, record["uuid"]):
                return
            out.time(record.get("timestamp"))
            out.folder(record.get("cwd"))
        if kind in ("user", "assistant"):
            aside = bool(record.get("isSidechain"))
            if self.is_subagent is None:
                self.is_subagent = aside and "agentId" in record
            if kind == "user":
                self._user(record, aside and not self.is_subagent, out, path)
            else:
                self._assistant(record, aside and not self.is_subagent, out)
        elif kind == "system":
            self._system(record, out)
        elif kind == "attachment":
            attachment = record["attachment"]
            if attachment.get("type") == "queued_command":
                out.prompt(_typed(blocks(attachment.get("prompt"))))
        elif kind in _TITLES:
            key, naming = _TITLES[kind]
            out.title(record[key], naming)
        elif not _SILENT.fullmatch(str(kind)):
            out.unknown(kind)

    @classmethod
    def folders(cls, environment: Environment) -> list[Path]:
        homes = [home(environment, "CLAUDE_CONFIG_DIR", ".claude")]
        homes.append(home(environment, "CLAUDE_CONFIG_DIR", ".config", "claude"))
        return [folder / "projects" for folder in dict.fromkeys(homes)]

    @classmethod
    def copies(cls, identity: Identity, story: Story, environment: Environment) -> Iterator[Path]:
        return cls.folders(environment)[0].glob(f"*/{glob.escape(identity.session_id)}.jsonl")

    @classmethod
    def place(cls, identity: Identity, story: Story, environment: Environment) -> Path | None:
        if identity.parent:
            return None
        project = re.sub(r"[^a-zA-Z0-9]", "-", story.cwd)[:_MAX_FOLDER_NAME]
        return cls.folders(environment)[0] / project / f"{identity.session_id}.jsonl"

    @classmethod
    def open_in(cls, identity: Identity, environment: Environment) -> Iterator[tuple[int, float]]:
        for path in cls.folders(environment)[0].with_name("sessions").glob("*.json"):
            match beside(path):
                case {"sessionId": identity.session_id, "pid": int(pid), "startedAt": int(since)}:
                    yield pid, since / 1000


def _subagent_id(agent: str, session: str) -> str:
    # Older releases made ids of seven digits, which recur across sessions.
    return f"agent-{agent}" if len(agent) > 12 else f"agent-{agent}-{session[:8]}"


def _mentions(path: Path, session: str) -> bool:
    return any(line.entry and line.entry.get("sessionId") == session for line in stream(path, Json))


def _remember(latest: dict[int, None], line_id: str) -> bool:
    """Whether `line_id` is new among the latest."""
    key = digest(line_id)
    if key in latest:
        return False
    latest[key] = None
    if len(latest) > _REMEMBERED_LINES:
        for old in list(latest)[: _REMEMBERED_LINES // 4]:
            del latest[old]
    return True


def _typed(content: list[ContentBlock]) -> list[ContentBlock]:
    """What a person typed: commands as they were entered, and none of the wrappers."""
    typed = []
    for block in content:
        text = block.text or ""
        if text.startswith("<command-") and (command := _COMMAND.search(text)):
            typed.append(text_block(f"{command[1]} {command[2] or ''}".strip()))
        elif shell := _SHELL_INPUT.match(text):
            typed.append(text_block(f"!{shell[1]}"))
        elif not text.startswith(_NOT_PROMPTS) and not _INJECTED.fullmatch(enclosing_tag(block)):
            typed.append(block)
    return typed


def _result(block: Json, record: Json, out: Recorder, path: Path) -> None:
    content = [_in_full(part, record, path) for part in result_blocks(block.get("content"))]
    subagent = None
    match record:
        case {"toolUseResult": {"agentId": str(agent)}, "sessionId": str(session)}:
            subagent = _subagent_id(agent, session)
    out.tool_result(block["tool_use_id"], content, failed=block.get("is_error"), subagent=subagent)


def _in_full(preview: ContentBlock, record: Json, path: Path) -> ContentBlock:
    """The whole of a result that was saved in the session's folder, and only there."""
    saved = _SAVED_OUTPUT.match(preview.text or "")
    if saved is None:
        return preview
    session = next(
        (folder for folder in path.parents if folder.name == record.get("sessionId")),
        path.with_name(path.name.partition(".")[0]),
    )
    try:
        file = (session / "tool-results" / saved[1].strip()).resolve()
        inside = file.is_relative_to(session.parent.resolve() / session.name)
        if inside and file.is_file() and file.stat().st_size <= MAX_LINE_BYTES:
            return text_block(file.read_bytes().decode(errors="replace"))
    except (OSError, ValueError):
        pass
    return preview
