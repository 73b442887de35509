"""A running agent's audience: it takes the agent's output into its session."""

import logging
from functools import partial
from typing import TYPE_CHECKING

from acphub.agents.process import Exit
from acphub.hub.channel import Channel
from acphub.hub.output import Other, Updates
from acphub.hub.relays import Relays, Send
from acphub.hub.tracking import track
from acphub.protocol.addressing import for_session, readdress, session_of
from acphub.protocol.framer import Malformed
from acphub.protocol.jsonrpc import CANCEL_REQUEST, RequestId, cancelled_id
from acphub.protocol.limits import KIB, MIB
from acphub.protocol.permissions import ASK_METHODS
from acphub.protocol.standin import bounded
from acphub.store.records import Process

if TYPE_CHECKING:
    from acphub.hub.connection import Connection
    from acphub.hub.session import Session

logger = logging.getLogger(__name__)

# Output that leaves nothing in the journal still has its offset saved, once it is this much.
_UNSAVED_BYTES = 64 * KIB
# Notifications about no session are news, not history. A client this far behind goes without.
_MAX_NEWS_BYTES = MIB


class Intake:
    channel: Channel

    def __init__(self, session: "Session", process: Process) -> None:
        self._session = session
        self._journal = session.journal
        self._process = process
        self._relays = Relays(self._store_relayed)
        self._saved = self._journal.source
        self._end_before = self._journal.end

    @property
    def awaits_person(self) -> bool:
        return bool(self._relays or self._session.asks.open)

    def reading(self, offset: int) -> None:
        # All that this read causes commits together with its offset, so that the next hub takes
        # up the agent's output exactly where the journal ends.
        self._journal.source = offset
        self._end_before = self._journal.end

    def read(self) -> None:
        journal = self._journal
        if journal.end == self._end_before:
            if (
                journal.source == self._saved
                or self.channel.received - self._saved < _UNSAVED_BYTES
            ):
                return
            journal.save()
        self._saved = journal.source
        journal.after_commit(partial(self.channel.process.acknowledge, self._saved))

    def updates(self, updates: Updates) -> None:
        session = self._session
        if not self._process.ready:
            updates = _without_replay(updates, session.id)
        if track(session.record, updates, set(updates.routes)):
            self._journal.save()
        lines = updates.lines
        if agent_id := session.record.hosting.agent_session_id:
            lines = [
                readdress(line, session.id) if route.params.session_id == agent_id else line
                for line, route in zip(lines, updates.routes, strict=True)
            ]
        self._journal.append(lines, plain=True)

    def message(self, other: Other) -> None:
        session, message = self._session, other.message
        if message.method is None:
            session.turns.take_response(message)
        elif message.is_request and message.method in ASK_METHODS:
            session.asks.ask(message)
        elif message.is_request:
            is_ours = session_of(message.params) == session.runner.agent_id
            params = for_session(message.params, session.id) if is_ours else message.params
            self._relays.start(self.channel, message, params, self._closest_client())
        elif message.method == CANCEL_REQUEST:
            session.asks.withdraw(cancelled_id(message))
            self._relays.cancel(cancelled_id(message))
        elif message.method.startswith("_acphub/"):
            logger.debug("Ignored a notification that only the hub may send")
        elif (agent_id := session_of(message.params)) is None:
            self._spread(bounded(other.line))
        elif self._process.ready:
            is_mapped = agent_id == session.record.hosting.agent_session_id
            line = readdress(other.line, session.id) if is_mapped else other.line
            self._journal.append([line], plain=True)

    def unreadable(self, line: Malformed) -> None:
        # Plain noise goes to the log alone. This was a message, so the history has a hole.
        if line.head.startswith(b"{") and b'"session' in line.head:
            self._session.note(f"Skipped a message from the agent: {line.reason[:200]}.", "warning")

    def exited(self, exit: Exit) -> None:
        self._relays.cancel_all()
        self._session.runner.exited(self.channel.describe_exit(self._session.runner.stop_reason))
        self._journal.after_commit(self.channel.process.release)

    def _closest_client(self) -> "tuple[Connection, Send] | None":
        """The one whose turn it is, else the latest to come."""
        subscriptions = self._session.subscriptions
        for client in (self._session.turns.sender, *reversed(subscriptions)):
            if client and client in subscriptions and client.answers_asks:
                return client, subscriptions[client].send
        return None

    def _spread(self, line: bytes) -> None:
        for client, subscription in self._session.subscriptions.items():
            if client.held_bytes < _MAX_NEWS_BYTES:
                subscription.send(line)
            else:
                logger.warning("%s is too far behind for an agent's status message.", client.label)

    def _store_relayed(self, request_ids: list[RequestId]) -> None:
        self._process.relayed = request_ids
        self._journal.save()


def _without_replay(updates: Updates, session_id: str) -> Updates:
    """An agent that restores a session says it all again. Only its commands are news."""
    # Its id for the session may be new, and not yet known to the hub.
    kept = [
        (readdress(line, session_id), route)
        for line, route in zip(updates.lines, updates.routes, strict=True)
        if route.params.update.session_update == "available_commands_update"
    ]
    return Updates([line for line, _ in kept], [route for _, route in kept])
