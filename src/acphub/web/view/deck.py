"""The cards of a stretch of journal, kept up to date as entries come."""

from collections.abc import Callable, Iterable
from typing import TypeAlias

from acphub.conversation import items
from acphub.conversation.fold import Fold
from acphub.conversation.whole import MAX_CHARACTERS
from acphub.protocol.messages import Entry
from acphub.web.render.cards import Card

#: The card of a call that began before a position, as it stood there.
Recall: TypeAlias = Callable[[str, int], Card | None]
#: The calls that ended last are kept, since most late updates are theirs.
_KEPT_CALLS = 16


class Deck:
    """A call has one card. One that has ended, or began before `position`, opens again with its
    next update, whose position is noted in `late_updates` under the card's.
    """

    def __init__(self, position: int, recall: Recall, late_updates: dict[int, int]) -> None:
        self.fold = Fold(position, self._reopen)
        self._start = position
        self._recall = recall
        self._late_updates = late_updates
        self._ended_calls: dict[str, Card] = {}
        #: The cards that began or changed since the last `take`, by position.
        self.touched: dict[int, Card] = {}
        #: The current card of each open item.
        self.open: dict[items.Item, Card] = {}
        #: Once it is sealed: the positions of its calls, by id.
        self._sealed: dict[str, int] | None = None

    @property
    def may_change(self) -> bool:
        """Whether later entries can matter to a sealed deck."""
        return bool(self.open or self._sealed)

    def feed(self, entries: Iterable[Entry | None]) -> None:
        for change in self.fold.feed(entries):
            item = change.item
            if isinstance(change, items.Began) and self._sealed is None:
                self.open[item] = Card(item, item.position)
            card = self.open.get(item)
            if card is None:
                continue
            if isinstance(change, items.Appended):
                if card.characters > MAX_CHARACTERS and isinstance(item, items.Text):
                    self._end(card)
                    card = self.open[item] = Card(item, change.position)
                card.append(change.content)
                if isinstance(item, items.ToolCall) and item.finished:
                    card.changed()  # No change of status will follow, to show this output.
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
        """From here on, only bring those of `cards` that are open up to date, and note the late
        updates of the others. Later text belongs to the next window.
        """
        self._sealed = {
            card.item.tool_call_id: card.position
            for card in cards
            if isinstance(card.item, items.ToolCall)
        }
        self.open = {card.item: card for card in cards if not card.ended}
        for card in list(self.open.values()):
            if isinstance(card.item, items.Text | items.Plan):
                self._end(card)

    def _reopen(self, call_id: str) -> items.ToolCall | None:
        if self._sealed is not None:
            if call_id in self._sealed:
                self._note_late_update(self._sealed[call_id])
            return None
        card = self._ended_calls.pop(call_id, None) or self._recall(call_id, self.fold.position)
        if card is None:
            return None
        assert isinstance(card.item, items.ToolCall)
        if card.ended:
            self._note_late_update(card.position)
        card.ended, card.last_position = False, self.fold.position
        self.open[card.item] = self.touched[card.position] = card
        return card.item

    def _note_late_update(self, call: int) -> None:
        self._late_updates[call] = max(self._late_updates.get(call, 0), self.fold.position)

    def _end(self, card: Card) -> None:
        card.ended = True
        self.touched[card.position] = card
        del self.open[card.item]
        if isinstance(card.item, items.ToolCall):
            self._ended_calls.pop(card.item.tool_call_id, None)
            self._ended_calls[card.item.tool_call_id] = card
            if len(self._ended_calls) > _KEPT_CALLS:
                del self._ended_calls[next(iter(self._ended_calls))]
