"""Reading one tool call from a journal, however far apart its entries are."""

import re

from acphub.conversation.items import ToolCall
from acphub.protocol import events, updates
from acphub.protocol.limits import MIB
from acphub.protocol.messages import Entry, decode_entries
from acphub.web.render.cards import Card
from acphub.web.view.deck import Deck
from acphub.web.view.source import Source

#: How far past a window, or past the end of a call, to look for more about its calls.
LOOKAHEAD_BYTES = 2 * MIB
#: How far to look for the end of a card that was asked for.
MAX_CARD_BYTES = 256 * MIB

# Any encoder writes these characters as they are.
_PLAIN_START = re.compile(r"[A-Za-z0-9_.:|-]*")


def call_card(source: Source, call_id: str, start: int, end: int | None) -> Card | None:
    """The call that begins at `start`, with its updates before `end`, or with all in sight."""
    needle, deck = _needle(call_id), Deck(start, lambda *_: None, {})
    card, is_finished, size, quiet = None, False, 0, 0
    for batch in source.batches(start, end):
        # Until it has finished, a turn's end can interrupt it.
        if needle in batch.data or not (batch.plain or is_finished):
            deck.fold.position = batch.position
            deck.feed(_if_about(line, needle, call_id) for line in batch.lines())
        calls = [each for each in deck.take() if isinstance(each.item, ToolCall)]
        card = card or next(iter(calls), None)
        size += len(batch.data)
        quiet = 0 if card in calls else quiet + len(batch.data)
        is_finished = card is not None and isinstance(card.item, ToolCall) and card.item.finished
        is_past_all = quiet > LOOKAHEAD_BYTES and batch.end > source.late_updates.get(start, 0)
        if size > MAX_CARD_BYTES or (end is None and is_finished and is_past_all):
            break
    if card and is_finished:
        card.ended = True
    return card


def _if_about(line: bytes, needle: bytes, call_id: str) -> Entry | None:
    if needle in line or line.startswith(events.EVENT_PREFIX):
        entry = decode_entries([line])[0]
        is_own = isinstance(entry, updates.ToolFields) and entry.tool_call_id == call_id
        return entry if is_own or isinstance(entry, events.TurnEnded) else None
    return None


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
    """Bytes that every line about the call has."""
    plain = _PLAIN_START.match(call_id)
    assert plain is not None
    return f'"{call_id}"'.encode() if plain[0] == call_id else f'"{plain[0]}'.encode()
