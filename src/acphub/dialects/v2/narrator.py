"""A journal as version 2's updates."""

from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec import UNSET, UnsetType, field

from acphub.dialects import base
from acphub.dialects.base import Opening, Present, Sources
from acphub.dialects.v2 import settings, tools
from acphub.protocol import events
from acphub.protocol.framer import LineDecoder
from acphub.protocol.heads import EntryHead
from acphub.protocol.jsonrpc import Json
from acphub.protocol.shapes import member

_CHUNKS = frozenset({"user_message_chunk", "agent_message_chunk", "agent_thought_chunk"})
#: These end a message that has no id. Other entries may come in the middle of one.
_BREAKS = _CHUNKS | {"tool_call", "plan", "plan_update", "turn_started", "turn_ended"}
_KIND_KEY = b'"sessionUpdate"'
_LOOK_BACK = 4096
_REMEMBERED_IDS = 256


class _Head(msgspec.Struct, gc=False):
    kind: str = field(default="", name="sessionUpdate")
    message_id: str | UnsetType | None = field(default=UNSET, name="messageId")


_heads: LineDecoder[EntryHead[_Head]] = LineDecoder(EntryHead[_Head])


class Narrator(base.Narrator):
    """A message that has no id is named after the position of its first chunk."""

    def __init__(self, session_id: str, sources: Sources) -> None:
        super().__init__(session_id, sources)
        #: The kind of the open message without an id, and the id that it gets. None is unknown.
        self._unnamed: tuple[str, str] | None = None
        #: The latest messages emptied in this replay. None where their start may have been told.
        self._emptied: tuple[tuple[str, str], ...] | None = None
        self._is_in_turn = True
        self._asks: frozenset[str] = frozenset()
        self._subagent: Narrator | None = None

    def passes(self, data: bytes, is_plain: bool) -> bool:
        return False

    def begin(self, opening: Opening, position: int) -> None:
        super().begin(opening, position)
        self._unnamed = self._subagent = None
        self._emptied = None if position else ()

    def reach(self, opening: Opening, present: Present) -> bytes:
        self.is_replaying, self._is_in_turn, self._asks = False, present.is_in_turn, present.asks
        if opening is Opening.CATCH_UP:
            return b""
        commands = self._commands(present.commands) if present.commands else b""
        marker = self.update("replay_complete") if opening is Opening.REPLAY else b""
        return commands + marker + self._state()

    def tell(self, lines: list[bytes], positions: Iterable[int]) -> tuple[bytes, int]:
        if len(lines) > 1 and (more := self._more_of_message(lines)):
            return more, len(lines)
        heads = iter(_heads.decode_all(lines))
        return base.told(lines, positions, lambda line, at: self._entry(line, at, next(heads)))

    def _more_of_message(self, lines: list[bytes]) -> bytes | None:
        """The usual run, in which every line begins alike and adds to the open message."""
        kind, name = self._unnamed or ("", "")
        start, key, _ = lines[0].partition(b'%s:"%s"' % (_KIND_KEY, kind.encode()))
        if not (kind and key and start.endswith(b'"update":{')):
            return None
        data, start = b"\n" + b"".join(lines), b"\n" + start
        if b'"messageId"' in data or data.count(start + key) != len(lines):
            return None
        return data.replace(start, b'%s"messageId":"%s",' % (start, name.encode()))[1:]

    def _entry(self, line: bytes, position: int, decoded: Any) -> bytes:
        head = decoded.params.update if type(decoded) is EntryHead else None
        if head is not None and head.kind in _CHUNKS:
            return self._chunk(line, position, head)
        if _kind(decoded) in _BREAKS:
            self._unnamed = "", ""
        if line.startswith(events.EVENT_PREFIX):
            return self._event(base.event_in(line))
        return line if head is None else self._update(base.update_in(line), line)

    def _chunk(self, line: bytes, position: int, head: _Head) -> bytes:
        kind, name = head.kind, head.message_id
        if name:
            self._unnamed = "", ""
        else:
            if self._unnamed is None or self._unnamed[0] != kind:
                start = position if self._unnamed else self._start_of_message(kind, position)
                self._unnamed = kind, f"at-{start}"
            is_absent, name = name is UNSET, self._unnamed[1]
            if is_absent and line.count(_KIND_KEY) == 1:
                line = line.replace(_KIND_KEY, b'"messageId":"%s",%s' % (name.encode(), _KIND_KEY))
            else:
                line = self.line(base.update_in(line) | {"messageId": name})
        if not self.is_replaying or self._emptied is None or (kind, name) in self._emptied:
            return line
        # A client that kept the message would otherwise have it twice.
        self._emptied = ((kind, name), *self._emptied[:_REMEMBERED_IDS])
        return self.update(kind.removesuffix("_chunk"), messageId=name, content=[]) + line

    def _start_of_message(self, kind: str, position: int) -> int:
        """So that a client which comes in the middle gives it the same id as all others."""
        start = end = position
        while end:
            begin = max(end - _LOOK_BACK, 0)
            heads = _heads.decode_all(self.sources.lines(self.session_id, begin, end))
            for at, decoded in reversed(list(enumerate(heads, begin))):
                head = decoded.params.update if isinstance(decoded, EntryHead) else None
                if head and head.kind == kind and not head.message_id:
                    start = at
                elif _kind(decoded) in _BREAKS:
                    return start
            end = begin
        return start

    def _update(self, update: Json, line: bytes) -> bytes:
        match kind := update.get("sessionUpdate"):
            case "tool_call" | "tool_call_update":
                call = tools.tool_call(update) | {"sessionUpdate": "tool_call_update"}
                return b"".join(map(self.line, (*tools.terminal_updates(update), call)))
            case "plan":
                plan = {"type": "items", "planId": "plan", "entries": update.get("entries")}
                return self.update("plan_update", plan=plan)
            case "available_commands_update":
                return self._commands(update.get("availableCommands"))
            case "notice" | "current_mode_update" | "config_option_update" if self.is_replaying:
                return b""  # News of their time. The response has the settings of now.
            case "current_mode_update" | "config_option_update":
                state = self.sources.settings(self.session_id)
                if kind == "config_option_update":
                    state = state | {"configOptions": update.get("configOptions")}
                else:
                    state = state | {"modes": member(state, "modes") | update}
                return self.update("config_option_update", configOptions=settings.options(state))
            case "cursor_update":
                return b""  # Its anchor names messages as version 1 does.
            case "usage_update":
                return self.line({key: it for key, it in update.items() if it is not None})
        return line

    def _commands(self, listed: object) -> bytes:
        return self.update("available_commands_update", availableCommands=settings.commands(listed))

    def _event(self, event: events.Event | None) -> bytes:
        if remark := base.remark(event, is_replaying=self.is_replaying):
            return self.line(remark)
        before = self._state_name()
        match event:
            case events.SubagentWrote():
                return self._subagent_wrote(event)
            case events.TurnStarted():
                self._is_in_turn, self._emptied, before = True, self._emptied or (), ""
            case events.TurnEnded():
                self._is_in_turn = False
                return self._turn_ended(event)
            case events.Asked():
                self._asks |= {event.ask}
            case events.Answered():
                before = before if event.ask in self._asks else "requires_action"
                self._asks -= {event.ask}
        return b"" if self.is_replaying or self._state_name() == before else self._state()

    def _turn_ended(self, ended: events.TurnEnded) -> bytes:
        if self.is_replaying:
            return self.line(base.failure_notice(ended.error)) if ended.error else b""
        if ended.error:
            return self.update("state_update", state="idle", stopReason="error", error=ended.error)
        return self.update("state_update", state="idle", stopReason=ended.stop_reason or "end_turn")

    def _subagent_wrote(self, wrote: events.SubagentWrote) -> bytes:
        if self._subagent and self._subagent.session_id == wrote.session_id:
            self._subagent = self._subagent.fork()
        else:
            self._subagent = Narrator(wrote.session_id, self.sources)
            self._subagent.begin(Opening.RESUME, wrote.start)
        subagent = self._subagent
        subagent.is_replaying = self.is_replaying
        entries = self.subagent_lines(wrote)
        return b"".join([subagent._entry(line, at, _heads.decode(line)) for line, at in entries])

    def _state_name(self) -> str:
        return "idle" if not self._is_in_turn else "requires_action" if self._asks else "running"

    def _state(self) -> bytes:
        return self.update("state_update", state=self._state_name())


def _kind(decoded: object) -> str:
    """That of an update or an event."""
    if not isinstance(decoded, EntryHead):
        return ""
    update, event = decoded.params.update, decoded.params.event
    return update.kind if update else event.type if event else ""
