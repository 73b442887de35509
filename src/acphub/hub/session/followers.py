"""The clients that follow a session, and the open questions that each has been sent."""

import logging
from collections.abc import Mapping
from functools import partial

from acphub.hub.agent.relays import Recipient
from acphub.hub.clients.connection import Connection
from acphub.hub.clients.rendering import StoreSources
from acphub.hub.clients.subscription import Subscription
from acphub.protocol import jsonrpc, permissions
from acphub.protocol.limits import MIB
from acphub.protocol.notices import REMOVED
from acphub.protocol.shapes import member
from acphub.protocol.standin import bounded
from acphub.store.journal import Journal
from acphub.store.records import Ask
from acphub.store.store import Store

logger = logging.getLogger(__name__)

# Notifications about no session are not journaled. A client this far behind goes without.
_MAX_NEWS_BYTES = MIB


class Followers:
    """A question goes to every follower that may answer it, and is taken back once it is settled.

    `asking` is the hub's index of open questions, which this keeps current.
    """

    def __init__(self, journal: Journal, asking: dict[str, str], store: Store) -> None:
        self._sources = StoreSources(store)
        self._journal = journal
        self._id = journal.record.id
        self._asking = asking
        self.subscriptions: dict[Connection, Subscription] = {}
        #: The open questions, as of the last `show`.
        self.asks: dict[str, Ask] = {}

    def add(self, client: Connection, owner: object) -> Subscription | None:
        """Have `client` follow from now on, unless it does. That keeps `owner` in memory."""
        if client.is_closed or not client.follows or self._journal.removed:
            return None
        if client not in self.subscriptions:
            on_end = partial(self._remove, client, owner)
            subscription = Subscription(
                self._journal, client.outbox, client.view, client.dialect, self._sources, on_end
            )
            self.subscriptions[client] = client.subscriptions[self._id] = subscription
        self.subscriptions[client].claims += 1
        return self.subscriptions[client]

    def dismiss(self) -> None:
        """The session is gone."""
        notice = jsonrpc.notification(REMOVED, {"sessionId": self._id})
        for client, subscription in [*self.subscriptions.items()]:
            subscription.end()
            client.outbox.send(notice)

    def closest(self, sender: Connection | None) -> Recipient | None:
        """The one whose turn it is, else the latest to come."""
        for client in (sender, *reversed(self.subscriptions)):
            if client and client in self.subscriptions and client.answers_asks:
                return client, self.subscriptions[client].send
        return None

    def spread(self, line: bytes) -> None:
        for client, subscription in self.subscriptions.items():
            if client.held_bytes < _MAX_NEWS_BYTES:
                subscription.send(line)
            else:
                logger.warning("%s is too far behind for an agent's status message.", client.label)

    def show(self, asks: Mapping[str, Ask]) -> dict[str, Ask]:
        """Make these the open questions. Returns the new ones."""
        for ask_id in [each for each in self.asks if each not in asks]:
            self._take_back(ask_id)
        new = {ask_id: ask for ask_id, ask in asks.items() if ask_id not in self.asks}
        if new:
            self.asks |= new
            self._asking |= dict.fromkeys(new, self._id)
            for client in self.subscriptions:
                self.offer(client)
        return new

    def offer(self, client: Connection) -> None:
        """Send a follower the open questions that it may answer and does not have."""
        subscription = self.subscriptions.get(client)
        for ask_id, ask in self.asks.items():
            if subscription and ask_id not in subscription.offered and _may_answer(client, ask):
                self._ask(client, ask_id, ask_id)

    def offer_again(self, client: Connection) -> None:
        """Some editors drop a question that comes outside a prompt of their own.

        It is withdrawn first, and asked under a new id, since others still show it.
        """
        subscription = self.subscriptions[client]
        for ask_id in subscription.offered.keys() & self.asks.keys():
            subscription.send(_withdrawal(subscription.offered[ask_id]))
            self._ask(client, ask_id, permissions.asked_again(ask_id))

    def _ask(self, client: Connection, ask_id: str, request_id: str) -> None:
        subscription, ask = self.subscriptions[client], self.asks[ask_id]
        subscription.offered[ask_id] = request_id
        params = client.dialect.ask(ask.method, ask.params)
        line = bounded(jsonrpc.request(request_id, ask.method, params))
        subscription.send(line, partial(self._is_still_open, subscription, ask_id, request_id))

    def _is_still_open(self, subscription: Subscription, ask_id: str, request_id: str) -> bool:
        """A client that is behind is never asked what was settled meanwhile."""
        if ask_id not in self.asks:
            subscription.offered.pop(ask_id, None)
        return subscription.offered.get(ask_id) == request_id

    def _take_back(self, ask_id: str) -> None:
        del self.asks[ask_id]
        self._asking.pop(ask_id, None)
        for subscription in self.subscriptions.values():
            if request_id := subscription.offered.get(ask_id):
                was_asked = partial(_was_asked, subscription, ask_id)
                subscription.send(_withdrawal(request_id), was_asked)

    def _remove(self, client: Connection, owner: object) -> None:
        del self.subscriptions[client], client.subscriptions[self._id]


def _withdrawal(request_id: str) -> bytes:
    return jsonrpc.notification(jsonrpc.CANCEL_REQUEST, {"requestId": request_id})


def _was_asked(subscription: Subscription, ask_id: str) -> bool:
    return subscription.offered.pop(ask_id, None) is not None


def _may_answer(client: Connection, ask: Ask) -> bool:
    if ask.method == permissions.ELICIT:
        modes = member(client.capabilities, "elicitation")
        return client.answers_asks and modes.get(str(ask.params.get("mode", "form"))) is not None
    return client.answers_asks
