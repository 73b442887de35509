"""A session in use: its journal, its followers, and the parts that run it."""

import asyncio
from functools import partial
from typing import TYPE_CHECKING

from acphub.hub.asks import Asks
from acphub.hub.runner import Runner
from acphub.hub.turns import Turns
from acphub.protocol.events import Event, Noted, event_line, now
from acphub.protocol.jsonrpc import Json
from acphub.protocol.rows import Status
from acphub.protocol.updates import update_line
from acphub.store.journal import Journal

if TYPE_CHECKING:
    from acphub.hub.connection import Connection
    from acphub.hub.hub import Hub
    from acphub.hub.subscription import Subscription

# Long enough for an agent to end a cancelled turn tidily, and save its own transcript.
_CLOSE_GRACE_SECONDS = 2


class Session:
    """Get one from `Hub.session`. It lives while something follows it or runs in it."""

    def __init__(self, hub: "Hub", journal: Journal) -> None:
        self.hub = hub
        self.journal = journal
        self.record = journal.record
        self.id = journal.record.id
        self.subscriptions: dict[Connection, Subscription] = {}
        self.runner = Runner(self)
        self.turns = Turns(self)
        self.asks = Asks(self)
        status = self.record.status
        self._at_rest: Status = status if status in ("failed", "closed") else "idle"

    @property
    def is_busy(self) -> bool:
        return self.record.status in ("running", "waiting")

    def emit(self, *events: Event) -> None:
        self.journal.append([event_line(self.id, event) for event in events], plain=False)

    def note(self, text: str, level: str = "info") -> None:
        self.emit(Noted(text, level))

    def announce(self, update: Json) -> None:
        """Journal an update of the hub's own making."""
        self.journal.append([update_line(self.id, update)], plain=True)

    def refresh(self, at_rest: Status | None = None) -> None:
        """Work out the status and save the record. `at_rest` is the status while nothing runs."""
        if self._at_rest != "closed":
            self._at_rest = at_rest or self._at_rest
        is_running = self.turns.current is not None or bool(self.record.hosting.queue)
        status = "waiting" if self.asks.open else "running" if is_running else self._at_rest
        if status != self.record.status:
            self.record.status, self.record.updated_at = status, now()
        self.journal.save()
        self.runner.watch_for_idleness()

    def reopen(self) -> None:
        self._at_rest = "idle"

    def notify(self, event: str, details: Json) -> None:
        """Run the user's command, once what it tells of is committed."""
        if command := self.hub.settings().notify:
            run = partial(self.hub.notifier.notify, command, event, self.record, details)
            self.journal.after_commit(run)

    def close(self, by: str) -> "asyncio.Task[None]":
        """End all work now, and stop the agent. A later prompt opens the session again."""
        self.turns.withdraw_all(by)
        self.turns.cancel_current(by)
        self.asks.cancel_all(by)
        self.refresh("closed")
        return self.hub.detached(self.runner.stop("the session was closed", _CLOSE_GRACE_SECONDS))
