"""The cards of a stretch of journal, kept up to date as entries come."""

from collections.abc import Callable, Iterable
from typing import TypeAlias

from acphub.conversation import items
from acphub.conversation.fold import EarlierCall, Fold
from acphub.conversation.whole import MAX_CHARACTERS
from acphub.protocol.messages import Entry
from acphub.web.render.cards import Card

#: The card of a call that began before a position, as it stood there.
Recall: TypeAlias = Callable[[str, int], Card | None]


class Deck:
    """A call from before `position` is among the cards too, once an update to it comes."""

    def __init__(self, position: int, recall: Recall) -> None:
        self.fold = Fold(position, self._earlier_call)
        self._start = position
        self._recall = recall
        #: The cards that began or changed since the last `take`, by position.
        self.touched: dict[int, Card] = {}
        #: The current card of each open item.
        self.open: dict[items.Item, Card] = {}
        self._sealed = False

    def feed(self, entries: Iterable[Entry | None]) -> None:
        for change in self.fold.feed(entries):
            item = change.item
            if isinstance(change, items.Began) and not self._sealed:
                self.open[item] = Card(item, item.position)
            card = self.open.get(item)
            if card is None:
                continue
            if isinstance(change, items.Appended):
                if card.characters > MAX_CHARACTERS and isinstance(item, items.Text):
                    self._end(card)
                    card = self.open[item] = Card(item, change.position)
                card.append(change.content)
            elif isinstance(change, items.Changed):
                card.changed()
            card.last_position = item.last_position
            self.touched[card.position] = card
            if isinstance(change, items.Ended):
                self._end(card)

    def take(self) -> list[Card]:
        touched, self.touched = self.touched, {}
        return [touched[position] for position in sorted(touched)]

    def take_own(self) -> list[Card]:
        """As `take`, without the calls that began before this deck."""
        return [card for card in self.take() if card.position >= self._start]

    def seal(self, cards: list[Card]) -> None:
        """From here on, only bring `cards` up to date. Later text belongs to the next window."""
        self._sealed = True
        self.open = {card.item: card for card in cards if not card.ended}
        for card in list(self.open.values()):
            if isinstance(card.item, items.Text | items.Plan):
                self._end(card)

    def _earlier_call(self, call_id: str) -> EarlierCall | None:
        card = None if self._sealed else self._recall(call_id, self.fold.position)
        if card is None:
            return None
        assert isinstance(card.item, items.ToolCall)
        if not card.ended:
            self.open[card.item] = self.touched[card.position] = card
        return EarlierCall(card.item, is_open=not card.ended)

    def _end(self, card: Card) -> None:
        card.ended = True
        self.touched[card.position] = card
        del self.open[card.item]
