"""Stored sessions that look like a day's editing: short turns, word-sized chunks, diffs, plans."""

from collections.abc import Iterator
from itertools import islice

import msgspec

from acphub.protocol import events
from acphub.protocol.jsonrpc import Json
from acphub.protocol.prompts import prompt_lines
from acphub.protocol.rows import Tokens
from acphub.store.records import Record
from acphub.stress import text
from acphub.stress.workloads import chunk, tool_call, tool_output, wrapping

MODELS = ("claude-sonnet-4-5", "gpt-5", "house-model")
TOKENS = Tokens(700, 9_000, 200, 100)


class Turns:
    """Makes turns of `calls` edits and `chunks` pieces of text, with ever new content."""

    def __init__(self, *, calls: int, chunks: int) -> None:
        self._calls, self._chunks = calls, chunks
        self._lines, self._tokens = text.lines(), text.tokens()

    def lines(self, record: Record, number: int, prompt: str, at: int) -> list[bytes]:
        turn, line = f"turn-{number}", wrapping(record.id)
        return [
            events.event_line(record.id, events.TurnStarted(turn, "bench", at=at)),
            *prompt_lines(record.id, turn, [{"type": "text", "text": prompt}]),
            *(line % msgspec.json.encode(it) for it in self._updates(record.cwd, number)),
            events.event_line(record.id, events.TokensUsed(TOKENS, MODELS[number % 3], at=at)),
            events.event_line(record.id, events.TurnEnded(turn, "end_turn", at=at)),
        ]

    def _updates(self, folder: str, number: int) -> Iterator[Json]:
        step = {"content": f"Step {number}", "priority": "high", "status": "in_progress"}
        yield {"sessionUpdate": "plan", "entries": [step]}
        for call in range(self._calls):
            yield from (chunk("thought", it) for it in islice(self._tokens, self._chunks // 4))
            old = [*islice(self._lines, 12)]
            path, call_id = f"{folder}/lib/file_{call}.py", f"call-{number}-{call}"
            diff = {"type": "diff", "path": path, "oldText": "".join(old)}
            diff["newText"] = "".join([*old[:5], *islice(self._lines, 3), *old[6:]])
            yield tool_call(call_id, f"Edit {path}", "edit", content=[diff])
            yield tool_output(call_id, "Edited.") | {"content": [diff]}
        yield from (chunk("message", it) for it in islice(self._tokens, self._chunks))
        yield chunk("message", f"\n\nThat ends step{number}x.")
        cursor = {"cursorId": f"cursor-{number}", "capabilities": {"fork": {}}}
        yield {"sessionUpdate": "cursor_update", **cursor}
