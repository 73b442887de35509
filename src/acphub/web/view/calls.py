"""Finding where a tool call began, for an update that comes long after."""

import re

from acphub.protocol import updates
from acphub.protocol.limits import MIB
from acphub.protocol.messages import decode_entries
from acphub.store.batches import Batch
from acphub.web.view.source import Source

# Any encoder writes these characters as they are.
_PLAIN_START = re.compile(r"[A-Za-z0-9_.:|-]*")


def may_mention(batch: Batch, call_id: str) -> bool:
    """False only if no entry in the batch is about this call. It decodes nothing."""
    return _needle(call_id) in batch.data


def start_of_call(source: Source, call_id: str, end: int, limit: int) -> int | None:
    """The position of the last `tool_call` before `end`, or else of the earliest update.

    It gives up after `limit` bytes that do not mention the call.
    """
    needle, earliest = _needle(call_id), None
    for batch in source.batches_before(end, MIB):
        if needle not in batch.data:
            if (limit := limit - len(batch.data)) < 0:
                break
            continue
        for position, line in reversed(list(enumerate(batch.lines(), batch.position))):
            entry = decode_entries([line])[0] if needle in line else None
            if isinstance(entry, updates.ToolFields) and entry.tool_call_id == call_id:
                if isinstance(entry, updates.ToolCall):
                    return position
                earliest = position
    return earliest


def _needle(call_id: str) -> bytes:
    plain = _PLAIN_START.match(call_id)
    assert plain is not None
    return f'"{call_id}"'.encode() if plain[0] == call_id else f'"{plain[0]}'.encode()
