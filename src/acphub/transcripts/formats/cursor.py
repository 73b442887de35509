"""Cursor's JSONL transcripts. They have no ids, usage or folder, and times only to the minute."""

import contextlib
import os
import re
from datetime import datetime, timedelta, timezone
from pathlib import Path

from acphub.protocol.jsonrpc import Json
from acphub.protocol.updates import ContentBlock, text_block
from acphub.transcripts.formats.base import UUID, Environment, Format, Identity, beside, home
from acphub.transcripts.jsonl import stream
from acphub.transcripts.recording.content import blocks, result_blocks
from acphub.transcripts.recording.injected import Tags, inner
from acphub.transcripts.recording.recorder import Recorder
from acphub.transcripts.recording.story import digest

_FOLDER = "agent-transcripts"
_MINUTE = 60_000
_INJECTED = Tags(
    r"timestamp|user_info|rules|git_status|attached_files|open_and_recently_viewed_files"
    r"|system_(?:reminder|notification)|cursor_commands|manually_attached_skills|external_links"
)
_TIME = re.compile(r"(\w{3})\w* (\d+, \d{4}, \d+:\d\d [AP]M) \(UTC(?:([+-])(\d+)(?::(\d\d))?)?\)")
_SEPARATORS = re.compile(r"[^a-zA-Z0-9]+")


class Cursor(Format):
    name = "cursor"
    agent = "cursor"

    calls: int = 0

    @classmethod
    def identify(cls, record: Json, path: Path) -> Identity | None:
        match record:
            case {"role": "user" | "assistant", "message": {"content": _}} if len(record) == 2:
                return Identity(_session_id(path, record), _parent(path))
        return None

    @classmethod
    def is_bookkeeping(cls, record: Json, path: Path) -> bool:
        return record.get("type") == "turn_ended"

    def read(self, record: Json, out: Recorder, path: Path) -> None:
        if not out.story.turns:
            out.folder(_workspace(path))
        match record:
            case {"role": "user", "message": {"content": content}}:
                self._user(content if isinstance(content, list) else [content], out)
            case {"role": "assistant", "message": {"content": content}}:
                self._end_calls(out)
                for block in content if isinstance(content, list) else [{"text": content}]:
                    self._block(block, out)
                if not out.story.open_calls:
                    out.may_end()
            case {"type": "turn_ended"}:
                self._end_calls(out)
                error = record.get("error")
                if record.get("status") == "aborted" or error == "User aborted request":
                    out.end_turn("cancelled")
                elif record.get("status") == "error":
                    out.fail(error)
                out.end_turn()
            case _:
                out.unknown(record.get("type") or record.get("role"))

    def pause(self, out: Recorder, path: Path) -> None:
        self._end_calls(out)

    def _end_calls(self, out: Recorder) -> None:
        for call_id in list(out.story.open_calls):
            out.tool_result(call_id, [])

    def _user(self, content: list[object], out: Recorder) -> None:
        said = []
        for block in content:
            if isinstance(block, dict) and block.get("type") == "tool_result":
                calls, named = out.story.open_calls, block.get("tool_use_id")
                call_id = named if named in calls else next(iter(calls), named)
                result = result_blocks(block.get("content"))
                out.tool_result(call_id, result, failed=block.get("is_error"))
            else:
                said += blocks(block)
        if said:
            self._end_calls(out)
            _prompt(said, out)

    def _block(self, block: Json, out: Recorder) -> None:
        match block:
            case {"type": "tool_use"}:
                self.calls += 1
                out.tool_call(
                    block.get("id") or f"call{self.calls}", block["name"], block.get("input")
                )
            case {"type": "thinking"}:
                out.thought(block.get("thinking"))
            case {"text": str(text)} if text.endswith("[REDACTED]"):
                out.leave_out("redacted_thinking")
                out.answer(blocks(text.removesuffix("[REDACTED]").rstrip()))
            case _ if content := blocks(block):
                out.answer(content)
            case _:
                out.leave_out(f"block {block.get('type')}")

    @classmethod
    def folders(cls, environment: Environment) -> list[Path]:
        return [home(environment, "CURSOR_DATA_DIR", ".cursor") / "projects"]


def _prompt(content: list[ContentBlock], out: Recorder) -> None:
    whole = "\n".join(block.text for block in content if block.text)
    typed, injected = out.typed(content, _INJECTED)
    if query := inner(whole, "user_query").strip():
        # All that is outside the query is context.
        typed = [text_block(query), *(block for block in content if block.text is None)]
    for each in injected:
        if each.name == "timestamp":
            out.time(_time(each.body))
    out.prompt(typed, precision=_MINUTE)
    for each in injected:
        if each.name == "system_notification":
            out.report("Background task", each.body)
        elif each.name != "timestamp":
            out.leave_out(each.name)


def _time(text: str) -> float | None:
    """Such as `Monday, Aug 24, 2026, 3:01 PM (UTC-5)`."""
    if found := _TIME.search(text):
        month, rest, sign, hours, minutes = found.groups()
        offset = timedelta(hours=int(hours or 0), minutes=int(minutes or 0))
        with contextlib.suppress(ValueError):
            zone = timezone(-offset if sign == "-" else offset)
            local = datetime.strptime(f"{month} {rest}", "%b %d, %Y, %I:%M %p")
            return local.replace(tzinfo=zone).timestamp() * 1000
    return None


def _session_id(path: Path, first: object) -> str:
    """The file's name, unless somebody has renamed it."""
    name = path.name.partition(".")[0]
    if _FOLDER in path.parts or re.fullmatch(UUID, name):
        return name
    return f"cursor-{abs(digest(repr(first))):x}"


def _parent(path: Path) -> str | None:
    if path.parent.name != "subagents":
        return None
    folder = path.parent.parent
    if _FOLDER in folder.parts or re.fullmatch(UUID, folder.name):
        return folder.name
    match list(folder.glob("*.jsonl")):
        case [file] if file.is_file():
            return _session_id(file, next((line.entry for line in stream(file)), None))
    return None


def _workspace(path: Path) -> str | None:
    """A project's folder has its workspace's path, with dashes for all but letters and digits."""
    project = next((folder.parent for folder in path.parents if folder.name == _FOLDER), None)
    if project is None:
        return None
    if isinstance(trusted := beside(project / ".workspace-trusted").get("workspacePath"), str):
        return trusted
    found = _folders_named(os.sep, _dashed(project.name))
    return found[0] if len(found) == 1 else None


def _folders_named(root: str, rest: str) -> list[str]:
    try:
        names = os.listdir(root)
    except OSError:
        return []
    found = []
    for name in names:
        dashed, folder = _dashed(name), os.path.join(root, name)
        if dashed == rest and os.path.isdir(folder):
            found.append(folder)
        elif dashed and rest.startswith(dashed + "-"):
            found += _folders_named(folder, rest[len(dashed) + 1 :])
    return found


def _dashed(name: str) -> str:
    return _SEPARATORS.sub("-", name).strip("-")
