"""Tool calls in version 2: their fields, their diffs and their terminals."""

import base64
from collections.abc import Iterator

import msgspec

from acphub.conversation.changes import FileChange, file_changes
from acphub.conversation.items import ToolCall
from acphub.dialects.base import text_content
from acphub.protocol.jsonrpc import Json
from acphub.protocol.limits import KIB, MIB
from acphub.protocol.shapes import member, objects
from acphub.protocol.updates import Location, ToolContent

_TERMINAL_KEYS = ("terminal_info", "terminal_output", "terminal_output_delta", "terminal_exit")
# Comparing holds the event loop. Past this, the client learns only which files changed.
_MAX_COMPARED_CHARACTERS = 512 * KIB
# In base64, more would not fit in one message.
_MAX_OUTPUT_BYTES = 8 * MIB


def tool_call(update: Json) -> Json:
    """A version 1 call or update. There a null means "unchanged", and here "clear"."""
    fields = {key: value for key, value in update.items() if value is not None}
    if "_meta" in fields:
        meta = member(fields.pop("_meta"))
        if kept := {k: v for k, v in meta.items() if v is not None and k not in _TERMINAL_KEYS}:
            fields["_meta"] = kept
    parts = objects(fields.get("content"))
    if diffs := [part for part in parts if part.get("type") == "diff"]:
        others = [part for part in parts if part.get("type") != "diff"]
        fields["content"] = others + [it for each in _changes(fields, diffs) for it in _diff(each)]
    return fields


def terminal_updates(update: Json) -> Iterator[Json]:
    """What Claude, Codex and pi say of a command in `_meta`, as updates of their own."""
    meta = member(update, "_meta")
    if name := (info := member(meta, "terminal_info")).get("terminal_id"):
        command = member(update, "rawInput").get("command") or update.get("title")
        facts = {"command": command, "cwd": info.get("cwd")}
        yield {"sessionUpdate": "terminal_update", "terminalId": name, "output": {"data": ""}} | {
            key: value for key, value in facts.items() if isinstance(value, str)
        }
    output = member(meta, "terminal_output") or member(meta, "terminal_output_delta")
    if (name := output.get("terminal_id")) and isinstance(text := output.get("data"), str):
        if len(data := text.encode()) > _MAX_OUTPUT_BYTES:
            cut = len(data) - _MAX_OUTPUT_BYTES
            data = f"[acphub left out {cut:,} bytes]\n".encode() + data[cut:]
        encoded = base64.b64encode(data).decode()
        yield {"sessionUpdate": "terminal_output_chunk", "terminalId": name, "data": encoded}
    if name := (ending := member(meta, "terminal_exit")).get("terminal_id"):
        status = {"exitCode": ending.get("exit_code"), "signal": ending.get("signal")}
        yield {"sessionUpdate": "terminal_update", "terminalId": name, "exitStatus": status}


def _changes(fields: Json, diffs: list[Json]) -> list[FileChange]:
    try:
        call = ToolCall(
            tool_call_id="",
            content=msgspec.convert(diffs, list[ToolContent]),
            locations=msgspec.convert(fields.get("locations", []), list[Location]),
            raw_input=fields.get("rawInput"),
        )
    except msgspec.ValidationError:
        return []
    return file_changes(call)


def _diff(change: FileChange) -> Iterator[Json]:
    """A patch needs line numbers. A change without them is shown as text."""
    is_new = all(not hunk.old and hunk.start == (1, 1) for hunk in change.hunks)
    operation = "delete" if change.is_deleted else "add" if is_new else "modify"
    described = {"operation": operation, "path": change.path}
    if change.old_path:
        described |= {"operation": "move", "oldPath": change.old_path}
    diff: Json = {"type": "diff", "changes": [described]}
    size = sum(len(hunk.old) + len(hunk.new) for hunk in change.hunks)
    lines = list(map(str, change.lines())) if size <= _MAX_COMPARED_CHARACTERS else []
    if lines and all(hunk.start for hunk in change.hunks):
        text = "\n".join([*_git_header(change, described["operation"]), *lines, ""])
        yield diff | {"patch": {"format": "git_patch", "text": text}}
        return
    yield diff
    if lines:
        # Each line starts with its mark, and only a fence as long as this one could close it.
        fence = "`" * max(3, *(line.count("`") + 1 for line in lines))
        yield text_content("\n".join([f"{fence}diff", *lines, fence]))


def _git_header(change: FileChange, operation: str) -> list[str]:
    old, new = _quoted(change.old_path or change.path), _quoted(change.path)
    remarks = {
        "add": ["new file mode 100644"],
        "delete": ["deleted file mode 100644"],
        "move": [f"rename from {old}", f"rename to {new}"],
    }
    return [
        f"diff --git {old} {new}",
        *remarks.get(operation, []),
        f"--- {'/dev/null' if operation == 'add' else old}",
        f"+++ {'/dev/null' if operation == 'delete' else new}",
    ]


def _quoted(path: str) -> str:
    """As git writes a path that holds a quote, a backslash or a control character."""
    escapes = {code: f"\\{code:03o}" for code in (*range(32), ord('"'), ord("\\"))}
    escaped = path.translate(escapes)
    return path if escaped == path else f'"{escaped}"'
