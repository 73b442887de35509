"""The subagents that a session's agent announces. Each is a session, with a journal of its own.

Their output comes through the parent's process. The parent's journal notes where each run of it
came, so that an editor gets all in the agent's order from one cursor.
"""

import re

import msgspec

from acphub.hub.agent.output import Route, Updates
from acphub.hub.session import entries
from acphub.hub.session.tracking import TITLE_CHARACTERS, track
from acphub.protocol import jsonrpc
from acphub.protocol.addressing import readdress
from acphub.protocol.events import SubagentWrote
from acphub.protocol.shapes import member
from acphub.protocol.text import one_line
from acphub.store.batches import batches_of
from acphub.store.journal import Journal
from acphub.store.pages import digest
from acphub.store.records import OpenCall, Record
from acphub.store.store import Store

# For each process. Past it, an agent's further subagents stay in its own journal.
_MAX_ANNOUNCED = 10_000
_TOOL_KINDS = {"tool_call", "tool_call_update"}


class Subagents:
    """A subagent keeps the agent's id for it unless that is taken. One's own are its siblings."""

    def __init__(self, store: Store, parent: Journal) -> None:
        self._store = store
        self._parent = parent
        self._announced = 0

    def find(self, agent_id: str | None) -> Journal | None:
        for session_id in (agent_id, self._other_id(agent_id)) if agent_id else ():
            journal = self._store.open(session_id)
            if journal and journal.record.parent == self._parent.record.id:
                return journal
        return None

    def announce(self, line: bytes) -> bytes:
        """Take a `subagent_update`. Returns it with the hub's id for the subagent."""
        message = msgspec.json.decode(line)
        update = member(message, "params", "update")
        agent_id = update.get("sessionId")
        if not isinstance(agent_id, str) or not (
            journal := self.find(agent_id) or self._add(agent_id)
        ):
            return line
        record = journal.record
        if isinstance(title := update.get("title"), str):
            record.title = one_line(title, TITLE_CHARACTERS)
            journal.save()
        # In one transaction with the subagent's record, so that a crash keeps both or neither.
        self._parent.save()
        if (process := self._parent.record.run.process) and "state" in update:
            # As long as it works, the parent's agent is not idle.
            if member(update, "state").get("state") in ("running", "requires_action"):
                process.open_calls[record.id] = OpenCall("think", record.title)
            else:
                process.open_calls.pop(record.id, None)
        if record.id == agent_id:
            return line
        update["sessionId"] = record.id
        return jsonrpc.notification(message["method"], message["params"])

    def write(self, journal: Journal, lines: list[bytes], routes: list[Route]) -> None:
        """Neighbouring updates of one subagent."""
        record, kinds = journal.record, {route.params.update.session_update for route in routes}
        if track(record, Updates(lines, routes), kinds):
            journal.save_soon()
        # Its permissions are asked in the parent, whose policy needs to know the calls.
        calls = [
            at for at, it in enumerate(routes) if it.params.update.session_update in _TOOL_KINDS
        ]
        of_calls = Updates([lines[at] for at in calls], [routes[at] for at in calls])
        if track(self._parent.record, of_calls, kinds & _TOOL_KINDS):
            self._parent.save_soon()
        if record.run.agent_session_id:
            lines = [readdress(line, record.id) for line in lines]
        runs = [*batches_of(lines, journal.end)]
        journal.append(lines)
        for run in runs:
            entries.emit(self._parent, SubagentWrote(record.id, run.position, run.end))

    def _add(self, agent_id: str) -> Journal | None:
        parent, other_id = self._parent.record, self._other_id(agent_id)
        is_fit = agent_id.isprintable() and "@" not in agent_id and not self._store.open(agent_id)
        if not agent_id or self._announced >= _MAX_ANNOUNCED or self._store.open(other_id):
            return None
        self._announced += 1
        record = Record(
            id=agent_id if is_fit else other_id,
            cwd=parent.cwd,
            agent=parent.agent,
            parent=parent.id,
        )
        record.run.agent_session_id = None if is_fit else agent_id
        return self._store.create(record)

    def _other_id(self, agent_id: str) -> str:
        stem = re.sub(r"[^A-Za-z0-9_.-]", "-", agent_id)[:64]
        return f"{stem}-{digest(self._parent.record.id, agent_id).hex()[:8]}"
