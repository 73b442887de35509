"""What a permission request asks for, from the shapes in which agents send it."""

import shlex
from collections.abc import Iterator
from typing import NamedTuple

from acphub.protocol.jsonrpc import Json

_EDITING_KINDS = ("edit", "delete", "move")
_FOLDER_INPUTS = ("cwd", "workdir")
#: Any other input that is set asks for more: the network, the background, no sandbox.
_COMMAND_INPUTS = frozenset({"command", "description", "timeout", "timeout_ms", *_FOLDER_INPUTS})
_MAX_DEPTH = 3


class Run(NamedTuple):
    command: str
    #: Where it runs, and the files that the agent says it needs.
    places: list[str]
    #: The request is for the command and nothing more.
    is_bare: bool


class Edit(NamedTuple):
    paths: list[str]


def wanted_by(call: Json, kind: object) -> Run | Edit | None:
    """`call` is the request's `toolCall`. None for any other request, or one that does not say."""
    given = call.get("rawInput")
    given = given if isinstance(given, dict) else {}
    paths = [*_paths(call.get("locations")), *_paths(call.get("content"))]
    if kind in _EDITING_KINDS:
        paths += _paths(given)
        return Edit(paths) if paths else None
    remarks = _remarks(call)
    match given.get("command"), call.get("title"):
        case str(command), _:
            pass
        case list(words), _:
            command = shlex.join(map(str, words))
        case None, str(title) if kind == "execute":
            return Run(title, paths, not given and _is_geminis_command(call, remarks))
        case _:
            return None
    is_bare = (
        kind == "execute"
        and all(name in _COMMAND_INPUTS or not value for name, value in given.items())
        # Codex names a host that is not a web server in a remark only.
        and all(remark == given.get("description") for remark in remarks)
    )
    return Run(command, paths + [str(given[it]) for it in _FOLDER_INPUTS if given.get(it)], is_bare)


def _is_geminis_command(call: Json, remarks: list[str]) -> bool:
    """Gemini CLI sends no input. Its title is the command, and its remark has the rest."""
    return (
        str(call.get("toolCallId")).startswith("run_shell_command")
        and len(remarks) == 1
        and remarks[0].startswith("[current working directory ")
        and not remarks[0].endswith("[background]")
    )


def _remarks(call: Json) -> list[str]:
    content = call.get("content")
    remarks = []
    for part in content if isinstance(content, list) else []:
        match part:
            case {"content": {"text": str(text)}}:
                remarks.append(text)
    return remarks


def _paths(value: object, depth: int = _MAX_DEPTH) -> Iterator[str]:
    """The values of `path`, `file_path`, `movePath` and their like."""
    if isinstance(value, list) and depth:
        for each in value:
            yield from _paths(each, depth - 1)
    elif isinstance(value, dict) and depth:
        for name, each in value.items():
            if isinstance(each, str) and each and name.lower().endswith("path"):
                yield each
            else:
                yield from _paths(each, depth - 1)
