"""Turn N of a session is the Nth `turn_started` in its journal, also one that was imported."""

import asyncio
from collections.abc import AsyncIterator

from acphub.protocol.events import EVENT_PREFIX, TurnStarted
from acphub.protocol.messages import decode_entries
from acphub.store.journal import Journal
from acphub.workspace.checkpoints.series import Checkpoint


async def turns_started(journal: Journal, latest: Checkpoint | None) -> int:
    """How many there are. The session's latest checkpoint saves counting from the start."""
    position, count = (latest.position, latest.turn) if latest and latest.position else (0, 0)
    return count + sum([1 async for _ in _started(journal, position)])


async def turn_numbers(journal: Journal) -> dict[str, int]:
    """By the turns' ids."""
    turns = [turn async for turn in _started(journal, 0)]
    return {turn: number for number, turn in enumerate(turns, 1)}


async def _started(journal: Journal, position: int) -> AsyncIterator[str]:
    await journal.commit()
    while batch := journal.read(position):
        if not batch.plain and b"turn_started" in batch.data:
            events = [line for line in batch.lines() if line.startswith(EVENT_PREFIX)]
            for event in decode_entries(events):
                if isinstance(event, TurnStarted):
                    yield event.turn
        position = batch.end
        await asyncio.sleep(0)
