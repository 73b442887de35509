"""Getting a person's answer to an agent's question."""

import math
import os
import termios
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeAlias

import click

from acphub.client.asks import Ask, Elicitation, PermissionRequest, approval, denial
from acphub.client.links.descriptor import Descriptor
from acphub.client.racing import first_of
from acphub.protocol import permissions
from acphub.protocol.jsonrpc import Json
from acphub.protocol.text import one_line, printable

if TYPE_CHECKING:
    from acphub.client.client import Client

#: Shows a label and returns the line typed. Raises `EOFError` if there will be none.
ReadLine: TypeAlias = Callable[[str], Awaitable[str]]

_KEYS = {"allow_once": "y", "allow_always": "a", "reject_once": "n"}
_YES = ("y", "yes", "true", "on")
_NO = ("n", "no", "false", "off")


async def settle(client: "Client", ask: Ask, read_line: ReadLine) -> str | None:
    """Put the question to the person until they, or anyone else, has answered it.

    If they typed a reason to deny it, that is returned, and the caller has to send it.
    """
    said = await first_of(client.settled(ask), _answer(ask, read_line, client.is_hub))
    if isinstance(said, dict):
        await client.answer(ask, said)
    return said if isinstance(said, str) else None


async def confirm(question: str, read_line: ReadLine) -> bool:
    while (said := (await read_line(f"{question} [y/n] ")).strip().lower()) not in _YES + _NO:
        pass
    return said in _YES


async def _answer(ask: Ask, read_line: ReadLine, takes_reason: bool) -> Json | str:
    if isinstance(ask, PermissionRequest):
        return await _choose(ask, read_line, takes_reason)
    if not await confirm("  Done there?" if ask.url else "  Answer it?", read_line):
        return denial(ask)
    if ask.url:
        return approval(ask)
    content: Json = {}
    for name, field in fields_of(ask).items():
        complaint = ""
        while True:
            said = (await read_line(complaint + _label(name, field))).strip()
            try:
                content |= filled(ask, name, said)
                break
            except ValueError as error:
                complaint = printable(f"  {error}\n")
    return approval(ask, content=content)


async def _choose(ask: PermissionRequest, read_line: ReadLine, takes_reason: bool) -> Json | str:
    keys: dict[str, str] = {}
    menu = ""
    for number, option in enumerate(ask.options, 1):
        key = _KEYS.get(option.kind)
        key = key if key and key not in keys else str(number)
        keys[key] = option.option_id
        ends = permissions.ends_turn(ask.params, permissions.selected(option.option_id))
        name = printable(one_line(option.name, 200)) + " (ends its turn)" * ends
        menu += f"  {click.style(key, bold=True)}  {name}\n"
    if not keys:
        return denial(ask)
    numbers = {str(number): option for number, option in enumerate(keys.values(), 1)}
    words = {word: keys[word[0]] for word in ("yes", "always", "no") if word[0] in keys}
    label = f"{menu}  Choose [{'/'.join(keys)}]{', or type why not:' * takes_reason} "
    while True:
        said = (await read_line(label)).strip()
        if (chosen := (numbers | words | keys).get(said.lower())) is not None:
            return permissions.selected(chosen)
        # A slip of a finger is no reason, nor is a yes that is not on offer or a chat's command.
        is_reason = len(said) > 3 and said.lower() != "always" and not said.startswith("/")
        if takes_reason and is_reason:
            return said


def fields_of(ask: Elicitation) -> dict[str, Json]:
    return (ask.requested_schema or {}).get("properties") or {}


def choices_of(field: Json) -> dict[str, str]:
    """The label of each value that a form's field may have. Empty if any will do."""
    item = field.get("items") or field
    titled = item.get("oneOf") or item.get("anyOf") or []
    plain = {value: value for value in item.get("enum") or []}
    return plain | {it["const"]: it.get("title") or it["const"] for it in titled}


def _label(name: str, field: Json) -> str:
    lines = [f"  {field['description']}"] if field.get("description") else []
    lines += [f"  {number}  {it}" for number, it in enumerate(choices_of(field).values(), 1)]
    hint = {"boolean": " (y/n)", "array": " (with commas)"}.get(field.get("type", ""), "")
    usual = field.get("default")
    usual = "ny"[usual] if isinstance(usual, bool) else usual
    default = "" if usual is None else f" [{usual}]"
    return printable("\n".join([*lines, f"  {field.get('title') or name}{hint}{default}: "]))


def filled(ask: Elicitation, name: str, text: str) -> Json:
    """The form's content for one field, from what a person wrote. Raises `ValueError`."""
    fields = fields_of(ask)
    if name not in fields:
        raise ValueError(f"The form has no field {name!r}. It has: {', '.join(fields)}.")
    field = fields[name]
    if text:
        return {name: _value(name, field, text)}
    if field.get("default") is not None:
        return {name: field["default"]}
    if name in ((ask.requested_schema or {}).get("required") or []):
        raise ValueError(f"{name} needs a value.")
    return {}


def _value(name: str, field: Json, text: str) -> object:
    match field.get("type"):
        case "array":
            return [_chosen(name, field, part.strip()) for part in text.split(",")]
        case "boolean":
            if text.lower() not in _YES + _NO:
                raise ValueError(f"{name} must be yes or no.")
            return text.lower() in _YES
        case "integer" | "number":
            return _number(name, field, text)
    return _chosen(name, field, text)


def _number(name: str, field: Json, text: str) -> float:
    is_whole = field["type"] == "integer"
    try:
        number = int(text) if is_whole else float(text)
    except ValueError:
        number = math.inf
    if not abs(number) < math.inf:
        raise ValueError(f"{name} must be a {'whole ' * is_whole}number.")
    if field.get("minimum") is not None and number < field["minimum"]:
        raise ValueError(f"{name} must be at least {field['minimum']}.")
    if field.get("maximum") is not None and number > field["maximum"]:
        raise ValueError(f"{name} must be at most {field['maximum']}.")
    return number


def _chosen(name: str, field: Json, text: str) -> str:
    choices = choices_of(field)
    if not choices or text in choices:
        return text
    for number, (value, label) in enumerate(choices.items(), 1):
        if text.lower() in (str(number), label.lower()):
            return value
    raise ValueError(f"{name} must be one of: {', '.join(choices)}.")


def has_terminal() -> bool:
    """Whether a person can be asked. Stdin may be a pipe that held the prompt."""
    try:
        # After `su`, the terminal may still be another user's.
        return os.tcgetpgrp(2) == os.getpgrp() and os.access(os.ttyname(2), os.R_OK)
    except OSError:
        return os.isatty(0) and os.isatty(2)


async def read_terminal(label: str) -> str:
    """A `ReadLine` on the terminal that stderr is."""
    # Opened anew, so that making it non-blocking leaves stdout as it is.
    terminal = os.open(os.ttyname(2), os.O_RDONLY | os.O_NOCTTY)
    line = b""
    try:
        termios.tcflush(terminal, termios.TCIFLUSH)  # What was typed earlier is no answer.
        click.echo(label, nl=False, err=True)
        line = await Descriptor(terminal).read()
    finally:
        os.close(terminal)
        if not line.endswith(b"\n"):
            click.echo(err=True)
    if not line:
        raise EOFError
    return line.decode(errors="replace")
