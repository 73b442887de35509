"""Keeping a session's record in step with its updates."""

import msgspec

from acphub.hub import options
from acphub.hub.output import Outline, Route, Updates
from acphub.protocol.messages import decode_entries
from acphub.protocol.rows import RecentToolCall
from acphub.protocol.text import one_line
from acphub.protocol.updates import AvailableCommandsUpdate, ConfigOptionUpdate, CurrentModeUpdate
from acphub.store.records import Record

RECENT_TOOL_CALLS = 5
TITLE_CHARACTERS = 200

_TOOL_KINDS = frozenset({"tool_call", "tool_call_update"})
_SETTING_KINDS = frozenset(
    {"current_mode_update", "config_option_update", "available_commands_update"}
)
_TRACKED_KINDS = _TOOL_KINDS | _SETTING_KINDS | {"session_info_update"}


def track(record: Record, updates: Updates, distinct: set[Route]) -> bool:
    """Apply what `updates` say about the session. Returns whether the record changed."""
    if _TRACKED_KINDS.isdisjoint([route.params.update.session_update for route in distinct]):
        return False
    changed = False
    for route, line in zip(updates.routes, updates.lines, strict=True):
        outline = route.params.update
        kind = outline.session_update
        if kind in _TOOL_KINDS:
            changed |= _track_tool(record, outline)
        elif kind in _SETTING_KINDS:
            _track_setting(record, line)
            changed = True
        elif kind == "session_info_update" and outline.title and not record.hosting.title_is_chosen:
            record.title = one_line(outline.title, TITLE_CHARACTERS)
            changed = True
    return changed


def _track_tool(record: Record, outline: Outline) -> bool:
    recent = record.recent_tool_calls
    if outline.title is outline.kind is outline.status is None or outline.tool_call_id is None:
        return False
    title = outline.title and one_line(outline.title, TITLE_CHARACTERS)
    for index, call in enumerate(recent):
        if call.tool_call_id == outline.tool_call_id:
            recent[index] = msgspec.structs.replace(
                call,
                title=title or call.title,
                kind=outline.kind or call.kind,
                status=outline.status or call.status,
            )
            return recent[index] != call
    if outline.session_update != "tool_call":
        return False
    record.tool_calls += 1
    recent.append(RecentToolCall(outline.tool_call_id, title, outline.kind, outline.status))
    del recent[:-RECENT_TOOL_CALLS]
    return True


def _track_setting(record: Record, line: bytes) -> None:
    match decode_entries([line]):
        case [CurrentModeUpdate(current_mode_id=mode)]:
            options.take_mode(record.hosting, mode)
        case [ConfigOptionUpdate(config_options=found)]:
            options.take_options(record.hosting, found)
        case [AvailableCommandsUpdate(available_commands=commands)]:
            record.hosting.available_commands = commands
