"""A session's agent process: adopting it, starting it when needed, and stopping it."""

import asyncio
import contextlib
import logging
from collections.abc import Coroutine
from functools import partial
from typing import TYPE_CHECKING

from acphub.hub import errors
from acphub.hub.capabilities import member, supports
from acphub.hub.channel import Channel
from acphub.hub.intake import Intake
from acphub.hub.lobby import Lobby
from acphub.hub.restore import restart_agent
from acphub.protocol import jsonrpc
from acphub.protocol.jsonrpc import Json
from acphub.store.records import Outgoing, Process

if TYPE_CHECKING:
    from acphub.hub.connection import Connection
    from acphub.hub.session import Session

logger = logging.getLogger(__name__)


class Runner:
    def __init__(self, session: "Session") -> None:
        self._session = session
        self._journal = session.journal
        self._hosting = session.record.hosting
        self.channel: Channel | None = None
        #: Why the hub is stopping the agent, as the end of "was stopped because".
        self.stop_reason = ""
        self._changing = asyncio.Lock()
        self._starts: set[asyncio.Task[None]] = set()
        self._idle_timer: asyncio.TimerHandle | None = None

    @property
    def agent_id(self) -> str:
        """The session's id as the agent knows it."""
        return self._hosting.agent_session_id or self._session.id

    @property
    def is_ready(self) -> bool:
        process = self._hosting.process
        if self.channel is None or self.channel.process.stopping or self.stop_reason:
            return False
        return bool(process and process.ready)

    @property
    def can_be_stopped(self) -> bool:
        """The agent has nothing to do, and would lose nothing by starting again."""
        if self.channel is None or self._session.is_busy:
            return False
        can_restore = any(supports(self.channel.greeting, way) for way in ("resume", "load"))
        return can_restore or not self._hosting.prompted

    @property
    def setup(self) -> Json:
        """`mcpServers` and the like for the next start. They may hold secrets: never stored."""
        return self._session.hub.setups.get(self._session.id, {})

    def attach(self, lobby: Lobby, *, ready: bool) -> Process:
        """Make a new agent this session's."""
        channel = lobby.channel
        if channel.exit:
            raise channel.exit_error()
        capabilities = {"agentCapabilities": member(channel.greeting, "agentCapabilities")}
        process = Process(channel.process.id, capabilities, ready, asks=self._session.asks.open)
        if self.setup.get("mcpServers"):
            process.mcp_server_names = self._hosting.mcp_server_names
        self._hosting.process = process
        self._journal.source = 0
        intake = Intake(self._session, process)
        self.channel = intake.channel = channel
        self._session.hub.hosting.add(self._session)
        lobby.hand_over(intake)
        self._session.refresh()
        return process

    async def adopt(self) -> None:
        """Take up the agent that an earlier hub left, and what it was not yet told."""
        session, process = self._session, self._hosting.process
        if process is None:
            return
        if self._journal.end <= process.position:
            self._journal.source = process.offset
        intake = Intake(session, process)
        channel = intake.channel = Channel(session.record.agent or "", intake, self._journal.source)
        channel.greeting = process.capabilities
        if not (process.ready and await session.hub.launcher.adopt(channel, process.keeper)):
            self.exited(f"The agent {channel.name} was gone when the hub started again.")
            return
        self.channel = channel
        session.hub.hosting.add(session)
        for outgoing in process.outgoing:
            if outgoing.mark <= channel.process.delivered:
                continue
            if outgoing.line is not None:
                channel.process.send(outgoing.line.encode(), outgoing.mark)
            elif process.turn:
                prompt = session.turns.agent_request(session.turns.stored_prompt(process.turn))
                channel.process.send(prompt, outgoing.mark)
        while process.relayed:
            error = errors.failed("The hub restarted before a client answered.")
            channel.process.send(jsonrpc.error_response(process.relayed.pop(), error))
        if session.turns.is_cancelled:
            session.turns.watch_cancel()

    async def running(self, client: "Connection | None", *, from_summary: bool = False) -> Channel:
        """The agent, started again with the session's context if need be. Raises `RpcError`."""
        if not self.is_ready:
            start = asyncio.create_task(self._start(client, from_summary))
            self._starts.add(start)
            try:
                await start
            except asyncio.CancelledError:
                if (waiter := asyncio.current_task()) and waiter.cancelling():
                    raise
                raise errors.cancelled() from None
            finally:
                self._starts.discard(start)
        if self.channel is None:
            raise errors.failed("The agent exited as soon as it had started.", "agent_exited")
        self.watch_for_idleness()
        return self.channel

    def send_once(self, line: bytes, *, is_prompt: bool = False) -> None:
        """Tell the agent something exactly once, even if the hub dies: first store, then send."""
        process = self._hosting.process
        if process and self.channel:
            if self.channel.process.has_sent_all:
                delivered = self.channel.process.delivered
                process.outgoing = [each for each in process.outgoing if each.mark > delivered]
            process.marks += 1
            process.outgoing.append(Outgoing(process.marks, None if is_prompt else line.decode()))
            self._journal.save()
            self._journal.after_commit(partial(self.channel.process.send, line, process.marks))

    def stop(self, reason: str, grace_seconds: float = 0) -> Coroutine[None, None, None]:
        """No turn starts on this agent from now on. One that runs has `grace_seconds` to end."""
        for start in self._starts:
            start.cancel()
        if self.channel:
            self.stop_reason = reason
        return self._stop(self.channel, grace_seconds, {*self._starts})

    def stop_soon(self, reason: str) -> None:
        if self.channel:
            self.stop_reason = reason
            self._session.hub.tasks.start(self._stop(self.channel, 0, set()))

    def exited(self, description: str) -> None:
        session, process = self._session, self._hosting.process
        self.channel = None
        if process and process.ready and (process.turn or not self.stop_reason):
            logger.warning("Session %s: %s", session.id[:80], description)
            if process.cancelled or not process.turn:  # Otherwise the turn's error says it.
                session.note(description, "warning")
        session.asks.cancel_all("hub")
        advice = "The session's history is kept, and the next prompt starts the agent again."
        session.turns.fail(errors.failed(f"{description}\n{advice}", "agent_exited"))
        self._hosting.process, self.stop_reason = None, ""
        session.hub.hosting.discard(session)
        session.turns.advance()

    def watch_for_idleness(self) -> None:
        """Count from now towards stopping an agent that has nothing to do and can resume."""
        if self._idle_timer:
            self._idle_timer.cancel()
            self._idle_timer = None
        if self.channel and self.can_be_stopped:
            seconds = self._session.hub.settings().limits.idle_seconds
            loop = asyncio.get_running_loop()
            self._idle_timer = loop.call_later(seconds, self._stop_if_quiet, self.channel.received)

    def _stop_if_quiet(self, received: int) -> None:
        if self.channel and (self.channel.received != received or self.channel.is_called):
            self.watch_for_idleness()  # It works in the background.
        else:
            self.stop_soon("it was idle")

    async def _stop(
        self, channel: Channel | None, grace_seconds: float, starts: "set[asyncio.Task[None]]"
    ) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(grace_seconds):
                await self._session.turns.ended()
        if starts:
            await asyncio.wait(starts)
        if channel and channel.exit is None:
            await channel.process.stop()

    async def _start(self, client: "Connection | None", from_summary: bool) -> None:
        async with self._changing:
            if self.channel and not self.is_ready:
                await self.channel.process.stop()
            if self.channel is None:
                await restart_agent(self._session, client, from_summary)
