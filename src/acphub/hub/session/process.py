"""The work on a session's agent process that its driver asks for: adopt, start, write to, stop."""

import contextlib
import logging
from collections.abc import Callable
from functools import partial

from acphub.hub import errors
from acphub.hub.agent.channel import Channel
from acphub.hub.agent.sessionless import Sessionless
from acphub.hub.capabilities import supports
from acphub.hub.clients.connection import Connection
from acphub.hub.session import entries
from acphub.hub.session import inputs as on
from acphub.hub.session.agent_output import AgentOutput
from acphub.hub.session.followers import Followers
from acphub.hub.session.host import Host
from acphub.hub.session.prompts import Prompts
from acphub.hub.session.restore import Restoring
from acphub.hub.session.setup import SessionSetup
from acphub.hub.session.steering import steering_request
from acphub.protocol import jsonrpc
from acphub.protocol.shapes import member
from acphub.store.journal import Journal
from acphub.store.records import Outgoing, Process

logger = logging.getLogger(__name__)

_NAMED_WORK = 10


def listed(work: list[str]) -> str:
    rest = len(work) - _NAMED_WORK
    return ", ".join(work[:_NAMED_WORK]) + (f", and {rest} more" if rest > 0 else "")


class SessionProcess:
    """It decides nothing. What the process does comes back to `handle` as inputs."""

    def __init__(
        self,
        host: Host,
        journal: Journal,
        followers: Followers,
        prompts: Prompts,
        handle: Callable[..., None],
        stop_reason: Callable[[], str],
    ) -> None:
        self._host = host
        self._journal = journal
        self._record, self._run = journal.record, journal.record.run
        self._followers = followers
        self._prompts = prompts
        self._handle = handle
        self._stop_reason = stop_reason
        self.setup = SessionSetup(journal, host.setups)
        self.channel: Channel | None = None

    @property
    def can_restart(self) -> bool:
        """A new process would have this one's context."""
        greeting = self.channel.greeting if self.channel else {}
        return not self._run.prompted or any(supports(greeting, way) for way in ("resume", "load"))

    async def own_work(self) -> list[str]:
        """What a stop would end: the servers and builds that it left running, and open calls."""
        channel, process = self.channel, self._run.process
        if not (channel and process) or channel.exit:
            return []
        programs = await channel.process.own_work()
        return programs + [call.title or "a tool call" for call in process.open_calls.values()]

    def attach(self, agent: Sessionless, *, is_ready: bool = False) -> Restoring:
        """Make a new agent this session's."""
        channel = agent.channel
        if channel.exit:
            raise channel.exit_error()
        greeting = {key: member(channel.greeting, key) for key in ("agentCapabilities", "_meta")}
        process = Process(
            channel.process.id,
            greeting,
            mcp_server_names=self.setup.server_names,
            additional_directories=self._run.additional_directories,
        )
        self._run.program, self._journal.source = channel.program, 0
        self.setup.keep_secrets(agent.launch)
        output = self._output(process)
        self.channel = output.channel = channel
        self._handle(on.Attached(process), *[on.Started()] * is_ready)
        agent.hand_over(output)
        request = agent.launch.with_servers(self.setup.request)
        return Restoring(self._journal, output, request, self._host.settings().limits)

    async def start(self, client: Connection | None, *, from_summary: bool) -> None:
        """Returns once the agent is ready. If it raises, no process is left."""
        record, pool = self._record, self._host.pool
        if record.agent is None:
            raise errors.failed("No agent is known for this session, so it can only be read.")
        self.setup.check_folder()
        launch = pool.launch(record.agent, await self.setup.environment(), self.setup.begin_start())
        capabilities = self._run.client_capabilities or (client.capabilities if client else {})
        async with pool.started(launch, record.cwd, client, capabilities) as agent:
            await self.attach(agent).reopen(from_summary=from_summary)
            if agent.channel.exit:
                raise agent.channel.exit_error()
        self.setup.note_losses()

    async def adopt(self) -> on.Started | on.Exited:
        """Take up the agent that an earlier hub left, and send what it was not yet told."""
        process, journal = self._run.process, self._journal
        assert process
        if process.additional_directories is None:
            process.additional_directories = self._run.additional_directories
        output = self._output(process)
        channel = output.channel = Channel(self._record.agent or "", output, journal.source)
        channel.greeting = process.capabilities
        if not (process.ready and await self._host.pool.adopt(channel, process.keeper)):
            return on.Exited(f"The agent {channel.name} was gone when the hub started again.")
        self.channel = channel
        channel.conceal(self.setup.secrets)
        for message in process.outgoing:
            if message.mark > channel.process.delivered and (line := self._line(message)):
                channel.process.send(line, message.mark)
        while process.relayed:
            error = errors.failed("The hub restarted before a client answered.")
            channel.process.send(jsonrpc.error_response(process.relayed.pop(), error))
        return on.Started()

    def deliver(self, message: Outgoing) -> None:
        """First stored, then sent. While a hub adopts the agent, storing it is enough."""
        process, channel = self._run.process, self.channel
        if process and channel and (line := self._line(message)):
            if channel.process.has_sent_all:
                delivered = channel.process.delivered
                process.outgoing = [each for each in process.outgoing if each.mark > delivered]
            self._journal.after_commit(partial(channel.process.send, line, message.mark))

    async def stop(self, channel: Channel) -> None:
        work = []
        # A hub that is out of file descriptors must still stop its agents.
        with contextlib.suppress(OSError, ImportError):
            work = await self.own_work() if channel is self.channel else []
        if work and channel.exit is None:
            text = f"The agent is stopped because {self._stop_reason()}. That also ends: "
            entries.note(self._journal, f"{text}{listed(work)}.", "warning")
        if channel.exit is None:
            await channel.process.stop()

    def _line(self, message: Outgoing) -> bytes | None:
        if message.line is not None:
            return message.line.encode()
        for steer in self._run.steers:
            if steer.request_id == message.mark:
                params = self._prompts.read(steer.id)
                return steering_request(message.mark, self._record.agent_id, params)
        turn = self._run.turn
        if turn is None or turn.request_id != message.mark:
            return None
        params = self._prompts.read(turn.id)
        blocks = [{"type": "text", "text": text} for text in self._run.prefaces[: turn.prefaces]]
        ours = {"sessionId": self._record.agent_id, "prompt": blocks + params["prompt"]}
        return jsonrpc.request(message.mark, "session/prompt", params | ours)

    def _output(self, process: Process) -> AgentOutput:
        on_exit = partial(self._exited, process)
        return AgentOutput(
            self._host, self._journal, process, self._followers, self._handle, self._sender, on_exit
        )

    def _sender(self) -> Connection | None:
        return self._prompts.senders.get(self._run.turn.id) if self._run.turn else None

    def _exited(self, process: Process) -> None:
        channel, self.channel = self.channel, None
        # Until it is ready, whoever starts it hears of the exit, and reports it.
        if channel and process.ready:
            if not (reason := self._stop_reason()):
                # Its stderr is for the session's history, which can be deleted.
                ending = channel.describe_exit().partition(". The end of its stderr")[0]
                logger.warning("Session %s: %s", self._record.id[:80], ending)
            self._handle(on.Exited(channel.describe_exit(reason)))
