"""Keeping a session's record in step with its updates."""

from acphub.hub.agent.output import Outline, Updates
from acphub.hub.session import options
from acphub.hub.session.usage import note_cost
from acphub.protocol.framer import too_deep
from acphub.protocol.jsonrpc import Json
from acphub.protocol.messages import decode_entries
from acphub.protocol.permissions import tool_call_of
from acphub.protocol.rows import RecentToolCall
from acphub.protocol.text import one_line
from acphub.protocol.updates import AvailableCommandsUpdate, ConfigOptionUpdate, CurrentModeUpdate
from acphub.store.records import OpenCall, Record

RECENT_TOOL_CALLS = 5
TITLE_CHARACTERS = 200
_MAX_OPEN_CALLS = 256

_TOOL_KINDS = frozenset({"tool_call", "tool_call_update"})
_ENDED = ("completed", "failed")
_SETTING_KINDS = frozenset(
    {"current_mode_update", "config_option_update", "available_commands_update"}
)
_TRACKED_KINDS = _TOOL_KINDS | _SETTING_KINDS | {"session_info_update", "usage_update"}


def track(record: Record, updates: Updates, kinds: set[str]) -> bool:
    """Apply what `updates` say about the session. Returns whether the record changed."""
    if _TRACKED_KINDS.isdisjoint(kinds):
        return False
    changed = False
    for route, line in zip(updates.routes, updates.lines, strict=True):
        outline = route.params.update
        kind = outline.session_update
        if kind in _TOOL_KINDS:
            if outline.tool_call_id is not None:
                title = outline.title and one_line(outline.title, TITLE_CHARACTERS)
                changed |= _track_open_call(record, outline, outline.tool_call_id, title)
                changed |= _track_recent_call(record, outline, outline.tool_call_id, title)
        elif kind in _SETTING_KINDS and not too_deep(line):
            _track_setting(record, line)
            changed = True
        elif kind == "usage_update" and b'"cost"' in line:
            cost = getattr(decode_entries([line])[0], "cost", None)
            changed |= note_cost(record.run, cost)
        elif kind == "session_info_update" and outline.title and record.takes_title(outline.title):
            record.title = one_line(outline.title, TITLE_CHARACTERS)
            changed = True
    return changed


def _track_open_call(record: Record, outline: Outline, call_id: str, title: str | None) -> bool:
    if record.run.process is None:
        return False
    calls = record.run.process.open_calls
    if outline.status in _ENDED:
        return calls.pop(call_id, None) is not None
    known = calls.get(call_id)
    # Some agents use an id again, so a call that begins takes nothing from an earlier one.
    if outline.session_update == "tool_call":
        calls[call_id] = OpenCall(outline.kind, title)
        if len(calls) > _MAX_OPEN_CALLS:
            del calls[next(iter(calls))]
    elif known and (outline.kind or title):
        calls[call_id] = OpenCall(outline.kind or known.kind, title or known.title)
    return calls.get(call_id) != known


def call_asked_about(record: Record, params: Json) -> OpenCall:
    """The open call that a permission request is about, unless it tells of another."""
    asked = tool_call_of(params)
    calls = record.run.process.open_calls if record.run.process else {}
    call, title = calls.get(str(asked.get("toolCallId"))), asked.get("title")
    if call is None or (title and one_line(str(title), TITLE_CHARACTERS) != call.title):
        return OpenCall()
    return call


def _track_recent_call(record: Record, outline: Outline, call_id: str, title: str | None) -> bool:
    if title is outline.kind is outline.status is None:
        return False
    recent, begins = record.recent_tool_calls, outline.session_update == "tool_call"
    for call in reversed(recent):
        if call.tool_call_id == call_id:
            index = recent.index(call)
            if begins and call.status in _ENDED:
                del recent[index]
                break
            kind, status = outline.kind or call.kind, outline.status or call.status
            recent[index] = RecentToolCall(call_id, title or call.title, kind, status)
            return recent[index] != call
    if begins:
        record.tool_calls += 1
        recent.append(RecentToolCall(call_id, title, outline.kind, outline.status))
        del recent[:-RECENT_TOOL_CALLS]
    return begins


def _track_setting(record: Record, line: bytes) -> None:
    match decode_entries([line]):
        case [CurrentModeUpdate(current_mode_id=mode)]:
            options.take_mode(record.run, mode)
        case [ConfigOptionUpdate(config_options=found)]:
            options.take_options(record.run, found)
        case [AvailableCommandsUpdate(available_commands=commands)]:
            record.run.available_commands = commands
