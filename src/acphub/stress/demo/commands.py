"""The demo agent's slash commands: their table, their syntax and their help."""

import msgspec

from acphub.protocol.jsonrpc import Code, Json, RpcError
from acphub.stress import workloads
from acphub.stress.workloads import Command, Count, Seconds, Size


class Help(Command, frozen=True):
    """List these commands."""

    name = "help"


class Permission(Command, frozen=True):
    """The usual turn, but ask before the edit."""

    name = "permission"


class Question(Command, frozen=True):
    """Ask for a form to be filled in."""

    name = "question"


class Empty(Command, frozen=True):
    """End the turn at once, with no update."""

    name = "empty"


class Sleep(Command, frozen=True):
    """Say one line, then stay silent for a while."""

    name = "sleep"
    seconds: Seconds = 60


class Fail(Command, frozen=True):
    """End the turn with an error."""

    name = "fail"


class Crash(Command, frozen=True):
    """Exit with code 1 in the middle of the turn."""

    name = "crash"


class BigList(Command, frozen=True):
    """Add `count` rows of `size` bytes to this agent's session/list."""

    name = "big-list"
    count: Count = 5_250
    size: Size = 3_900


class Echo(Command, frozen=True):
    """Answer with the rest of the prompt."""

    name = "echo"


class Prepare(Command, frozen=True):
    """Make the payload of the command that follows, so that it later costs only its writes."""

    name = "prepare"


_TAKE_TEXT = {Echo: "TEXT", Prepare: "COMMAND"}

COMMANDS: dict[str, type[Command]] = {
    command.name: command
    for command in (
        *(Help, Permission, Question, Echo, Empty, Sleep, Fail, Crash),
        *(workloads.Chunks, workloads.Burst, workloads.BigLine, workloads.Repeat),
        *(workloads.Stream, workloads.Reasoning, workloads.Fence),
        *(workloads.OddText, workloads.Noisy, BigList, Prepare),
    )
}


def parse(prompt: str) -> tuple[Command | None, str]:
    """The prompt's command, if it has one, and the text after it. Raises `RpcError`.

    Arguments go by position or as `name=value`.
    """
    first, rest, *_ = *prompt.split(maxsplit=1), "", ""
    kind = COMMANDS.get(first[1:]) if first.startswith("/") else None
    if kind is None:
        return None, prompt
    if kind in _TAKE_TEXT or not kind.__struct_fields__:
        return kind(), rest
    arguments = {}
    unnamed = iter(kind.__struct_fields__)
    for word in rest.split():
        name, _, value = word.rpartition("=")
        arguments[name or next(unnamed, value)] = value
    try:
        return msgspec.convert(arguments, kind, strict=False), ""
    except msgspec.ValidationError as error:
        message = f"{error}. Usage: /{kind.name} {_hint(kind)}"
        raise RpcError(Code.INVALID_PARAMS, message) from None


def available() -> list[Json]:
    """The commands, as `available_commands_update` lists them."""
    return [
        {"name": name, "description": kind.__doc__}
        | ({"input": {"hint": _hint(kind)}} if _hint(kind) else {})
        for name, kind in COMMANDS.items()
    ]


def help_table() -> str:
    rows = (
        f"| `{f'/{name} {_hint(kind)}'.strip()}` | {kind.__doc__} |\n"
        for name, kind in COMMANDS.items()
    )
    return "| Command | Does |\n| --- | --- |\n" + "".join(rows)


def _hint(kind: type[Command]) -> str:
    return _TAKE_TEXT.get(kind) or kind().prompt.partition(" ")[2]
