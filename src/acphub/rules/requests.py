"""What a permission request asks for, from the shapes in which agents send it."""

import shlex
from collections.abc import Iterator
from typing import NamedTuple

from acphub.protocol.jsonrpc import Json
from acphub.protocol.permissions import tool_call_of
from acphub.protocol.shapes import member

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


class Use(NamedTuple):
    """A tool of an MCP server."""

    server: str
    tool: str


class Question(NamedTuple):
    method: str
    params: Json
    #: From the tool call's earlier updates, for a request that leaves them out.
    known_kind: str | None = None
    known_title: str | None = None

    @property
    def kind(self) -> object:
        return tool_call_of(self.params).get("kind") or self.known_kind


def wanted_by(question: Question) -> Run | Edit | Use | None:
    """None for any other request, and for one that does not say all that it is for."""
    if "omitted" in member(question.params, "_meta", "acphub"):
        return None
    if use := _use(question):
        return use
    call, kind = tool_call_of(question.params), question.kind
    given = member(call, "rawInput")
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


def _use(question: Question) -> Use | None:
    """ACP has no field for this, so each agent has its own."""
    match member(tool_call_of(question.params), "_meta"):
        case {"claudeCode": {"mcpServer": {"name": str(server)}, "toolName": str(name)}}:
            return Use(server, name.removeprefix(f"mcp__{server}__"))
        case {"gemini-cli": {"mcp": {"server_name": str(server), "tool_name": str(tool)}}}:
            return Use(server, tool)
    is_codexs = member(question.params, "_meta").get("is_mcp_tool_approval")
    server, _, tool = (question.known_title or "").partition(": ")
    return Use(server, tool) if is_codexs and tool else None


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
