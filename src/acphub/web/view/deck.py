"""The cards of a stretch of journal, kept up to date as entries come."""

from collections.abc import Iterable

from acphub.conversation import items
from acphub.conversation.fold import Fold
from acphub.conversation.whole import MAX_CHARACTERS
from acphub.protocol.messages import Entry
from acphub.web.render.cards import Card


class Deck:
    def __init__(self, position: int) -> None:
        self.fold = Fold(position)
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

    def seal(self, cards: list[Card]) -> None:
        """From here on, only bring `cards` up to date. Later text belongs to the next window."""
        self._sealed = True
        self.open = {card.item: card for card in cards if not card.ended}
        for card in list(self.open.values()):
            if isinstance(card.item, items.Text | items.Plan):
                self._end(card)

    def _end(self, card: Card) -> None:
        card.ended = True
        self.touched[card.position] = card
        del self.open[card.item]
