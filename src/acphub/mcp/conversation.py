"""A session's conversation as pages of plain text, for a model to read."""

from collections import deque
from collections.abc import AsyncIterator

from acphub.client.client import Client
from acphub.client.info import Info
from acphub.client.streams import Replay
from acphub.conversation import describe, items
from acphub.conversation.diff import diff_lines
from acphub.conversation.fold import Fold
from acphub.conversation.whole import Collector, Whole
from acphub.mcp.tools import PAGE_CHARACTERS, Read

_TOOL_CHARACTERS = 800


async def read_page(client: Client, call: Read) -> str:
    info = await client.info(call.session)
    start = await _start_of_last_page(client, info) if call.end else call.position
    replay = await client.history(info.row.session_id, position=start, events=True)
    page = ""
    async for whole in _wholes(replay, Fold(start)):
        # An update of a call that an earlier page has shown.
        is_shown = isinstance(whole.item, items.ToolCall) and whole.item.partial
        if (is_shown and whole.position > start) or not (text := _text(whole, call.whole)):
            continue
        # A long item gets a page to itself, so that each of its pages counts from the same start.
        if page and len(page) + len(text) > PAGE_CHARACTERS:
            return f"{page}[More: read with position={whole.position}]"
        skipped = 0 if page else call.offset
        page += text[skipped : skipped + PAGE_CHARACTERS]
        if len(text) > (offset := skipped + PAGE_CHARACTERS):
            rest = f"position={start}, offset={offset}" + ", whole=true" * call.whole
            return f"{page}\n[More: read with {rest}]"
        if call.whole:
            return page
    return f"{page}[The end. The session is {info.row.status}.]"


async def _start_of_last_page(client: Client, info: Info) -> int:
    async for replay in client.tails(info):
        fold, total, is_full = Fold(), 0, False
        kept: deque[tuple[int, int]] = deque()
        async for whole in _wholes(replay, fold):
            # With room for the digits of the true position.
            if size := len(text := _text(whole, False)) + 12 * bool(text):
                kept.append((whole.position, size))
                total += size
            while total > PAGE_CHARACTERS and len(kept) > 1:
                total, is_full = total - kept.popleft()[1], True
        if is_full:
            break
    return replay.end - fold.position + (kept[0][0] if kept else 0)


async def _wholes(replay: Replay, fold: Fold) -> AsyncIterator[Whole]:
    collector = Collector()
    async for entries in replay.entries():
        for whole in collector.feed(fold.feed(entries)):
            yield whole
    for whole in collector.feed(fold.finish()):
        yield whole


def _text(whole: Whole, is_uncut: bool) -> str:
    said = "\n".join(
        part if isinstance(part, str) else describe.block_text(part) for part in whole.content()
    )
    match item := whole.item:
        case items.Message():
            label, body = str(item.role), said
        case items.Thought() if is_uncut:
            label, body = "thought", said
        case items.ToolCall():
            label = "tool" if item.status == "completed" else f"tool ({item.status})"
            body = _tool_text(item, said, is_uncut)
        case items.Plan():
            steps = (f"[{entry.status}] {entry.content}" for entry in item.entries)
            label, body = "plan", item.markdown or "\n".join(steps)
        case items.Ask() if describe.ask_outcome(item) != "Allowed":
            verdict = describe.ask_verdict(item) if item.by else "Waits for a person"
            label, body = "question", f"{verdict}: {describe.ask_title(item)}"
        case items.Subagent():
            label, body = "subagent", f"session {item.session_id}: {item.title or ''}"
        case items.Note():
            label, body = "note", item.text
        case items.TurnEnd():
            label, body = "turn ended", describe.turn_outcome(item)
        case _:
            return ""
    # Indented, so that no text can pass for the start of an item.
    body = body.strip().replace("\n", "\n  ")
    return body and f"#{whole.position} {label}: {body}\n"


def _tool_text(call: items.ToolCall, output: str, is_uncut: bool) -> str:
    parts = [describe.tool_command(call) or describe.tool_title(call)]
    for part in call.content:
        if part.type == "diff":
            parts.append(f"changed {part.path}")
            if is_uncut:
                parts += map(str, diff_lines(part.old_text, part.new_text or ""))
    parts += [output] if output else describe.tool_texts(call)
    text = "\n".join(parts)
    if is_uncut or len(text) <= _TOOL_CHARACTERS:
        return text
    half = _TOOL_CHARACTERS // 2
    return f"{text[:half]}\n[{len(text) - 2 * half:,} characters cut]\n{text[-half:]}"
