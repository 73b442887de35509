"""A summary of a journal, for an agent that has lost its own context."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator

from acphub.conversation.describe import tool_title
from acphub.conversation.fold import Fold
from acphub.conversation.items import Message, ToolCall
from acphub.conversation.whole import Collector, Whole
from acphub.protocol.limits import MIB
from acphub.protocol.messages import decode_entries
from acphub.protocol.prompts import is_command
from acphub.protocol.text import one_line
from acphub.store.journal import Journal

_READ_BYTES = 16 * MIB
_MESSAGE_CHARACTERS = 4_000
_SUMMARY_CHARACTERS = 40_000

_PREFACE = (
    "This conversation began in an earlier session whose context is lost. Below are its first "
    "request and its latest part, with long messages shortened and tool output left out. Check "
    "the files before you rely on it. The user's new message follows."
)


async def summarize(journal: Journal) -> str:
    start = journal.position_of_last(_READ_BYTES)
    first = await anext(_paragraphs(journal, 0), "")
    latest: deque[str] = deque()
    size = 0
    is_whole = start == 0
    async for paragraph in _paragraphs(journal, start):
        latest.append(paragraph)
        size += len(paragraph)
        while size > _SUMMARY_CHARACTERS:
            size -= len(latest.popleft())
            is_whole = False
    body = "\n\n".join([*([] if is_whole else [first, "[…]"]), *latest])
    return f"{_PREFACE}\n\n<earlier-conversation>\n{body}\n</earlier-conversation>"


async def has_only_commands(journal: Journal) -> bool:
    """The agent answered every prompt by itself, as for `/status`, so no model has a context."""
    if journal.record.tokens or journal.record.tool_calls:
        return False
    async for whole in _items(journal, 0):
        item = whole.item
        is_prompt = isinstance(item, Message) and item.role == "user" and not item.not_run
        if is_prompt and not is_command(whole.text):
            return False
    return True


async def _paragraphs(journal: Journal, position: int) -> AsyncIterator[str]:
    async for whole in _items(journal, position):
        if paragraph := _paragraph(whole):
            yield paragraph


async def _items(journal: Journal, position: int) -> AsyncIterator[Whole]:
    fold, collector = Fold(position), Collector()
    while True:
        batch = journal.read(position)
        changes = fold.feed(decode_entries(batch.lines())) if batch else fold.finish()
        for whole in collector.feed(changes):
            yield whole
        if batch is None:
            return
        position = batch.end
        await asyncio.sleep(0)


def _paragraph(whole: Whole) -> str | None:
    item = whole.item
    if isinstance(item, ToolCall) and not whole.continued:
        return f"Tool call ({item.status}): {one_line(tool_title(item), 200)}"
    if not isinstance(item, Message) or item.not_run or not (text := whole.text.strip()):
        return None
    if len(text) > _MESSAGE_CHARACTERS:
        half = _MESSAGE_CHARACTERS // 2
        text = f"{text[:half]} […] {text[-half:]}"
    return f"{'User' if item.role == 'user' else 'You'}: {text}"
