"""Answers to the page's requests, each of a bounded size."""

import re
import secrets
from functools import lru_cache
from typing import Any

import apsw

from acphub.conversation import items
from acphub.conversation.fold import Fold
from acphub.protocol import events
from acphub.protocol.jsonrpc import Code, Json, RpcError
from acphub.protocol.limits import KIB, MIB
from acphub.store.overview import list_sessions
from acphub.web.render.asks import ask_form
from acphub.web.render.cards import Card
from acphub.web.render.code import lines_html
from acphub.web.render.pieces import Piece
from acphub.web.view import requests, windows
from acphub.web.view.deck import Deck
from acphub.web.view.exports import Exports
from acphub.web.view.source import Source
from acphub.web.view.turns import prompt_before, turns_before

#: Characters of body in one reply for one card, and in one window.
CARD_CHARACTERS = 8 * KIB
WINDOW_CHARACTERS = 24 * KIB
#: An unfolded thought streams into a small box, which this fills.
THOUGHT_CHARACTERS = 5 * KIB
TEXT_CHARACTERS = MIB
#: About the length of a search hit's snippet. `found.js` looks as far.
NEAR_CHARACTERS = 300
#: A live window that is further behind than this starts again from the end.
MAX_BEHIND_CARDS = 2 * windows.WINDOW_CARDS
MAX_BEHIND_BYTES = 24 * MIB
MAX_LIVE_WINDOWS = 32


class _Live:
    """A window that reaches the end of its journal, and what its reader already has."""

    def __init__(self, key: int, deck: Deck) -> None:
        self.key = key
        self.deck = deck
        self.settled = {card: card.settled for card in deck.open.values()}


class Views:
    def __init__(self, db: apsw.Connection) -> None:
        self._db = db
        self._live: dict[str, _Live] = {}
        self._exports = Exports()
        self._late_updates = lru_cache(MAX_LIVE_WINDOWS)(lambda key: dict[int, int]())
        # Scrolling through a long body asks for the same card many times.
        self._last_card: tuple[object, Card] | None = None

    def answer(self, job: requests.Job) -> Json:
        source = Source(self._db, job.key, job.tail, self._late_updates(job.key))
        match request := job.request:
            case requests.Sessions():
                return list_sessions(self._db, request)
            case requests.Highlight():
                return {"html": lines_html(request.lines, request.language)}
            case requests.Window():
                return self._window(source, request)
            case requests.Next():
                return self._next(source, request)
            case requests.Card():
                return _describe(self._card(source, request))
            case requests.Body():
                return _body(self._card(source, request).body(), request)
            case requests.Text():
                return _text(self._card(source, request), request)
            case requests.Question():
                return {"html": ask_form(_find_ask(source, request))}
            case requests.Prompt():
                return {"prompt": prompt_before(source, request.position)}
            case requests.Turn():
                return {"turn": turns_before(source, request.position)}
            case requests.Export():
                return self._exports.part(source, request.cursor)

    def _window(self, source: Source, request: requests.Window) -> Json:
        self._live.pop(request.replaces, None)
        target, end = None, source.end()
        if request.around is not None:
            stretch, target = windows.around(source, request.around)
        elif request.start is not None:
            stretch = windows.forward(source, min(request.start, end))
        else:
            before = end if request.before is None else min(request.before, end)
            stretch = windows.backward(source, before)
        reply: Json = {"start": stretch.start, "end": stretch.end}
        if request.before is None and stretch.end == stretch.deck.fold.position >= end:
            reply["live"] = self._keep(_Live(source.key, stretch.deck))
            reply["usage"] = stretch.deck.fold.state.get("usage_update")
        else:
            stretch = windows.completed(source, stretch)
        reply["target"] = target and target.position
        described, budget = {}, WINDOW_CHARACTERS
        for card in stretch.cards if request.start is not None else reversed(stretch.cards):
            described[card.position] = fields = _describe(card)
            if _is_folded(card):
                continue
            body = card.body()
            if target and card.position == target.position:
                first = _find(body, request.find) if request.piece is None else request.piece
                part = _take(body, range(min(first, len(body)), len(body)), CARD_CHARACTERS)
            else:
                is_after = card.position > target.position if target else request.start is not None
                indexes = range(len(body))[:: 1 if is_after else -1]
                part = _take(body, indexes, min(budget, CARD_CHARACTERS))
                budget -= sum(body[index].size for index in indexes[: len(part["pieces"])])
            fields["body"] = part
        return reply | {"cards": [described[card.position] for card in stretch.cards]}

    def _keep(self, live: _Live) -> str:
        if len(self._live) >= MAX_LIVE_WINDOWS:
            del self._live[next(iter(self._live))]
        name = secrets.token_hex(8)
        self._live[name] = live
        return name

    def _next(self, source: Source, request: requests.Next) -> Json:
        live = self._live.pop(request.live, None)
        if not live or (live.key, live.deck.fold.position) != (source.key, request.position):
            return {"lost": True}
        deck, size, has_events = live.deck, 0, False
        deck.fold.state.clear()
        for run in source.runs(request.position):
            deck.feed(run.entries)
            size, has_events = size + run.size, has_events or run.has_events
            if len(deck.touched) > MAX_BEHIND_CARDS or size > MAX_BEHIND_BYTES:
                return {"lost": True}
        self._live[request.live] = live
        cards = []
        for card in deck.take():
            fields, unsettled = _describe(card), live.settled.pop(card, 0)
            is_text = isinstance(card.item, items.Text)
            if not _is_folded(card) or (is_text and card.position in request.unfolded):
                body = card.body()
                budget = THOUGHT_CHARACTERS if _is_folded(card) else CARD_CHARACTERS
                fields["body"] = _take(body, range(unsettled, len(body))[::-1], budget)
                fields["body"]["hasAllChanges"] = fields["body"]["first"] == unsettled
            if not card.ended:
                live.settled[card] = card.settled
            cards.append(fields)
        usage = deck.fold.state.pop("usage_update", None)
        return {
            "cards": cards,
            "end": deck.fold.position,
            "usage": usage,
            "sessionChanged": has_events or bool(deck.fold.state),
        }

    def _card(self, source: Source, request: requests.CardRequest) -> Card:
        if request.last is None:
            for live in reversed(self._live.values()):
                for card in live.deck.open.values() if live.key == source.key else ():
                    if card.position == request.position and _is_current(live, source, card):
                        return card
        key = (source.key, request.position, source.end() if request.last is None else request.last)
        if self._last_card is None or self._last_card[0] != key:
            found = windows.card_at(source, request.position, request.last)
            if found is None:
                raise RpcError(Code.NOT_FOUND, f"No item begins at position {request.position}.")
            self._last_card = key, found
        return self._last_card[1]


def _is_current(live: _Live, source: Source, card: Card) -> bool:
    """A window that its page has left is stale. Growing text is always a little behind."""
    behind = source.end() - live.deck.fold.position
    return behind == 0 or (isinstance(card.item, items.Text) and behind < 10_000)


def _is_folded(card: Card) -> bool:
    return not isinstance(card.item, items.Message)


def _describe(card: Card) -> Json:
    return {
        "position": card.position,
        "last": card.last_position,
        "ended": card.ended,
        "revision": card.revision,
        "isCall": isinstance(card.item, items.ToolCall),
        "html": "".join(card.frame()),
    }


def _take(body: list[Piece], indexes: range, budget: int, at_least: int = 0) -> Json:
    """As many pieces as the budget allows, going through `indexes` in either direction."""
    taken = 0
    for index in indexes:
        budget -= body[index].size
        if budget < 0 and taken >= at_least:
            break
        taken += 1
    first = indexes.start if indexes.step > 0 else indexes.start + 1 - taken
    html = [piece.html() for piece in body[first : first + taken]]
    return {"first": first, "pieces": html, "total": len(body)}


def _find(body: list[Piece], words: list[str]) -> int:
    """The piece where the most of the words begin to stand close together."""
    if not words:
        return 0
    pattern = re.compile("|".join(map(re.escape, sorted(words, key=len, reverse=True))), re.I)
    wanted = len({word.lower() for word in words})
    latest: dict[str, tuple[int, int]] = {}
    best, most, offset = 0, 0, 0
    for index, piece in enumerate(body):
        for match in pattern.finditer(piece.text):
            place = offset + match.start()
            latest[match[0].lower()] = place, index
            near = [n for at, n in latest.values() if place - at < NEAR_CHARACTERS]
            if len(near) > most:
                best, most = min(near), len(near)
            if most >= wanted:
                return best
        offset += len(piece.text)
    return best


def _body(body: list[Piece], request: requests.Body) -> Json:
    first = _find(body, request.find) if request.find else request.first
    indexes = range(len(body))
    chosen = indexes[: request.before][::-1] if first is None else indexes[first:]
    return _take(body, chosen, CARD_CHARACTERS, at_least=1)


def _text(card: Card, request: requests.Text) -> Json:
    body = card.body()
    if request.code:
        return {"text": card.fenced_code(request.first)[: 2 * TEXT_CHARACTERS]}
    texts, size, index = [], 0, request.first
    while index < len(body) and size < TEXT_CHARACTERS:
        texts.append(body[index].text)
        size, index = size + len(texts[-1]), index + 1
    return {"text": "".join(texts), "next": index if index < len(body) else None}


def _find_ask(source: Source, question: requests.Question) -> items.Ask:
    """From the journal if it is recent, because there it has the details of its tool call."""
    for item in windows.backward(source, source.end()).deck.open:
        if isinstance(item, items.Ask) and item.ask == question.ask:
            return item
    began: Any = next(Fold().feed([events.Asked(question.ask, question.method, question.params)]))
    assert isinstance(began.item, items.Ask)
    return began.item
