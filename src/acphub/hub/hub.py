"""The hub: what sessions and connections share, and its start and end."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Mapping
from pathlib import Path
from typing import Any, TypeAlias, TypeVar
from weakref import WeakValueDictionary

from acphub.hub import acp_methods, admin_methods, errors, session_methods
from acphub.hub.connection import Connection
from acphub.hub.creation import Made
from acphub.hub.launcher import Launcher
from acphub.hub.methods import Methods
from acphub.hub.notify import Notifier
from acphub.hub.peers import Peers
from acphub.hub.session import Session
from acphub.hub.settings import Settings
from acphub.protocol import jsonrpc
from acphub.protocol.events import now
from acphub.protocol.jsonrpc import Envelope, Json, RpcError
from acphub.protocol.notices import REMOVED
from acphub.store import catalogue
from acphub.store.store import Store
from acphub.transport.outbox import Outbox
from acphub.transport.peer import Grant, Peer, Refused
from acphub.transport.tasks import Tasks

logger = logging.getLogger(__name__)

T = TypeVar("T")

#: Runs before a turn, and before anything else starts a session's agent. It may raise `RpcError`.
#: The connection is the one whose environment the agent gets, if any.
Hook: TypeAlias = Callable[[Session, Connection | None], Awaitable[object]]

MAX_CONNECTIONS = 1024
_LISTED_MATCHES = 5
_LAST_COMMIT_SECONDS = 5
# For the notify command of a turn that the stop itself ended.
_NOTIFY_SECONDS = 0.5


class Hub:
    def __init__(self, store: Store, keepers: Path, settings: Callable[[], Settings]) -> None:
        self.store = store
        self.settings = settings
        self.started_at = now()
        self.url = ""
        self.public_url: str | None = None
        self.methods = Methods(
            acp_methods.methods | session_methods.methods | admin_methods.methods
        )
        self.before_turn: list[Hook] = []
        #: Each gets the environment of an agent that is about to start.
        self.before_launch: list[Callable[[Mapping[str, str]], object]] = []
        self.peers: Peers | None = None
        self.tasks = Tasks()
        self.launcher = Launcher(self, keepers)
        self.notifier = Notifier(self.tasks)
        self.connections: set[Connection] = set()
        #: The sessions whose agents run.
        self.hosting: set[Session] = set()
        #: The session of each open ask.
        self.asking: dict[str, Session] = {}
        #: See `Runner.setup`.
        self.setups: dict[str, Json] = {}
        #: Sessions being made, by their request's key.
        self.creating: dict[str, asyncio.Task[Made]] = {}
        self.is_stopping = False
        #: Its result says whether the agents are to go on.
        self.stop_requested: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        store.on_problem = self._report_problem
        self._sessions: WeakValueDictionary[int, Session] = WeakValueDictionary()

    def accept(self, peer: Peer, outbox: Outbox) -> Connection:
        if len(self.connections) >= MAX_CONNECTIONS:
            raise Refused(f"the hub has {MAX_CONNECTIONS} connections, which is its limit")
        connection = Connection(self, peer, outbox)
        self.connections.add(connection)
        return connection

    def session(self, session_id: str) -> Session:
        """The session with exactly this id. Raises `RpcError`."""
        journal = self.store.open(session_id)
        if journal is None:
            raise errors.no_session(session_id)
        session = self._sessions.get(journal.key)
        if session is None:
            session = self._sessions[journal.key] = Session(self, journal)
        return session

    def sessions_in_use(self) -> list[Session]:
        """This hub's own sessions that are in memory, where changes may not yet be committed."""
        sessions = self._sessions.values()
        return [each for each in sessions if not (each.record.peer or each.journal.removed)]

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
        if self.store.problem:
            raise errors.failed(self.store.problem, "store_unavailable")

    async def delete(self, session: Session, by: str = "hub") -> None:
        """Stop a session's agent, and remove all that the hub has of it."""
        self.check_writable()
        if session.record.peer:
            session.asks.mirror([])
        else:
            await session.close(by)
            # A prompt may have come in meanwhile.
            while session.is_busy or session.runner.channel:
                await session.close(by)
        self.setups.pop(session.id, None)
        notice = jsonrpc.notification(REMOVED, {"sessionId": session.id})
        for client, subscription in [*session.subscriptions.items()]:
            subscription.end()
            client.outbox.send(notice)
        await self.store.remove(session.journal)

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

    async def call(self, method: str, params: Json, label: str) -> Json:
        """Call a method from inside, as a network client would that follows and answers nothing.

        Cancelling this cancels the request.
        """
        outbox = Outbox()
        client = Connection(self, Peer(Grant(label), address=label), outbox)
        client.follows = client.answers_asks = False
        try:
            client.receive(jsonrpc.request(0, method, params))
            while True:
                reply = jsonrpc.decode_envelope((await outbox.take()).data)
                if isinstance(reply, Envelope) and reply.is_response:
                    break
        except asyncio.CancelledError:
            if not self.is_stopping:
                client.receive(jsonrpc.notification(jsonrpc.CANCEL_REQUEST, {"requestId": 0}))
            raise
        finally:
            client.closed()
        if reply.error:
            raise RpcError.of(reply.error)
        result: Json = jsonrpc.decode_params(reply.result, Json)
        return result

    def request_stop(self, *, keep_agents: bool) -> None:
        if not self.stop_requested.done():
            self.stop_requested.set_result(keep_agents)

    async def take_up_sessions(self) -> None:
        """Adopt the agents that an earlier hub left, and go on with their queues."""
        hosted = self.store.db.execute("SELECT id FROM sessions WHERE hosted").fetchall()
        sessions = [self.session(str(session_id)) for (session_id,) in hosted]
        await asyncio.gather(*(session.runner.adopt() for session in sessions))
        self.launcher.stop_strays()
        for session in sessions:
            session.turns.advance()
        if self.hosting:
            logger.info("Running agents adopted: %d.", len(self.hosting))

    async def wind_down(self, *, keep_agents: bool) -> None:
        """Start nothing more, and end the agents unless they are to go on."""
        self.is_stopping = True
        if not keep_agents:
            for session in self.hosting:
                session.runner.stop_reason = "the hub was stopped"
            await asyncio.gather(*(channel.process.stop() for channel in self.launcher.running))
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LAST_COMMIT_SECONDS):
                await self.store.write(lambda db: None)

    def _report_problem(self) -> None:
        for connection in self.connections:
            connection.report_problem()


@contextlib.asynccontextmanager
async def open_hub(
    store: Store, keepers: Path, settings: Callable[[], Settings]
) -> AsyncIterator[Hub]:
    """A hub. Leaving the block ends its tasks, and leaves the agents of sessions running."""
    hub = Hub(store, keepers, settings)
    try:
        yield hub
    finally:
        hub.is_stopping = True
        await hub.tasks.finish(_NOTIFY_SECONDS)
        in_sessions = {session.runner.channel for session in hub.hosting}
        spares = [channel for channel in hub.launcher.running if channel not in in_sessions]
        await asyncio.gather(*(channel.process.stop() for channel in spares))
        for channel in hub.launcher.running:
            channel.process.detach()
