"""A tool call as ACP describes one, from the tool's name and input."""

import os
import re
import shlex
from collections.abc import Iterator
from typing import Any

from acphub.conversation.patches import hunk_content, moved, whole_file
from acphub.protocol.jsonrpc import Json
from acphub.protocol.text import one_line
from acphub.protocol.updates import Location, PlanEntry, ToolCall, ToolContent

_TITLE_LENGTH = 200
_NAMES = {
    "execute": "bash shell exec execcommand shellcommand localshell writestdin runshellcommand"
    " commandexecution powershell runterminalcmd",
    "read": "read readfile readmanyfiles readmediafile viewimage notebookread view",
    "edit": "edit multiedit write writefile replace strreplacefile applypatch patch filechange"
    " notebookedit create strreplace strreplaceeditor searchreplace",
    "delete": "delete deletefile",
    "search": "grep glob find ls list listdirectory searchfilecontent grepsearch toolsearch rg"
    " semanticsearch",
    "fetch": "webfetch websearch googlewebsearch fetchurl searchweb",
    "think": "task agent subagent spawnagent invokeagent todowrite updateplan writetodos"
    " settodolist todolist think",
    "switch_mode": "enterplanmode exitplanmode",
}
_KINDS = {name: kind for kind, names in _NAMES.items() for name in names.split()}
_PATH = ("file_path", "filePath", "path", "absolute_path", "dir_path", "notebook_path")
_SUBJECT = ("pattern", "query", "url", *_PATH, "description", "task_name")
_OLD = ("old_string", "oldString", "oldText", "old_str", "old")
_NEW = ("new_string", "newString", "newText", "new_str", "new")
_PATCH_FILE = re.compile(r"^\*\*\* (Add|Update|Delete) File: (.+)\n", re.MULTILINE)
_MOVE = re.compile(r"\*\*\* Move to: (.+)\n")
_HUNK = re.compile(r"^@@.*\n", re.MULTILINE)


def describe_call(call_id: str, name: str, given: Any, cwd: str) -> ToolCall:
    kind = _KINDS.get(name.lower().replace("_", ""), "other")
    call = ToolCall(call_id, name or "Tool call", kind, "in_progress", raw_input=given, name=name)
    fields = given if isinstance(given, dict) else {"input": given}
    command = _command(fields) if kind == "execute" else None
    patch = command or (_first(fields, ("input", "patchText", "patch")) if kind == "edit" else "")
    if patch and (diffs := list(_patch_diffs(patch, cwd))):
        paths = list(dict.fromkeys(diff.path or "" for diff in diffs))
        call.kind, call.content, call.locations = "edit", diffs, list(map(Location, paths))
        call.title = one_line("Edit " + ", ".join(map(os.path.basename, paths)), _TITLE_LENGTH)
    elif command:
        call.title = one_line(command, _TITLE_LENGTH)
    elif subject := _first(fields, _SUBJECT):
        call.title = one_line(f"{name} {subject}", _TITLE_LENGTH)
        if path := _first(fields, _PATH):
            path = os.path.join(cwd, path)
            call.locations = [Location(path)]
            if kind == "edit":
                call.content = list(_edit_diffs(path, fields)) or None
            elif kind == "delete":
                call.content = [whole_file(path, "", None)]
    return call


def plan_entries(steps: list[Any]) -> list[PlanEntry]:
    """The items of any agent's to-do list."""
    return [
        PlanEntry(text, "medium", _step_status(step))
        for step in steps
        if isinstance(step, dict)
        and (text := _first(step, ("content", "step", "text", "title", "description")))
    ]


def _step_status(step: Json) -> str:
    status = step.get("status")
    if step.get("completed") or status in ("completed", "done", "Done", "cancelled"):
        return "completed"
    return "in_progress" if status in ("in_progress", "In Progress") else "pending"


def _first(fields: Json, names: tuple[str, ...]) -> str | None:
    for name in names:
        if isinstance(value := fields.get(name), str):
            return value
    return None


def _command(fields: Json) -> str | None:
    match fields.get("command"):
        case [_, "-lc" | "-c", str(script)] | ["apply_patch", str(script)]:
            return script
        case list(words):
            return shlex.join(map(str, words))
    return _first(fields, ("command", "cmd", "input"))


def _edit_diffs(path: str, fields: Json) -> Iterator[ToolContent]:
    if (content := _first(fields, ("content", "contents", "file_text"))) is not None:
        yield ToolContent("diff", path=path, new_text=content)
    edits = fields.get("edits") or fields.get("edit") or fields
    for edit in edits if isinstance(edits, list) else [edits]:
        if isinstance(edit, dict) and (new := _first(edit, _NEW)) is not None:
            yield ToolContent("diff", path=path, old_text=_first(edit, _OLD) or "", new_text=new)


def _patch_diffs(patch: str, cwd: str) -> Iterator[ToolContent]:
    """A diff for each hunk of a patch in Codex's `apply_patch` language."""
    start = patch.find("*** Begin Patch\n")
    if start < 0:
        return
    parts = _PATCH_FILE.split(patch[start:].partition("\n*** End Patch")[0] + "\n")
    for action, name, body in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
        path = os.path.join(cwd, name.strip())
        if action == "Delete":
            yield whole_file(path, "", None)
        elif action == "Add":
            yield whole_file(
                path, None, hunk_content(path, body.split("\n")[:-1], None).new_text or ""
            )
        else:
            hunks = (hunk_content(path, each.split("\n")[:-1], None) for each in _HUNK.split(body))
            diffs = [diff for diff in hunks if diff.old_text or diff.new_text]
            move = _MOVE.match(body)
            yield from moved(diffs, path, os.path.join(cwd, move[1].strip())) if move else diffs
