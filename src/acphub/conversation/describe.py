"""Items in plain words, shared by the terminal, the page, exports and search."""

import re
import shlex
from collections.abc import Iterator

import msgspec

from acphub.conversation.items import Ask, ToolCall, TurnEnd
from acphub.protocol.permissions import REQUEST_PERMISSION, options_of
from acphub.protocol.updates import ContentBlock

_STOP_REASONS = {
    "end_turn": "Done",
    "cancelled": "Cancelled",
    "max_tokens": "Stopped at the token limit",
    "max_turn_requests": "Stopped at the request limit",
    "refusal": "The agent refused",
}
_ACTIONS = {"accept": "Answered", "decline": "Declined"}
# Codex gives `cat` and `grep` the kinds of reading and searching.
_SHELL_KINDS = ("execute", "read", "search")
_OPENING_FENCE = re.compile(r"(`{3,})([^`\n]*)\n")


def block_text(block: ContentBlock) -> str:
    """The text in a block, or a short label such as `[image]`."""
    resource = block.resource or {}
    text = block.text if block.text is not None else resource.get("text")
    if isinstance(text, str):
        return text
    name = block.name or block.uri or resource.get("uri")
    return f"[{block.type}: {name}]" if name else f"[{block.type}]"


def unfenced(text: str) -> tuple[str, str | None]:
    """Text without the one code fence that Claude puts around a result, and its language."""
    opening = _OPENING_FENCE.match(text)
    if opening:
        closing = text.find("\n" + opening[1], opening.end() - 1)
        if closing >= 0 and not text[closing + 1 + len(opening[1]) :].strip():
            return text[opening.end() : closing], opening[2].strip()
    return text, None


def tool_title(call: ToolCall) -> str:
    return call.title or call.name or "Tool call"


def tool_command(call: ToolCall) -> str | None:
    """The shell command that a call runs. Renderers show it in place of the whole input."""
    match call.raw_input:
        case {"command": str(command), "args": list(words), **rest}:
            command = " ".join([command, *(shlex.quote(str(word)) for word in words)])
        case {"command": str(command), **rest} | {"cmd": str(command), **rest}:
            pass
        case {"command": list(words), **rest}:
            command = shlex.join(map(str, words))
        case _:
            return None
    # Other tools have a `command` too, such as `create`, which says little without the rest.
    return command if call.kind in _SHELL_KINDS or rest.keys() <= {"description"} else None


def tool_texts(call: ToolCall) -> Iterator[str]:
    """A call's results as text, apart from diffs and terminal output.

    `rawOutput` repeats the content where there is any, so it counts only where there is none.
    """
    for part in call.content:
        if part.content is not None:
            yield block_text(part.content)
    if not call.content and (text := raw_output_text(call)):
        yield text


def raw_output_text(call: ToolCall) -> str:
    match call.raw_output:
        case str(text) | {"output": str(text)} | {"formatted_output": str(text)}:
            return text
        case None:
            return ""
        case {"exit_code": _, **rest} if not rest:
            return ""
    return pretty_json(call.raw_output)


def pretty_json(value: object) -> str:
    return msgspec.json.format(msgspec.json.encode(value), indent=2).decode()


def ask_title(ask: Ask) -> str:
    if ask.tool is not None:
        return tool_title(ask.tool)
    return str(ask.params.get("message") or "The agent has a question")


def ask_outcome(ask: Ask) -> str | None:
    """`Allowed`, `Denied`, `Answered`, `Declined` or `Cancelled`; None while it is open."""
    if ask.by is None:
        return None
    match ask.result:
        case {"outcome": {"optionId": chosen}} if ask.method == REQUEST_PERMISSION:
            kinds = [
                option.get("kind")
                for option in options_of(ask.params)
                if option["optionId"] == chosen
            ]
            return "Allowed" if kinds and str(kinds[0]).startswith("allow") else "Denied"
        case {"action": str(action)} if action in _ACTIONS:
            return _ACTIONS[action]
    return "Cancelled"


def ask_verdict(ask: Ask) -> str:
    """For an answered question, such as `Denied by policy:night (git push)`."""
    return f"{ask_outcome(ask)} by {ask.by}" + (f" ({ask.rule})" if ask.rule else "")


def turn_outcome(end: TurnEnd) -> str:
    if end.error is not None:
        return end.error.message
    if end.at_denial:
        return "The agent stopped at a denial"
    reason = end.stop_reason or "end_turn"
    return _STOP_REASONS.get(reason, reason)
