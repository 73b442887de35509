"""Choosing the cards of a window, in work that does not grow with the session.

A card belongs to the window in which it begins. Its later updates are found by reading ahead.
"""

from typing import NamedTuple

from acphub.conversation import items
from acphub.conversation.fold import Fold
from acphub.conversation.whole import MAX_CHARACTERS
from acphub.protocol.limits import KIB, MIB
from acphub.web.render.cards import Card
from acphub.web.view.deck import Deck
from acphub.web.view.source import Source

WINDOW_CARDS = 24
#: A window with fewer cards is enough once it took this much reading.
WINDOW_BYTES = 512 * KIB
#: How far to look for the start of a long item, and for the end of a card that was asked for.
MAX_SEARCH_BYTES = 64 * MIB
MAX_CARD_BYTES = 256 * MIB
#: How far past a window to look for the results of its tool calls.
LOOKAHEAD_BYTES = 2 * MIB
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
        deck, size = Deck(start), 0
        for run in source.runs(start, end):
            deck.feed(run.entries)
            size += run.size
        cards = deck.take()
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
    deck, size = Deck(start), 0
    for run in source.runs(start):
        deck.feed(run.entries)
        size += run.size
        later = [position for position in sorted(deck.touched) if position > max(start, through)]
        if len(later) > WINDOW_CARDS or (later and size >= WINDOW_BYTES):
            end = later[:WINDOW_CARDS][-1]
            return Stretch([card for card in deck.take() if card.position < end], start, end, deck)
    return Stretch(deck.take(), start, deck.fold.position, deck)


def around(source: Source, position: int) -> tuple[Stretch, Card | None]:
    """A window, and the card in it that has the entry at `position`."""
    before = backward(source, min(position + 1, source.end()))
    owners = [card for card in before.cards if card.last_position == position] or before.cards
    if not owners:
        return forward(source, before.start, position), None
    stretch = forward(source, before.start, position)
    key = owners[-1].position
    return stretch, next((card for card in reversed(stretch.cards) if card.position <= key), None)


def complete(source: Source, stretch: Stretch, limit: int = LOOKAHEAD_BYTES) -> None:
    """Apply the updates that follow a stretch to its cards."""
    deck = stretch.deck
    deck.seal(stretch.cards)
    runs = source.runs(deck.fold.position)
    while deck.open and limit > 0 and (run := next(runs, None)):
        deck.feed(run.entries)
        limit -= run.size


def card_at(source: Source, position: int, last: int | None) -> Card | None:
    """The card that begins at `position`. `last` is its last entry, if it has ended."""
    deck, size = Deck(position), 0
    card = None
    for run in source.runs(position, None if last is None else last + 1):
        deck.feed(run.entries)
        size += run.size
        card = card or deck.touched.get(position)
        if card is None or (last is not None and isinstance(card.item, items.Text)):
            return card and _text_between(source, card.item, position, last or position)
        if card.ended or size > MAX_CARD_BYTES:
            break
        deck.touched.clear()
    return card


def _text_between(source: Source, item: items.Item, position: int, last: int) -> Card:
    # Updates to tool calls from before `position` would look like new items, and split the text.
    card, fold = Card(item, position), Fold(position)
    for run in source.runs(position, last + 1):
        for change in fold.feed(run.entries):
            if isinstance(change, items.Appended) and isinstance(change.item, items.Text):
                card.append(change.content)
    card.last_position, card.ended = last, True
    return card
