"""Looking back from a turn's end: for its prompt, and for its number."""

from collections.abc import Iterator
from typing import Any

import msgspec

from acphub.protocol import events
from acphub.protocol.jsonrpc import Code, Json, RpcError
from acphub.protocol.limits import MIB
from acphub.protocol.messages import decode_entries
from acphub.protocol.prompts import prompt_prefix
from acphub.web.view.source import Source


def prompt_before(source: Source, position: int) -> list[Json]:
    """The content blocks, as they were sent, of the turn that ends at `position`."""
    run = next(source.runs(position, position + 1), None)
    end = run.entries[0] if run else None
    blocks: list[Any] = []
    if isinstance(end, events.TurnEnded):
        prefix = prompt_prefix(end.turn)
        for line in _event_lines_before(source, position):
            if line.startswith(prefix):
                blocks.insert(0, msgspec.json.decode(line)["params"]["update"]["content"])
            elif _starts_turn(line):
                break
    if not blocks:
        message = "The hub did not send this turn's prompt, so it cannot repeat it."
        raise RpcError(Code.INVALID_PARAMS, message)
    return blocks


def turns_before(source: Source, position: int) -> int:
    return sum(map(_starts_turn, _event_lines_before(source, position)))


def _event_lines_before(source: Source, position: int) -> Iterator[bytes]:
    for batch in source.batches_before(position, MIB):
        if not batch.plain:
            yield from reversed(batch.lines())


def _starts_turn(line: bytes) -> bool:
    is_event = line.startswith(events.EVENT_PREFIX)
    return is_event and isinstance(decode_entries([line])[0], events.TurnStarted)
