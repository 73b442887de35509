"""Choosing the cards of a window, in work that does not grow with the session.

A card belongs to the window in which it begins. Its later updates are found by reading ahead.
"""

from typing import NamedTuple

from acphub.conversation import items
from acphub.conversation.fold import Fold
from acphub.conversation.whole import MAX_CHARACTERS
from acphub.protocol.limits import KIB, MIB
from acphub.web.render.cards import Card
from acphub.web.view.calls import LOOKAHEAD_BYTES, MAX_CARD_BYTES, call_card, start_of_call
from acphub.web.view.deck import Deck
from acphub.web.view.source import Source

WINDOW_CARDS = 24
#: A window with fewer cards is enough once it took this much reading.
WINDOW_BYTES = 512 * KIB
#: How far to look for the start of a long item.
MAX_SEARCH_BYTES = 64 * MIB
_FIRST_STEP_BYTES = 128 * KIB


class Stretch(NamedTuple):
    """The cards that begin from `start` to before `end`."""

    cards: list[Card]
    start: int
    end: int
    deck: Deck


def backward(source: Source, end: int) -> Stretch:
    """The last cards before `end`, as they stood there."""
    step = _FIRST_STEP_BYTES
    while True:
        # Reading again costs a third more than keeping the entries would, and needs no memory.
        start = source.step_back(end, step)
        deck, size = _deck(source, start), 0
        for run in source.runs(start, end):
            deck.feed(run.entries)
            size += run.size
        cards = deck.take_own()
        if start == 0:
            break
        # What comes before the first sure beginning may be the rest of earlier items.
        sure = next((n for n, card in enumerate(cards) if not card.item.partial), None)
        if sure is not None and (size >= WINDOW_BYTES or len(cards) - sure >= WINDOW_CARDS):
            cards = cards[sure:]
            start = cards[0].position
            break
        characters = sum(card.characters for card in cards)
        if len(cards) > 2 * WINDOW_CARDS or characters > MAX_CHARACTERS or step >= MAX_SEARCH_BYTES:
            break
        step = min(4 * max(step, size), MAX_SEARCH_BYTES)
    if len(cards) > WINDOW_CARDS:
        cards = cards[-WINDOW_CARDS:]
        start = cards[0].position
    return Stretch(cards, start, end, deck)


def forward(source: Source, start: int, through: int = 0) -> Stretch:
    """The first cards from `start` on, with at least those that begin up to `through`."""
    deck, size = _deck(source, start), 0
    for run in source.runs(start):
        deck.feed(run.entries)
        size += run.size
        later = [position for position in sorted(deck.touched) if position > max(start, through)]
        if len(later) > WINDOW_CARDS or (later and size >= WINDOW_BYTES):
            end = later[:WINDOW_CARDS][-1]
            cards = [card for card in deck.take_own() if card.position < end]
            return Stretch(cards, start, end, deck)
    return Stretch(deck.take_own(), start, deck.fold.position, deck)


def around(source: Source, position: int) -> tuple[Stretch, Card | None]:
    """A window, and the card in it that has the entry at `position`."""
    position = _start_of_owner(source, position)
    before = backward(source, min(position + 1, source.end()))
    owners = [
        card for card in before.cards if position in (card.position, card.last_position)
    ] or before.cards
    if not owners:
        return forward(source, before.start, position), None
    stretch = forward(source, before.start, position)
    key = owners[-1].position
    return stretch, next((card for card in reversed(stretch.cards) if card.position <= key), None)


def _start_of_owner(source: Source, position: int) -> int:
    """`position`, or where the call began if the entry there is an update to one."""
    deck = _deck(source, position)
    for run in source.runs(position, position + 1):
        deck.feed(run.entries)
    return min(deck.touched, default=position)


def completed(source: Source, stretch: Stretch) -> Stretch:
    """The stretch, with the updates that follow it applied to its cards."""
    deck, limit = stretch.deck, LOOKAHEAD_BYTES
    deck.seal(stretch.cards)
    runs = source.runs(deck.fold.position)
    while deck.may_change and limit > 0 and (run := next(runs, None)):
        deck.feed(run.entries)
        limit -= run.size

    def latest(card: Card) -> Card:
        is_stale = source.late_updates.get(card.position, 0) > card.last_position
        return (is_stale and card_at(source, card.position, None)) or card

    return stretch._replace(cards=list(map(latest, stretch.cards)))


def card_at(source: Source, position: int, last: int | None) -> Card | None:
    """The card that begins at `position`. `last` is its last entry, if it has ended."""
    end = None if last is None else last + 1
    first = _follow(source, position, position + 1)
    if first and isinstance(first.item, items.ToolCall):
        return call_card(source, first.item.tool_call_id, position, end)
    if first and isinstance(first.item, items.Text) and last is not None:
        return _text_between(source, first.item, position, last)
    return first and _follow(source, position, end)


def _follow(source: Source, position: int, end: int | None) -> Card | None:
    """The card that begins at `position`, with its changes before `end` or until it ends."""

    def earlier_call(call_id: str, at: int) -> Card | None:
        # Of other calls, it matters only that their updates do not end this card.
        return None if at == position else Card(items.ToolCall(tool_call_id=call_id), -1)

    deck, size = Deck(position, earlier_call, {}), 0
    card = None
    for run in source.runs(position, end):
        deck.feed(run.entries)
        size += run.size
        card = card or deck.touched.get(position)
        if card is None or card.ended or size > MAX_CARD_BYTES:
            break
        deck.touched.clear()
    return card


def _deck(source: Source, position: int) -> Deck:
    """A deck that finds earlier calls in the journal."""
    limit = MAX_SEARCH_BYTES

    def recall(call_id: str, end: int) -> Card | None:
        nonlocal limit
        start = start_of_call(source, call_id, end, limit)
        if start is None:
            # An agent that announces no calls must not cost a long search for each.
            limit = LOOKAHEAD_BYTES
            return None
        return call_card(source, call_id, start, end)

    return Deck(position, recall, source.late_updates)


def _text_between(source: Source, item: items.Item, position: int, last: int) -> Card:
    # Updates to items from before `position` would look like new items, and split the text.
    card, fold = Card(item, position), Fold(position)
    for run in source.runs(position, last + 1):
        for change in fold.feed(run.entries):
            if isinstance(change, items.Appended) and isinstance(change.item, items.Text):
                card.append(change.content)
    card.last_position, card.ended = last, True
    return card
