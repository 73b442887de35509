"""The hub: the registry of sessions, and its start and end."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Callable, Coroutine
from pathlib import Path
from typing import Any, Protocol, TypeVar
from urllib.parse import quote
from weakref import WeakValueDictionary

from acphub.hub import errors
from acphub.hub.agent.pool import Pool
from acphub.hub.agent.setups import Setups
from acphub.hub.clients.connection import Connection
from acphub.hub.notify import Notifier
from acphub.hub.placing import Placer
from acphub.hub.services import Services
from acphub.hub.session import inputs as on
from acphub.hub.session.host import Host
from acphub.hub.session.session import Hooks, Session
from acphub.hub.settings import Settings
from acphub.hub.table import Methods
from acphub.protocol.events import now
from acphub.protocol.history import Behind
from acphub.protocol.jsonrpc import Json, RpcError
from acphub.store import catalogue
from acphub.store.journal import Journal
from acphub.store.store import Store
from acphub.transport.tasks import Tasks

logger = logging.getLogger(__name__)

T = TypeVar("T")

_LISTED_MATCHES = 5
_LAST_STEP_SECONDS = 5
# For the notify command of a turn that the stop itself ended.
_NOTIFY_SECONDS = 0.5


class Fleet(Protocol):
    async def forward(
        self, peer: str, session_id: str | None, method: str, params: Json, by: str
    ) -> Json:
        """Call `peer`. Returns once the local mirror has all that came before the response."""


class History(Protocol):
    async def priced(self) -> None:
        """Wait a moment, if some row's cost is behind its usage."""

    async def touching(self, path: str, seconds: float) -> tuple[list[int], Behind | None]:
        """The keys of the sessions that changed `path` or a file below it, as far as indexed."""


class Hub:
    """There is one `Session` object for each session in use, and this is the way to it.

    Features add their `methods`, `hooks` and `services` before `take_up_sessions`.
    """

    def __init__(
        self, store: Store, keepers: Path, settings: Callable[[], Settings], services: Services
    ) -> None:
        self.store = store
        self.settings = settings
        self.started_at = now()
        self.url = ""
        self.public_url: str | None = None
        self.methods = Methods()
        self.hooks = Hooks()
        self.placer = Placer()
        self.services = services
        self.fleet: Fleet | None = None
        self.history: History | None = None
        self.tasks = Tasks()
        self.setups = Setups(store)
        self.pool = Pool(store, keepers, settings, self.setups, self.tasks)
        self.connections: set[Connection] = set()
        #: Sessions being made, by their request's key.
        self.creating: dict[str, asyncio.Task[tuple[Session, Json]]] = {}
        #: Its result says whether the agents are to go on.
        self.stop_requested: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._stopping: on.HubStopping | None = None
        self._host = Host(store, settings, self.pool, self.setups, self.tasks)
        self._sessions: WeakValueDictionary[int, Session] = WeakValueDictionary()
        self._notifier = Notifier(self.tasks)
        self.hooks.notify.append(self._run_notify_command)
        store.on_problem = self._report_problem

    @property
    def is_stopping(self) -> bool:
        return self._stopping is not None

    @property
    def has_asks(self) -> bool:
        return bool(self._host.asking)

    def session(self, session_id: str) -> Session:
        """The session with exactly this id. Raises `RpcError`."""
        journal = self.store.open(session_id)
        if journal is None or journal.record.run.life == "creating":
            raise errors.no_session(session_id)
        return self.session_of(journal)

    def session_of(self, journal: Journal) -> Session:
        session = self._sessions.get(journal.key)
        if session is None:
            session = self._sessions[journal.key] = Session(self._host, self.hooks, journal)
            if self._stopping and not journal.record.peer:
                session.driver.handle(self._stopping)
        return session

    def sessions_in_use(self) -> list[Session]:
        """This hub's own sessions that are in memory, where changes may not yet be committed."""
        sessions = self._sessions.values()
        return [each for each in sessions if not (each.record.peer or each.journal.removed)]

    def session_asking(self, ask_id: str) -> Session | None:
        """Also one that is being made, which its question may hold up."""
        session_id = self._host.asking.get(ask_id)
        journal = None if session_id is None else self.store.open(session_id)
        return self.session_of(journal) if journal else None

    def sessions_asking(self) -> list[Session]:
        return [*{*filter(None, map(self.session_asking, self._host.asking))}]

    def resolve(self, reference: str) -> Session:
        """The session with this id or name, or the only one whose id starts so."""
        found = catalogue.matching(self.store.db, reference, _LISTED_MATCHES)
        if len(found) > 1:
            raise errors.invalid(
                f"{errors.quoted(reference)} fits several sessions, such as "
                f"{', '.join(map(errors.quoted, found))}. Give more of the id."
            )
        return self.session(found[0] if found else reference)

    def check_writable(self) -> None:
        self._host.check_writable()

    async def delete(self, session: Session, by: str = "hub", *, force: bool = False) -> None:
        self.check_writable()
        if not force:
            await session.check_deletion()
        await session.delete(by)

    def detached(self, work: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
        """Start `work` as the hub's own, so that it goes on whatever becomes of the caller."""
        task = asyncio.create_task(work)

        async def own() -> None:
            with contextlib.suppress(RpcError):  # That is for whoever awaits the result.
                await task

        self.tasks.start(own())
        return task

    async def finish(self, work: Coroutine[Any, Any, T]) -> T:
        """Await `work`, which goes on to its end even if the caller is cancelled."""
        return await asyncio.shield(self.detached(work))

    def request_stop(self, *, keep_agents: bool) -> None:
        if not self.stop_requested.done():
            self.stop_requested.set_result(keep_agents)

    async def take_up_sessions(self) -> None:
        """Adopt the agents that an earlier hub left, and go on with their queues."""
        journals = filter(None, map(self.store.open, catalogue.hosted(self.store.db)))
        sessions = [*map(self.session_of, journals)]
        for session in sessions:
            session.driver.handle(on.TakeUp())
        for session in sessions:
            await session.driver.until_adopted()
            # A fork that was cut short, or a deletion.
            if session.record.run.life in ("creating", "deleted"):
                self.tasks.start(session.delete("hub"))
        self.pool.stop_strays()
        if self.pool.running:
            logger.info("Running agents adopted: %d.", len(self.pool.running))

    async def wind_down(self, *, keep_agents: bool) -> None:
        """Start nothing more, and end the agents unless they are to go on."""
        sessions = self._begin_stopping(keep_agents)
        if not keep_agents:
            await asyncio.gather(
                self.pool.stop_sessionless(), *(each.until_stopped() for each in sessions)
            )
            self.setups.forget_all()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LAST_STEP_SECONDS):
                for session in sessions if not keep_agents else ():
                    await session.driver.until_no_turn()
                await self.store.write(lambda db: None)

    async def close(self) -> None:
        """End the hub's tasks, and leave the agents of sessions running."""
        self._begin_stopping(keep_agents=True)
        await self.tasks.finish(_NOTIFY_SECONDS)
        await self.pool.stop_sessionless()
        for channel in self.pool.running:
            channel.process.detach()

    def _begin_stopping(self, keep_agents: bool) -> list[Session]:
        self._stopping = self._stopping or on.HubStopping(keep_agents)
        sessions = self.sessions_in_use()
        for session in sessions:
            session.driver.handle(self._stopping)
        return sessions

    def _run_notify_command(self, session: Session, event: str, details: Json) -> None:
        if command := self.settings().notify:
            url = f"{self.public_url or self.url}/#/s/{quote(session.id, safe='@')}"
            self._notifier.notify(command, event, session.record, details | {"url": url})

    def _report_problem(self) -> None:
        for connection in self.connections:
            connection.report_problem(self.store.problem)


@contextlib.asynccontextmanager
async def open_hub(
    store: Store, keepers: Path, settings: Callable[[], Settings], services: Services
) -> AsyncIterator[Hub]:
    hub = Hub(store, keepers, settings, services)
    try:
        yield hub
    finally:
        await hub.close()
