"""A conversation as Markdown. What people and agents wrote cannot break out of its own part."""

import re
from collections.abc import Iterable, Iterator

from markdown_it import MarkdownIt

from acphub.conversation import describe
from acphub.conversation.changes import file_changes
from acphub.conversation.items import (
    Ask,
    Message,
    Note,
    Plan,
    Subagent,
    Thought,
    ToolCall,
    TurnEnd,
)
from acphub.conversation.whole import Batches, Whole, whole_items
from acphub.protocol.rows import Row
from acphub.protocol.text import one_line, printable

_blocks = MarkdownIt("commonmark", {"html": False}).disable(["inline", "reference"])

_NEEDS_CARE = re.compile(r"<[A-Za-z/!?]|```|~~~")
# Escapes and code spans are consumed first, so that only a tag outside them is captured.
_TAG = re.compile(r"\\.|(?<!`)(`++)(?:[^`]++|(?!\1(?!`))`++)*+\1|`+|(<)(?=[A-Za-z/!?])", re.S)
_PUNCTUATION = re.compile(r"[\\`*_\[\]<>&~|#]")
_BACKTICKS = re.compile("````*")
# Long output is written in pieces, so that it is never copied whole.
_PIECE_CHARACTERS = 200_000


def render_markdown(
    row: Row, batches: Batches, subagents: Iterable[tuple[Row, Batches]] = ()
) -> Iterator[str]:
    """The document in pieces, in bounded memory."""
    yield from _session(row, batches, "# ")
    for subagent, entries in subagents:
        yield from _session(subagent, entries, "\n# Subagent: ")


def _session(row: Row, batches: Batches, heading: str) -> Iterator[str]:
    facts = {
        "Session": row.session_id,
        "Parent": row.parent,
        "Agent": row.agent,
        "Folder": row.cwd,
        "Started": row.created_at,
    }
    yield f"{heading}{_literal(row.title or row.name or row.session_id)}\n\n"
    yield "".join(f"- {name}: {_literal(value)}\n" for name, value in facts.items() if value)
    speaker = None
    for whole in whole_items(batches):
        item = whole.item
        if isinstance(item, ToolCall):
            pieces: Iterable[str] = _tool_call(item, whole)
        elif block := _block(whole):
            pieces = [f"\n{block}\n"]
        else:
            continue
        is_prompt = isinstance(item, Message) and item.role == "user"
        if speaker != (speaker := "User" if is_prompt else "Agent"):
            yield f"\n## {speaker}\n"
        yield from pieces


def _block(whole: Whole) -> str:
    match item := whole.item:
        case Message(not_run=True):
            return "*Not run:*\n\n" + _prose(_quoted(_text(whole)))
        case Message(role="user"):
            return _prose(_quoted(_text(whole)))
        case Message():
            return _prose(_text(whole))
        case Thought() if text := _text(whole):
            return _prose(_quoted(f"*Thinking*\n\n{text}"))
        case Plan(markdown=str(markdown)):
            return _prose(_quoted(printable(markdown)))
        case Plan():
            return "\n".join(
                f"- [{'x' if entry.status == 'completed' else ' '}] {_literal(entry.content)}"
                for entry in item.entries
            )
        case Ask():
            outcome = describe.ask_outcome(item) or "Not answered"
            return f"**{outcome}:** {_literal(describe.ask_title(item))}"
        case Subagent():
            return f"**Subagent** {_literal(item.session_id)}: {_literal(item.title or '')}"
        case Note():
            return f"*{_literal(item.text)}*" if item.text.strip() else ""
        case TurnEnd() if item.error or item.stop_reason not in (None, "end_turn"):
            return f"**Turn ended:** {_literal(describe.turn_outcome(item))}"
    return ""


def _tool_call(call: ToolCall, whole: Whole) -> Iterator[str]:
    command = describe.tool_command(call)
    facts = ["continued"] * whole.continued + [call.status] * (call.status != "completed")
    state = f" ({_literal(', '.join(facts))})" if facts else ""
    yield f"\n**Tool{state}:** {_literal(one_line(describe.tool_title(call), 200))}\n"
    if not whole.continued:
        has_diff = any(part.type == "diff" for part in call.content)
        if command:
            yield from _fenced(command, "sh")
        elif call.raw_input and not has_diff:
            is_text = isinstance(call.raw_input, str)
            yield from _fenced(call.raw_input if is_text else describe.pretty_json(call.raw_input))
    if call.subagent:
        yield f"\n**Subagent** {_literal(call.subagent)}\n"
    yield from _fenced(whole.text)
    for change in file_changes(call):
        yield from _fenced("\n".join([*change.patch_header(), *map(str, change.lines())]), "diff")
    for text in describe.tool_texts(call):
        yield from _fenced(describe.unfenced(text)[0])


def _text(whole: Whole) -> str:
    parts = (p if isinstance(p, str) else describe.block_text(p) for p in whole.content())
    return printable("\n\n".join(parts)).strip("\n")


def _quoted(text: str) -> str:
    return text and "> " + text.replace("\n", "\n> ")


def _literal(text: str) -> str:
    """One line that renders as it reads."""
    return _PUNCTUATION.sub(r"\\\g<0>", printable(" ".join(text.split())))


def _fenced(text: str, language: str = "") -> Iterator[str]:
    if not text or text.isspace():
        return
    fence = max(_BACKTICKS.findall(text), key=len, default="``") + "`"
    yield f"\n{fence}{language}\n"
    start = 0
    while start < len(text):
        end = text.find("\n", start + _PIECE_CHARACTERS) + 1 or len(text)
        yield printable(text[start:end])
        start = end
    yield f"{fence}\n" if text.endswith("\n") else f"\n{fence}\n"


def _prose(text: str) -> str:
    """Markdown with its HTML escaped, and its last code fence closed."""
    if not _NEEDS_CARE.search(text):
        return text
    lines = text.split("\n")
    # The parser takes a paragraph after the text into the fence, if one is still open.
    tokens = _blocks.parse(text + "\n\n.")
    for token in tokens:
        if token.type == "inline" and token.map and "<" in token.content:
            first, last = token.map
            escaped = _TAG.sub(lambda m: "\\<" if m[2] else m[0], "\n".join(lines[first:last]))
            lines[first:last] = escaped.split("\n")
    if tokens[-1].type == "fence":
        lines.append(tokens[-1].markup)
    return "\n".join(lines)
