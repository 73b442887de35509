"""All the agent processes of a hub: starting them, and remembering what each said of itself."""

import asyncio
import contextlib
import logging
import os
from collections.abc import AsyncIterator, Callable, Mapping
from pathlib import Path

import msgspec
from msgspec.structs import replace

from acphub.agents.process import AgentProcess, keeper_ids, stop_unclaimed
from acphub.agents.registry import AgentUnavailable, Launch
from acphub.hub import errors
from acphub.hub.agent import masks
from acphub.hub.agent.channel import Channel, Hung
from acphub.hub.agent.sessionless import Sessionless
from acphub.hub.agent.setups import Setups
from acphub.hub.capabilities import greeting_for_agent, offered_to_agents
from acphub.hub.clients.connection import Connection
from acphub.hub.settings import Settings
from acphub.protocol.jsonrpc import PROTOCOL_VERSION, Code, Json, RpcError
from acphub.protocol.logins import Login, Logins
from acphub.store.pages import digest
from acphub.store.store import Store
from acphub.transport.tasks import Tasks

logger = logging.getLogger(__name__)

# How much longer a start may take if npx has to download the agent first.
_DOWNLOAD_PATIENCE = 10
_SPARE_SECONDS = 60


class Spare(msgspec.Struct):
    """A client's agent that has no session: it is for logging in, and for the next session."""

    launch: Launch
    cwd: str
    starting: "asyncio.Task[Sessionless]"
    #: It was called, so it may hold a login that only this process knows.
    is_used: bool = False
    expiry: asyncio.TimerHandle | None = None


class Pool:
    """It knows each agent from its start to its exit, and owns those that have no session."""

    def __init__(
        self,
        store: Store,
        keepers: Path,
        settings: Callable[[], Settings],
        setups: Setups,
        tasks: Tasks,
    ) -> None:
        self._store = store
        self.keepers = keepers
        self._settings = settings
        self._setups = setups
        self._tasks = tasks
        #: Each gets the environment of an agent that is about to start.
        self.before_launch: list[Callable[[Mapping[str, str]], object]] = []
        self._spares: dict[Connection, Spare] = {}
        self._channels: set[Channel] = set()
        self._starting = 0
        self._strays_gone = asyncio.Event()

    @property
    def running(self) -> list[Channel]:
        self._channels = {channel for channel in self._channels if channel.exit is None}
        return [*self._channels]

    def launch(
        self, name: str | None, environment: Mapping[str, str], logins: Logins = ()
    ) -> Launch:
        settings = self._settings()
        if settings.mistake:
            raise errors.failed(settings.mistake, "agent_unavailable")
        try:
            return replace(settings.registry.launch(name, environment), logins=logins)
        except AgentUnavailable as error:
            raise errors.failed(str(error), "agent_unavailable") from None

    async def launch_for(self, client: Connection, name: str | None = None) -> Launch:
        """The client's own agent, or the one named, with the client's environment and logins."""
        launch = self.launch(name or client.agent, await self._setups.environment_of(client))
        return replace(launch, logins=client.logins_for(launch.name))

    async def greeting(self, client: Connection) -> Json:
        """What the client's agent answers to `initialize`. Starts it only if that is not known."""
        launch = await self.launch_for(client)
        if known := self._store.memo(_greeting_key(launch, client.capabilities)):
            return msgspec.json.decode(known, type=Json)
        return (await asyncio.shield(self._spare(client, launch).starting)).channel.greeting

    async def spare_channel(self, client: Connection) -> Channel:
        """The agent that takes this client's requests outside a session."""
        spare = self._spare(client, await self.launch_for(client))
        spare.is_used = True
        self._keep_spare(client, spare, self._settings().limits.idle_seconds)
        return (await asyncio.shield(spare.starting)).channel

    def take_logins(self, client: Connection, channel: Channel, logins: Logins) -> None:
        """These are now the client's logins, and those of `channel`, which was its spare."""
        client.logins = {channel.name: logins}
        if spare := self._spares.get(client):
            is_it = spare.starting.done() and not _is_dead(spare)
            if is_it and spare.starting.result().channel is channel:
                spare.launch = replace(spare.launch, logins=logins)
            else:
                self._drop_spare(client, spare)

    @contextlib.asynccontextmanager
    async def started(
        self, launch: Launch, cwd: str, client: Connection | None, capabilities: Json
    ) -> AsyncIterator[Sessionless]:
        """An initialized agent, which is stopped again if the block fails.

        An editor on this machine then gets another one started, for its next session.
        """
        spare = self._spares.get(client) if client else None
        if client and spare and _serves(spare, launch, cwd):
            del self._spares[client]
            self._keep_spare(client, spare, 0)
            agent = await spare.starting
            agent.launch = launch
        else:
            if client and spare and not spare.is_used:
                await self._drop_spare(client, spare)
            agent = await self._start(launch, cwd, client, capabilities)
        async with _stopped_on_failure(agent.channel):
            yield agent
        if client and client.view.condensed and client.environment is not None:
            self._keep_ready(client, launch.name, cwd)

    async def adopt(self, channel: Channel, keeper: str) -> bool:
        process = await AgentProcess.adopt(self.keepers, keeper, channel.offset, channel)
        if process:
            channel.process = process
            self._channels.add(channel)
        return process is not None

    def stop_strays(self) -> None:
        """End the agents that an earlier hub left and no session has claimed."""
        claimed = {channel.process.id for channel in self._channels}
        strays = set(keeper_ids(self.keepers)) - claimed

        async def stop() -> None:
            try:
                await asyncio.gather(*(stop_unclaimed(self.keepers, each) for each in strays))
            finally:
                self._strays_gone.set()

        self._tasks.start(stop())

    async def stop_sessionless(self) -> None:
        """No later hub would adopt them."""
        channels = [each for each in self.running if isinstance(each.receiver, Sessionless)]
        await asyncio.gather(*(channel.process.stop() for channel in channels))

    async def _start(
        self, launch: Launch, cwd: str, client: Connection | None, capabilities: Json
    ) -> Sessionless:
        limits = self._settings().limits
        # A stray may have the very session open that this agent is to restore.
        await self._strays_gone.wait()
        if not self._room():
            await self._drop_one_unused()
        if not self._room():
            raise errors.over_limit(
                f"{limits.max_agents} agents are running, which is the limit. Close a session with "
                "`acphub close`, or raise limits.max_agents in config.toml."
            )
        for hook in self.before_launch:
            hook(launch.env)
        agent = Sessionless(launch, client)
        channel = agent.channel = Channel(launch.name, agent)
        channel.login_hint = launch.login_hint
        channel.is_for_editor = bool(client and client.view.condensed)
        self._starting += 1
        try:
            channel.process = await AgentProcess.start(self.keepers, launch, cwd, channel)
        except AgentUnavailable as error:
            raise errors.failed(str(error), "agent_unavailable") from None
        finally:
            self._starting -= 1
        self._channels.add(channel)
        channel.conceal(masks.of_launch(launch.env, launch.logins))
        async with _stopped_on_failure(channel):
            params = greeting_for_agent(client.initialize_params if client else {}, capabilities)
            patience = limits.start_seconds * (_DOWNLOAD_PATIENCE if launch.downloads else 1)
            channel.greeting = await channel.request("initialize", params, patience, dict)
            if (version := channel.greeting.get("protocolVersion")) != PROTOCOL_VERSION:
                raise errors.failed(
                    f"The agent {launch.name} speaks ACP version {version!r:.20}, and acphub "
                    f"speaks {PROTOCOL_VERSION}. Use a version of the agent that does.",
                    "agent_unavailable",
                )
            for login in launch.logins:
                await _repeat(login, channel, limits.start_seconds)
        greeting, key = msgspec.json.encode(channel.greeting), _greeting_key(launch, capabilities)
        if greeting != self._store.memo(key):
            self._store.set_memo(key, greeting)
        return agent

    def _spare(self, client: Connection, launch: Launch) -> Spare:
        earlier = self._spares.get(client)
        if earlier and earlier.launch.name == launch.name and not _is_dead(earlier):
            return earlier
        folders = ((client.environment or {}).get("PWD", ""), os.path.expanduser("~"), "/")
        cwd = next(folder for folder in folders if os.path.isabs(folder) and os.path.isdir(folder))
        if earlier:
            self._drop_spare(client, earlier)
        starting = asyncio.create_task(self._start(launch, cwd, client, client.capabilities))
        return self._add_spare(client, Spare(launch, cwd, starting), _SPARE_SECONDS)

    def _keep_ready(self, client: Connection, name: str, cwd: str) -> None:
        seconds = self._settings().limits.ready_seconds
        if not seconds or client.is_closed or client in self._spares or self._room() < 2:
            return
        with contextlib.suppress(RpcError):  # The next session reports it.
            launch = self.launch(name, client.environment or {}, client.logins_for(name))
            starting = asyncio.create_task(self._start_warm(launch, cwd, client))
            self._add_spare(client, Spare(launch, cwd, starting), seconds)

    async def _start_warm(self, launch: Launch, cwd: str, client: Connection) -> Sessionless:
        agent = await self._start(launch, cwd, client, client.capabilities)
        if agent.channel.program == "OpenCode":
            # It loads a project at the first request about a session in it, even an unknown one.
            unknown = {"sessionId": "ses_none", "cwd": cwd, "mcpServers": []}
            agent.channel.call("session/resume", unknown, lambda reply: None)
        return agent

    def _room(self) -> int:
        return max(self._settings().limits.max_agents - len(self.running) - self._starting, 0)

    async def _drop_one_unused(self) -> None:
        """An agent that is only kept ready gives way to one that is needed."""
        for client, spare in self._spares.items():
            if spare.starting.done() and not (spare.is_used or _is_dead(spare)):
                await self._drop_spare(client, spare)
                return

    def _add_spare(self, client: Connection, spare: Spare, seconds: float) -> Spare:
        def closed() -> None:
            if latest := self._spares.get(client):
                self._drop_spare(client, latest)

        def started(_: object) -> None:
            if not spare.is_used:
                self._keep_spare(client, spare, seconds)

        self._spares[client] = spare
        client.on_close.append(closed)
        spare.starting.add_done_callback(started)
        return spare

    def _keep_spare(self, client: Connection, spare: Spare, seconds: float) -> None:
        if spare.expiry:
            spare.expiry.cancel()
        if self._spares.get(client) is spare:
            loop = asyncio.get_running_loop()
            spare.expiry = loop.call_later(seconds, self._drop_spare, client, spare)

    def _drop_spare(self, client: Connection, spare: Spare) -> "asyncio.Future[None]":
        is_kept = self._spares.get(client) is spare
        if is_kept:
            del self._spares[client]
            self._keep_spare(client, spare, 0)

        async def stop() -> None:
            if not is_kept:
                return
            spare.starting.cancel()
            await asyncio.wait([spare.starting])
            if not _is_dead(spare):
                await spare.starting.result().channel.process.stop()

        return asyncio.shield(self._tasks.start(stop()))


def _greeting_key(launch: Launch, capabilities: Json) -> str:
    """An agent's answer, such as its ways to log in, depends on what it is offered."""
    offered = msgspec.json.encode(offered_to_agents(capabilities), order="sorted").decode()
    return "greeting:" + digest(launch.name, offered, *launch.argv).hex()


async def _repeat(login: Login, channel: Channel, seconds: float) -> None:
    """An agent that refuses a bare login may have it already, and else says so later."""
    try:
        await channel.request(login.method, login.params, seconds, dict)
    except RpcError as error:
        if error.reason or not login.is_bare:
            raise


def _is_dead(spare: Spare) -> bool:
    task = spare.starting
    if not task.done():
        return False
    return task.cancelled() or bool(task.exception() or task.result().channel.exit)


def _serves(spare: Spare, launch: Launch, cwd: str) -> bool:
    has = spare.launch
    if any(getattr(has, it) != getattr(launch, it) for it in ("name", "argv", "env", "logins")):
        return False
    if _is_dead(spare):
        # An agent that just hung gives its error again, without a second wait.
        error = None if spare.starting.cancelled() else spare.starting.exception()
        return isinstance(error, Hung)
    return spare.is_used or spare.cwd == cwd


@contextlib.asynccontextmanager
async def _stopped_on_failure(channel: Channel) -> AsyncIterator[None]:
    try:
        yield
    except BaseException as error:
        try:
            await channel.process.stop()
        except asyncio.CancelledError:
            await channel.process.stop()  # Its session must not get another before it has ended.
            raise
        if isinstance(error, RpcError) and error.code == Code.AUTH_REQUIRED:
            raise channel.explained(error) from None
        if isinstance(error, RpcError) and error.reason == "agent_exited":
            advice = "Run its command by hand, or `acphub doctor`, to see what it needs."
            raise errors.failed(f"{error.message}\n{advice}", error.reason) from None
        raise
