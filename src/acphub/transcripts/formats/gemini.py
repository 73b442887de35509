"""Gemini CLI's chats: the old single document, and the log of messages and changes."""

import glob
import hashlib
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec
from msgspec import field

from acphub.protocol.jsonrpc import Json
from acphub.protocol.updates import ContentBlock, text_block
from acphub.transcripts.content import blocks, enclosing_tag, result_blocks, string
from acphub.transcripts.formats.base import Environment, Format, Identity, beside, home
from acphub.transcripts.recorder import (
    NOTHING,
    Counts,
    Naming,
    Recorder,
    Story,
    added,
    count,
    counts,
    digest,
    growth,
)

_INJECTED = ("session_context", "hook_context", "state_snapshot")
_FINISHED = ("success", "error", "cancelled")


class _Told(msgspec.Struct, array_like=True):
    """How much of a message is in the journal. A repeated id adds only the rest."""

    characters: int = 0
    thoughts: int = 0
    usage: Counts = NOTHING
    #: For each tool call, whether it has its result.
    calls: dict[int, bool] = field(default_factory=dict)


class Gemini(Format):
    name = "gemini"
    agent = "gemini"
    is_rewritten = True

    told: dict[int, _Told] = field(default_factory=dict)
    rewinds: set[int] = field(default_factory=set)

    @classmethod
    def identify(cls, record: Json, path: Path) -> Identity | None:
        match record:
            case {"sessionId": str(session), "projectHash": _}:
                parent = path.parent.name if path.parent.parent.name == "chats" else None
                return Identity(session, parent, str(record.get("startTime", "")))
        return None

    def read(self, record: Json, out: Recorder, path: Path) -> None:
        if "projectHash" in record:
            out.time(record.get("startTime"))
            out.folder(_project_root(path, record["projectHash"]))
            self._change(record, out)
        elif "$set" in record:
            self._change(record["$set"], out)
        elif "$rewindTo" in record:
            if (target := digest(record["$rewindTo"])) not in self.rewinds:
                self.rewinds.add(target)
                out.rewound()
        elif "id" in record:
            self._message(record, out)
        elif "$patch" not in record:
            # A patch restates messages as the model's context has them.
            out.unknown(record.get("type") or next(iter(record), None))

    def _change(self, fields: Json, out: Recorder) -> None:
        out.title(fields.get("summary"), Naming.AGENT)
        for message in fields.get("messages") or ():
            out.guarded(self._message, message, out)

    def _message(self, message: Json, out: Recorder) -> None:
        key, kind = digest(message["id"]), message["type"]
        is_new = key not in self.told
        if is_new:
            out.time(message.get("timestamp"))
        told = self.told.setdefault(key, _Told())
        if kind == "gemini":
            self._answer(message, told, out)
        elif not is_new:
            return
        elif kind == "user":
            parts = message.get("displayContent") or message["content"]
            if not any(isinstance(part, dict) and "functionResponse" in part for part in parts):
                out.prompt([each for each in blocks(parts) if enclosing_tag(each) not in _INJECTED])
        elif kind in ("info", "warning", "error"):
            out.note(_text(message["content"]), kind)
        else:
            out.unknown(kind)

    def _answer(self, message: Json, told: _Told, out: Recorder) -> None:
        for thought in (message.get("thoughts") or [])[told.thoughts :]:
            subject, text = thought.get("subject"), thought.get("description") or ""
            out.thought(f"**{subject}**\n{text}" if subject else text)
            told.thoughts += 1
        text = _text(message.get("content"))
        if rest := text[told.characters :]:
            out.answer([text_block(rest)], continues=told.characters > 0)
            told.characters = len(text)
            out.may_end()
        if tokens := message.get("tokens"):
            given, cached, tool, output = counts(tokens, ("input", "cached", "tool", "output"))
            total = (given + tool - cached, cached, 0, output + count(tokens.get("thoughts")))
            more = growth(total, told.usage)
            out.usage(more, message.get("model"))
            told.usage = added(told.usage, more)
        for call in message.get("toolCalls") or ():
            key = digest(call["id"])
            if key not in told.calls:
                out.tool_call(call["id"], call["name"], call.get("args"))
                told.calls[key] = False
            if call.get("status") in _FINISHED and not told.calls[key]:
                out.tool_result(call["id"], _result(call), failed=call["status"] != "success")
                told.calls[key] = True

    @classmethod
    def folders(cls, environment: Environment) -> list[Path]:
        return [home(environment, "GEMINI_CLI_HOME") / ".gemini" / "tmp"]

    @classmethod
    def copies(cls, identity: Identity, story: Story, environment: Environment) -> Iterator[Path]:
        pattern = f"session-*-{glob.escape(identity.session_id[:8])}.json*"
        return _chats(cls.folders(environment)[0], story.cwd).glob(pattern)

    @classmethod
    def place(cls, identity: Identity, story: Story, environment: Environment) -> Path | None:
        if identity.parent:
            return None
        began = datetime.fromtimestamp(story.created_at / 1000, UTC)
        name = f"session-{began:%Y-%m-%dT%H-%M}-{identity.session_id[:8]}.jsonl"
        return _chats(cls.folders(environment)[0], story.cwd) / name


def _hash(cwd: str) -> str:
    return hashlib.sha256(cwd.encode()).hexdigest()


def _projects(tmp: Path) -> Json:
    return beside(tmp.with_name("projects.json")).get("projects") or {}


def _chats(tmp: Path, cwd: str) -> Path:
    """A project that has no name yet goes by its hash, from which Gemini CLI migrates it."""
    return tmp / string(_projects(tmp).get(cwd) or _hash(cwd)) / "chats"


def _project_root(path: Path, project_hash: str) -> str | None:
    project = next((folder.parent for folder in path.parents if folder.name == "chats"), None)
    if project is None:
        return None
    try:
        return (project / ".project_root").read_text("utf-8", "replace").strip()
    except OSError:
        return next((cwd for cwd in _projects(project.parent) if _hash(cwd) == project_hash), None)


def _text(content: Any) -> str:
    if isinstance(content, list):
        content = [part for part in content if not (isinstance(part, dict) and part.get("thought"))]
    return "".join(block.text or "" for block in blocks(content))


def _result(call: Json) -> list[ContentBlock]:
    content: list[ContentBlock] = []
    result = call.get("result")
    for part in result if isinstance(result, list) else [result]:
        match part:
            case {
                "functionResponse": {
                    "response": {"output": output} | {"error": output} | output
                } as reply
            }:
                content += result_blocks(output) + blocks(reply.get("parts"))
            case _:
                content += blocks(part)
    return content
