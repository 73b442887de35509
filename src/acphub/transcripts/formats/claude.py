"""Claude Code's project files."""

import glob
import re
from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec import field

from acphub.protocol.jsonrpc import Json
from acphub.transcripts.formats.base import UUID, Environment, Identity, beside, home, remember
from acphub.transcripts.formats.claude_messages import USAGE, ClaudeMessages, subagent_id
from acphub.transcripts.jsonl import stream
from acphub.transcripts.recording.content import blocks, string
from acphub.transcripts.recording.counts import (
    NOTHING,
    Counts,
    added,
    context,
    count,
    counts,
    growth,
)
from acphub.transcripts.recording.recorder import Recorder
from acphub.transcripts.recording.story import Naming, Story, digest

_REMEMBERED_REQUESTS = 64
_MAX_SUMMARIES = 1000
_MAX_FOLDER_NAME = 200
# Anthropic's ids name one request. A gateway may give every answer the same.
_UNIQUE_ID = re.compile(r"msg_(?:[a-z]+_)?01\w{20,}")
# The top-level counts leave these steps out.
_BILLED_APART = ("advisor_message", "compaction")
_TITLES = {
    "custom-title": ("customTitle", Naming.USER),
    "ai-title": ("aiTitle", Naming.AGENT),
}
_BOOKKEEPING = re.compile(
    r"progress|queue-operation|(?:permission-)?mode|last-prompt|tools-used|atis-latch|tag|pr-link"
    r"|api-request.*|agent-.*|.*-(?:snapshot|delta|state)"
)


class _Request(msgspec.Struct, array_like=True):
    """How much of a request's usage is in the journal. Each of its lines repeats the usage."""

    #: No other session has counted it.
    is_own: bool
    request_id: str | None
    #: How many prompts and user lines had been read at its latest line.
    turn: int
    user_lines: int
    counted: Counts = NOTHING
    hour_writes: int = 0
    searches: int = 0
    steps_apart: int = 0
    cost: float = 0


class Claude(ClaudeMessages):
    name = "claude-code"
    agent = "claude"

    #: The session's id, until a line has it. A resumed file begins with its parent's lines.
    awaited: str | None = None
    #: The file is a subagent's own. In any other, a subagent's lines are inline.
    is_subagent: bool | None = None
    #: Hashes of the latest lines' ids, because a resumed session can repeat its lines.
    seen: dict[int, None] = field(default_factory=dict)
    user_lines: int = 0
    requests: dict[str, _Request] = field(default_factory=dict)
    #: Summaries by the line that they lead up to. Most are of other sessions.
    summaries: dict[int, str] = field(default_factory=dict)

    @classmethod
    def identify(cls, record: Json, path: Path) -> Identity | None:
        match record:
            case {"isSidechain": True, "agentId": str(agent), "sessionId": str(session)}:
                return Identity(subagent_id(agent, session), session)
            case {
                "type": "user" | "assistant",
                "message": {"content": _},
                "sessionId": str(session),
            }:
                # A resumed session's file can begin with the lines of the one before it.
                named = path.name.partition(".")[0]
                if named != session and re.fullmatch(UUID, named) and _mentions(path, named):
                    session = named
                return Identity(session)
        return None

    @classmethod
    def is_bookkeeping(cls, record: Json, path: Path) -> bool:
        kind = str(record.get("type"))
        is_known = kind in (*_TITLES, "summary") or bool(_BOOKKEEPING.fullmatch(kind))
        return is_known or ("sessionId" in record and kind in ("system", "attachment"))

    def begin(self, identity: Identity) -> None:
        if not self.seen and not identity.parent:
            self.awaited = identity.session_id

    def read(self, record: Json, out: Recorder, path: Path) -> None:
        kind = record.get("type")
        if "uuid" in record:
            if not remember(self.seen, record["uuid"]):
                return
            out.time(record.get("timestamp"))
            out.folder(record.get("cwd"))
            if self.awaited and record.get("sessionId") == self.awaited:
                if self.awaited.startswith("session-"):
                    out.story.agent = "iflow"
                self.awaited = None
            # Through the hub, Claude counts a subagent's tokens in its parent's turn.
            out.story.is_copy = bool(
                self.awaited or record.get("forkedFrom") or out.story.is_announced
            )
            if self.summaries and not out.story.is_copy:
                out.title(self.summaries.pop(digest(record["uuid"]), None), Naming.SUMMARY)
        if kind in ("user", "assistant"):
            aside = bool(record.get("isSidechain"))
            if self.is_subagent is None:
                self.is_subagent = aside and "agentId" in record
            if kind == "user":
                self.user_lines += 1
                self._user(record, aside and not self.is_subagent, out, path)
            else:
                self._assistant(record, aside and not self.is_subagent, out)
        elif kind == "system":
            self._system(record, out)
        elif kind == "attachment":
            self._attachment(record, out)
        elif kind == "progress":
            self._progress(record, out)
        elif kind == "summary":
            self._summary(record, out)
        elif kind in _TITLES:
            key, naming = _TITLES[kind]
            out.title(record[key], naming)
        elif _BOOKKEEPING.fullmatch(str(kind)):
            out.leave_out(kind)
        else:
            out.unknown(kind)

    def _attachment(self, record: Json, out: Recorder) -> None:
        attachment = record["attachment"]
        if attachment.get("type") == "queued_command":
            about = {"sessionId": record.get("sessionId", "")} | attachment
            self._said(blocks(attachment.get("prompt")), about, out)
        else:
            out.leave_out(f"attachment {attachment.get('type')}")

    def _progress(self, record: Json, out: Recorder) -> None:
        """It names a subagent whose call may never get a result."""
        out.leave_out("progress")
        match record:
            case {"data": {"agentId": str(agent)}, "parentToolUseID": str(call_id)}:
                if remember(self.seen, f"{call_id} {agent}"):
                    out.tool_subagent(call_id, subagent_id(agent, record["sessionId"]))

    def _summary(self, record: Json, out: Recorder) -> None:
        leaf = record.get("leafUuid")
        if leaf is None or digest(leaf) in self.seen:
            out.title(record["summary"], Naming.SUMMARY)
        elif len(self.summaries) < _MAX_SUMMARIES:
            self.summaries[digest(leaf)] = string(record["summary"])

    def _count(self, record: Json, usage: Json, out: Recorder) -> None:
        """The early lines of a message hold partial counts, so each line adds what is new."""
        total, model = counts(usage, USAGE), record["message"].get("model")
        request = self._request(record, total, out)
        request.turn, request.user_lines = out.story.turns, self.user_lines
        if not request.is_own:
            return
        steps = usage.get("iterations") or ()
        apart = [step for step in steps if step.get("type") in _BILLED_APART]
        out.story.service = "fast" if usage.get("speed") == "fast" else None
        if total != request.counted:
            hour = _hour_writes(usage)
            searches = count((usage.get("server_tool_use") or {}).get("web_search_requests"))
            cost = float(record.get("costUSD") or 0)
            more = growth(total, request.counted)
            out.usage(
                more,
                model,
                request=total if len(steps) - len(apart) <= 1 else None,
                cost=cost - request.cost,
                cache_write_hour=max(hour - request.hour_writes, 0),
                web_searches=max(searches - request.searches, 0),
            )
            request.counted, request.cost = added(request.counted, more), max(cost, request.cost)
            request.hour_writes = max(hour, request.hour_writes)
            request.searches = max(searches, request.searches)
        for step in apart[request.steps_apart :]:
            spent = counts(step, USAGE)
            out.story.service = None
            name = step.get("model") or model
            out.usage(spent, name, request=spent, cache_write_hour=_hour_writes(step))
            request.steps_apart += 1

    def _request(self, record: Json, total: Counts, out: Recorder) -> _Request:
        key = string(record["message"].get("id") or record["uuid"])
        request_id = str(record.get("requestId") or "") or None
        last = self.requests.get(key)
        if last and last.user_lines == self.user_lines and last.request_id == request_id:
            return last
        claim = f"claude {key}"
        if not _UNIQUE_ID.fullmatch(key):
            # A tool's result may fall between the lines of one message, whose input stays the same.
            is_same = last and (last.turn, last.request_id) == (out.story.turns, request_id)
            if last and is_same and context(last.counted) in (0, context(total)):
                return last
            claim += (
                f" {(None if last else request_id) or record.get('timestamp') or record['uuid']}"
            )
        elif last:
            return last
        is_own = not out.story.is_copy and out.claim(claim)
        request = _Request(is_own, request_id, 0, 0, NOTHING if is_own else total)
        self.requests.pop(key, None)
        self.requests[key] = request
        if len(self.requests) > _REMEMBERED_REQUESTS:
            del self.requests[next(iter(self.requests))]
        return request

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


def _hour_writes(usage: Json) -> int:
    return count((usage.get("cache_creation") or {}).get("ephemeral_1h_input_tokens"))


def _mentions(path: Path, session: str) -> bool:
    return any(line.entry and line.entry.get("sessionId") == session for line in stream(path, Json))
