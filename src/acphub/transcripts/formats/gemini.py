"""Gemini CLI's chats: the old single document, and the log of messages and changes."""

import glob
import hashlib
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

import msgspec
from msgspec import field

from acphub.protocol.jsonrpc import Json
from acphub.protocol.updates import text_block
from acphub.transcripts.formats import gemini_parts
from acphub.transcripts.formats.base import Environment, Format, Identity, beside, home
from acphub.transcripts.recording.content import string
from acphub.transcripts.recording.counts import NOTHING, Counts, added, count, counts, growth
from acphub.transcripts.recording.recorder import Recorder
from acphub.transcripts.recording.story import Naming, Story, digest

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
    #: Hashes of all that was said. Compaction restates the latest of it under new ids.
    texts: set[int] = field(default_factory=set)
    is_restating: bool = False
    #: The last message was a summary, whose acknowledgement no model wrote.
    follows_summary: bool = False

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
            self.is_restating = bool(self.texts)
            self._change(record["$set"], out)
            self.is_restating = False
        elif "$rewindTo" in record:
            if (target := digest(record["$rewindTo"])) not in self.rewinds:
                self.rewinds.add(target)
                out.rewound()
        elif "id" in record:
            self._message(record, out)
        elif "$patch" in record:
            # It has messages as the model's context has them, and ends a compaction.
            self.is_restating = False
        else:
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
        if is_new and kind in ("user", "gemini") and self._is_restated(message, out):
            # Whatever is said of it later adds nothing to its text.
            told.characters = len(gemini_parts.text_of(message.get("content")))
        elif kind == "gemini":
            self._answer(message, told, out)
        elif not is_new:
            return
        elif kind == "user":
            gemini_parts.said(message.get("displayContent") or message["content"], out)
        elif kind in ("info", "warning", "error"):
            text = gemini_parts.text_of(message["content"])
            if kind == "error" and out.story.in_turn and not out.story.may_end:
                out.fail(text)
            elif text == "Request cancelled." and out.story.in_turn:
                out.end_turn("cancelled")
            else:
                out.note(text, kind)
        else:
            out.unknown(kind)

    def _is_restated(self, message: Json, out: Recorder) -> bool:
        text = gemini_parts.text_of(message.get("content")).strip()
        follows_summary, self.follows_summary = self.follows_summary, False
        key = digest(f"{message['type']} {text}")
        if message["type"] == "user" and _is_summary(text):
            if key not in self.texts:
                out.compacted()
            self.is_restating = self.follows_summary = True
        elif message.get("tokens") or message.get("model"):
            self.is_restating = False
        is_restated = self.is_restating and (
            self.follows_summary or follows_summary or key in self.texts
        )
        self.texts.add(key)
        if is_restated:
            out.leave_out("summary" if self.follows_summary else "restated message")
        return is_restated

    def _answer(self, message: Json, told: _Told, out: Recorder) -> None:
        for thought in (message.get("thoughts") or [])[told.thoughts :]:
            subject, text = thought.get("subject"), thought.get("description") or ""
            out.thought(f"**{subject}**\n{text}" if subject else text)
            told.thoughts += 1
        text = gemini_parts.text_of(message.get("content"))
        if rest := text[told.characters :]:
            out.answer([text_block(rest)], continues=told.characters > 0)
            told.characters = len(text)
            self.texts.add(digest(f"gemini {text.strip()}"))
            out.may_end()
        if tokens := message.get("tokens"):
            given, cached, tool, output = counts(tokens, ("input", "cached", "tool", "output"))
            total = (
                max(given + tool - cached, 0),
                cached,
                0,
                output + count(tokens.get("thoughts")),
            )
            more = growth(total, told.usage)
            out.usage(more, message.get("model"), request=total)
            told.usage = added(told.usage, more)
        for call in message.get("toolCalls") or ():
            key = digest(call["id"])
            if key not in told.calls:
                out.tool_call(call["id"], call["name"], call.get("args"))
                told.calls[key] = False
            if call.get("status") in _FINISHED and not told.calls[key]:
                gemini_parts.finish_call(call["id"], call.get("result"), call, out)
                told.calls[key] = True

    @classmethod
    def folders(cls, environment: Environment) -> list[Path]:
        # Inside macOS's sandbox it may write only to the second.
        root = home(environment, "GEMINI_CLI_HOME")
        return [root / ".gemini" / "tmp", root / ".cache" / ".gemini" / "tmp"]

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


def _is_summary(text: str) -> bool:
    return "<state_snapshot>" in text and text.rstrip("`\n").endswith("</state_snapshot>")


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
