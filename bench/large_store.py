"""A store as a year of heavy use leaves it: many small sessions, and gigabytes in all."""

from itertools import islice
from pathlib import Path

import msgspec

from acphub.protocol import events
from acphub.protocol.prompts import prompt_lines
from acphub.protocol.rows import RecentToolCall, Tokens
from acphub.store.batches import Packed, batches_of
from acphub.store.records import Record
from acphub.store.store import open_store
from acphub.stress.text import Passages, lines
from acphub.stress.workloads import chunk, tool_call, tool_output, wrapping

SESSIONS = 100_000
#: In the prompt of each thousandth session.
RARE_WORD = "quokka"

_CALLS = 4
_OUTPUT_BYTES = 7_000
_YEAR_MILLISECONDS = 365 * 86_400_000
_AGENTS = ("claude", "codex", "gemini")
_TOKENS = Tokens(1_200, 30_000, 900, 700)


async def fill(path: Path) -> int:
    """Returns the bytes of all journals, before compression."""
    passages, prose, total = Passages(), lines(), 0
    start = events.now() - _YEAR_MILLISECONDS
    async with open_store(path) as store:
        for number in range(SESSIONS):
            at = start + _YEAR_MILLISECONDS * number // SESSIONS
            prompt = "".join(islice(prose, 3)) + (RARE_WORD if number % 1000 == 0 else "")
            record = Record(
                id=f"{number * 2_654_435_761 % 2**32:08x}-0000-4000-8000-{number:012}",
                cwd=f"/srv/project-{number % 200}",
                agent=_AGENTS[number % len(_AGENTS)],
                title=" ".join(prompt.split())[:60],
                created_at=at,
                updated_at=at,
                tool_calls=_CALLS,
                recent_tool_calls=[RecentToolCall("call-3", "make test", "execute", "completed")],
                tokens=_TOKENS,
            )
            journal = store.create(record)
            for batch in batches_of(_turn(record, prompt, "".join(islice(prose, 8)), passages)):
                journal.append_packed(Packed.of(batch), at=at)
            total += journal.size
            if number % 200 == 0:
                await journal.flush()
    return total


def _turn(record: Record, prompt: str, answer: str, passages: Passages) -> list[bytes]:
    updates = []
    for call in range(_CALLS):
        updates.append(tool_call(f"call-{call}", "make test", "execute"))
        updates.append(tool_output(f"call-{call}", passages.take(_OUTPUT_BYTES)))
    updates.append(chunk("message", answer))
    at = record.created_at
    return [
        events.event_line(record.id, events.TurnStarted("turn", "bench", at=at)),
        *prompt_lines(record.id, "turn", [{"type": "text", "text": prompt}]),
        *(wrapping(record.id) % msgspec.json.encode(update) for update in updates),
        events.event_line(record.id, events.TokensUsed(_TOKENS, f"{record.agent}-1", at=at)),
        events.event_line(record.id, events.TurnEnded("turn", "end_turn", at=at)),
    ]
