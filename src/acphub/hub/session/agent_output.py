"""Taking an agent's output into its session. Updates go to the journal, and the rest are inputs."""

import logging
from collections.abc import Callable
from functools import partial
from itertools import groupby

import msgspec
from msgspec import Raw

from acphub.agents.process import Exit
from acphub.hub.agent.channel import Channel
from acphub.hub.agent.output import Other, Route, Updates
from acphub.hub.agent.relays import Relays
from acphub.hub.clients.connection import Connection
from acphub.hub.session import asks, entries, signs
from acphub.hub.session import inputs as on
from acphub.hub.session.followers import Followers
from acphub.hub.session.host import Host
from acphub.hub.session.steering import PROGRESS
from acphub.hub.session.subagents import Subagents
from acphub.hub.session.tracking import track
from acphub.protocol.addressing import for_session, readdress, session_of
from acphub.protocol.events import RequestRefused
from acphub.protocol.framer import Malformed
from acphub.protocol.jsonrpc import (
    CANCEL_REQUEST,
    Envelope,
    ErrorObject,
    RequestId,
    RpcError,
    cancelled_id,
)
from acphub.protocol.limits import KIB
from acphub.protocol.optional import OPTIONAL_KINDS, as_optional
from acphub.protocol.permissions import ASK_METHODS
from acphub.protocol.prompts import is_command
from acphub.protocol.shapes import member
from acphub.protocol.standin import bounded
from acphub.store.journal import Journal
from acphub.store.records import Process, Record, Response, Turn

logger = logging.getLogger(__name__)

# Output that leaves nothing in the journal still has its offset saved, once it is this much.
_UNSAVED_BYTES = 64 * KIB


class AgentOutput:
    """The `Receiver` of a session's agent. All that one read causes commits with its offset."""

    channel: Channel

    def __init__(
        self,
        host: Host,
        journal: Journal,
        process: Process,
        followers: Followers,
        handle: Callable[..., None],
        sender: Callable[[], Connection | None],
        on_exit: Callable[[], object],
    ) -> None:
        self._host = host
        self._journal = journal
        self._record = journal.record
        self._process = process
        self._followers = followers
        self._subagents = Subagents(host.store, journal)
        self._handle = handle
        self._sender = sender
        self._on_exit = on_exit
        self._relays = Relays(self._store_relayed, self._store_refusal)
        self._saved = journal.source
        self._end_before = journal.end
        #: How many updates were left out, because the agent was restoring the session.
        self.replayed = 0

    @property
    def awaits_person(self) -> bool:
        return bool(self._relays or self._process.asks)

    def reading(self, offset: int) -> None:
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
        if not self._process.ready:
            updates = self._without_replay(updates)
        samples = [route.params for route in _samples(updates.routes)]
        kinds = {params.update.session_update for params in samples}
        is_own = all(params.session_id == self._record.agent_id for params in samples)
        if is_own and OPTIONAL_KINDS.isdisjoint(kinds):
            self._write(updates, kinds, is_plain=True)
            return
        # In order, since a subagent is announced before its first update.
        pairs = zip(updates.lines, updates.routes, strict=True)
        for agent_id, run in groupby(pairs, lambda pair: pair[1].params.session_id):
            marked = [(self._marked(line, route), route) for line, route in run]
            lines, routes = [line for line, _ in marked], [route for _, route in marked]
            if subagent := self._subagents.find(agent_id):
                self._subagents.write(subagent, lines, routes)
            else:
                kinds = {route.params.update.session_update for route in routes}
                self._write(
                    Updates(lines, routes), kinds, is_plain=OPTIONAL_KINDS.isdisjoint(kinds)
                )

    def _marked(self, line: bytes, route: Route) -> bytes:
        kind = route.params.update.session_update
        if kind == "subagent_update":
            line = self._subagents.announce(line)
        return as_optional(line) if kind in OPTIONAL_KINDS else line

    def _write(self, updates: Updates, kinds: set[str], *, is_plain: bool) -> None:
        record = self._record
        if track(record, updates, kinds):
            self._journal.save_soon()
        lines = updates.lines
        if agent_id := record.run.agent_session_id:
            lines = [
                readdress(line, record.id) if route.params.session_id == agent_id else line
                for line, route in zip(lines, updates.routes, strict=True)
            ]
        self._journal.append(lines, plain=is_plain)
        if _awaits_progress(record) or _pi_turn(record) or not signs.KINDS.isdisjoint(kinds):
            self._look_for_signs(updates)

    def message(self, other: Other) -> None:
        record, message = self._record, other.message
        if message.method is None:
            self._handle(on.Responded(message.id, self._response(message)))
        elif message.is_request and message.method in ASK_METHODS:
            subagent = self._subagents.find(session_of(message.params))
            name = subagent.record.id if subagent else None
            self._handle(*asks.asked(self._host, self._journal, message, name))
        elif message.is_request:
            is_ours = session_of(message.params) == record.agent_id
            params = for_session(message.params, record.id) if is_ours else message.params
            recipient = self._followers.closest(self._sender())
            self._relays.start(self.channel, message, params, recipient)
        elif message.method == CANCEL_REQUEST:
            self._handle(*asks.withdrawn(record, cancelled_id(message)))
            self._relays.cancel(cancelled_id(message))
        elif message.method.startswith("_acphub/"):
            logger.debug("Ignored a notification that only the hub may send")
        elif (agent_id := session_of(message.params)) is None:
            self._followers.spread(bounded(other.line))
            if message.method == signs.QUOTA_UPDATE:
                self._handle(
                    *signs.in_quota_update(member(msgspec.json.decode(other.line), "params"))
                )
        elif self._process.ready:
            is_mapped = agent_id == record.run.agent_session_id
            line = readdress(other.line, record.id) if is_mapped else other.line
            self._journal.append([line], plain=True)

    def unreadable(self, line: Malformed) -> None:
        # Plain noise goes to the log alone. This was a message, so the history has a hole.
        if line.head.startswith(b"{") and b'"session' in line.head:
            text = f"Skipped a message from the agent: {line.reason[:200]}."
            entries.note(self._journal, text, "warning")

    def exited(self, exit: Exit) -> None:
        self._relays.cancel_all()
        self._on_exit()
        self._journal.after_commit(self.channel.process.release)

    def _response(self, message: Envelope) -> Response:
        if message.error:
            return Response(error=self.channel.explained(RpcError.of(message.error)).object)
        return Response(message.result.copy())

    def _look_for_signs(self, updates: Updates) -> None:
        record = self._record
        for line, route in zip(updates.lines, updates.routes, strict=True):
            kind = route.params.update.session_update
            if route.params.session_id != record.agent_id:
                continue
            if turn := _pi_turn(record):
                self._handle(*signs.in_pi_update(line, kind, turn.failure))
            elif kind in signs.KINDS:
                self._handle(*signs.in_update(line, self.channel.name))
            elif kind in PROGRESS and _awaits_progress(record):
                self._handle(on.Progressed())

    def _without_replay(self, updates: Updates) -> Updates:
        """An agent that restores a session says it all again. Only its commands are new."""
        # Its id for the session may be new, and not yet known to the hub.
        kept = [
            (readdress(line, self._record.id), route)
            for line, route in zip(updates.lines, updates.routes, strict=True)
            if route.params.update.session_update == "available_commands_update"
        ]
        self.replayed += len(updates.lines) - len(kept)
        return Updates([line for line, _ in kept], [route for _, route in kept])

    def _store_relayed(self, request_ids: list[RequestId]) -> None:
        self._process.relayed = request_ids
        self._journal.save()

    def _store_refusal(self, method: str, params: Raw, error: ErrorObject) -> None:
        asked = msgspec.json.decode(params) if params else None
        entries.emit(self._journal, RequestRefused(method, asked, error))


def _awaits_progress(record: Record) -> bool:
    return bool(record.limit) or any(steer.phase == "accepted" for steer in record.run.steers)


def _pi_turn(record: Record) -> Turn | None:
    """A turn of pi's that its model has to answer."""
    turn = record.run.turn if record.run.program == "pi-acp" else None
    return turn if turn and not is_command(turn.preview) else None


def _samples(routes: list[Route]) -> list[Route]:
    """A message's chunks all have the same route, so one can stand for them."""
    is_one = routes and routes[0] == routes[-1] and routes.count(routes[0]) == len(routes)
    return routes[:1] if is_one else routes
