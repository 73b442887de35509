"""Looking back through a journal: for a brief, for the end of a turn, for an agent's cursors.

Each goes through batches by a search for bytes, and lets the hub work between two of them.
"""

import asyncio
import re
from collections import deque
from collections.abc import AsyncIterator, Callable

import msgspec

from acphub.conversation.brief import Brief
from acphub.conversation.fold import Fold
from acphub.conversation.items import Message
from acphub.conversation.whole import Collector, Whole
from acphub.hub import errors
from acphub.protocol.events import EVENT_PREFIX
from acphub.protocol.jsonrpc import Json
from acphub.protocol.limits import MIB
from acphub.protocol.messages import decode_entries
from acphub.protocol.prompts import is_command
from acphub.protocol.shapes import member
from acphub.store.batches import Batch
from acphub.store.journal import Journal

# How much of the end a brief reads whole.
_READ_BYTES = 8 * MIB
# Quotes inside a string are escaped, so no text can pass for one of these.
_TURN_STARTED = b'"turn_started"'
_SKIMMED = (_TURN_STARTED, b'"user_message_chunk"', b'"plan"', b'"plan_update"', b'"diff"')
_CONTENT = re.compile(rb'"(?:agent_message_chunk|agent_thought_chunk|tool_call)"')


def as_preface(brief: str) -> str:
    """The closing tag tells the reader of the agent's transcript that nobody typed this."""
    return f"<earlier-conversation>\n{brief}\n</earlier-conversation>"


async def brief_of(journal: Journal, end: int) -> str:
    brief, early = Brief(), _Reading()
    latest: deque[Batch] = deque()
    size = 0
    async for batch in _batches(journal, 0, end):
        latest.append(batch)
        size += len(batch.data)
        for event in _events(batch, b'"files_changed"'):
            brief.add_files(f"{event['root']}/{path}" for path in event.get("paths", ()))
        while size - len(latest[0].data) > _READ_BYTES:
            size -= len((passed := latest.popleft()).data)
            wanted = [mark for mark in _SKIMMED if mark in passed.data]
            lines = passed.lines() if wanted else []
            early.feed([line for line in lines if any(m in line for m in wanted)], brief.skim)
    early.finish(brief.skim)
    late = _Reading()
    while latest:
        late.feed(latest.popleft().lines(), brief.read)
        await asyncio.sleep(0)
    late.finish(brief.read)
    return brief.text


async def has_context(journal: Journal) -> bool:
    """A model has seen the session. An agent answers some prompts by itself, such as `/status`."""
    record = journal.record
    if not record.run.prompted or record.tokens or record.tool_calls:
        return record.run.prompted
    reading, wholes = _Reading(), list[Whole]()
    async for batch in _batches(journal, 0, journal.end):
        reading.feed(batch.lines(), wholes.append)
        if any(map(_is_for_model, wholes)):
            return True
        wholes.clear()
    reading.finish(wholes.append)
    return any(map(_is_for_model, wholes))


async def end_of_turn(journal: Journal, number: int) -> int:
    """The position where the turn after the `number`th starts, or else the journal's end."""
    end, count = journal.end, 0
    async for batch in _batches(journal, 0, end):
        for position, line in _having(batch, _TURN_STARTED):
            count += line.startswith(EVENT_PREFIX)
            if count > number:
                return position
    if count < number:
        raise errors.invalid(f"There is no turn {number}: the session has {count}.")
    return end


async def cursor_at(journal: Journal, position: int) -> str | None:
    """The agent's own name for the place in its context that matches this one in the journal."""
    cursor = None
    async for batch in _batches(journal, 0, journal.end):
        has_cursors = b'"cursor_update"' in batch.data
        if not has_cursors and batch.end <= position:
            cursor = None if cursor and _CONTENT.search(batch.data) else cursor
            continue
        for at, line in enumerate(batch.lines(), batch.position):
            if _CONTENT.search(line) or (at > position and _TURN_STARTED in line):
                if at >= position:
                    return cursor
                cursor = None
            elif member(update := _cursor_update(line), "capabilities").get("fork") is not None:
                cursor = str(update.get("cursorId"))
    return cursor


async def place_of_cursor(journal: Journal, cursor: str) -> int:
    """The end of the history that a fork at this cursor has."""
    turn_start, has_content = 0, False
    async for batch in _batches(journal, 0, journal.end):
        for at, line in enumerate(batch.lines(), batch.position):
            if line.startswith(EVENT_PREFIX) and _TURN_STARTED in line:
                turn_start, has_content = at, False
            elif _cursor_update(line).get("cursorId") == cursor:
                return at + 1 if has_content else turn_start
            else:
                has_content = has_content or bool(_CONTENT.search(line))
    raise errors.invalid(f"The session has no cursor {errors.quoted(cursor)}.")


class _Reading:
    def __init__(self) -> None:
        self._fold, self._collector = Fold(), Collector()

    def feed(self, lines: list[bytes], take: Callable[[Whole], object]) -> None:
        for whole in self._collector.feed(self._fold.feed(decode_entries(lines))):
            take(whole)

    def finish(self, take: Callable[[Whole], object]) -> None:
        for whole in self._collector.feed(self._fold.finish()):
            take(whole)


async def _batches(journal: Journal, position: int, end: int) -> AsyncIterator[Batch]:
    await journal.flush()
    while position < end and (batch := journal.read(position)):
        yield batch.between(position, end)
        position = batch.end
        await asyncio.sleep(0)


def _having(batch: Batch, mark: bytes) -> list[tuple[int, bytes]]:
    lines = batch.lines() if mark in batch.data else []
    return [(at, line) for at, line in enumerate(lines, batch.position) if mark in line]


def _events(batch: Batch, mark: bytes) -> list[Json]:
    lines = [line for _, line in _having(batch, mark) if line.startswith(EVENT_PREFIX)]
    events = (member(msgspec.json.decode(line), "params", "event") for line in lines)
    return [event for event in events if msgspec.json.encode(event.get("type")) == mark]


def _cursor_update(line: bytes) -> Json:
    update = member(msgspec.json.decode(line), "params", "update") if b"cursorId" in line else {}
    return update if update.get("sessionUpdate") == "cursor_update" else {}


def _is_for_model(whole: Whole) -> bool:
    item = whole.item
    is_prompt = isinstance(item, Message) and item.role == "user" and not item.not_run
    return is_prompt and not is_command(whole.text)
