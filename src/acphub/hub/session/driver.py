"""The only writer of a session: it feeds the machine its inputs, and carries out its commands."""

import asyncio
import contextlib
import itertools
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import Any, NamedTuple, assert_never

from acphub.hub import errors
from acphub.hub.agent.channel import Channel
from acphub.hub.agent.errand import Errand
from acphub.hub.clients.connection import Connection
from acphub.hub.session import commands as do
from acphub.hub.session import entries
from acphub.hub.session import inputs as on
from acphub.hub.session.followers import Followers
from acphub.hub.session.host import Host
from acphub.hub.session.process import SessionProcess, listed
from acphub.hub.session.prompts import Prompts
from acphub.hub.session.state import Machine, Ready, Stopping
from acphub.protocol.events import TurnWithdrawn
from acphub.protocol.jsonrpc import ErrorObject, Json, RpcError
from acphub.protocol.prompts import prompt_lines
from acphub.store.journal import Journal
from acphub.store.records import Response, Turn
from acphub.system import timeouts
from acphub.system.timeouts import Timer

logger = logging.getLogger(__name__)

# Long enough for an agent to end a cancelled turn tidily, and save its own transcript.
_GENTLE_SECONDS = 2


class Steps(NamedTuple):
    """What the features above the hub do around this session's turns. See `session.Hooks`."""

    before_agent: Callable[[], Awaitable[object]]
    before_turn: Callable[[Turn], Awaitable[object]]
    after_turn: Callable[[Turn], list[Awaitable[object]]]
    notify: Callable[[str, Json], object]


class Driver:
    """`handle` is synchronous, so an input and all that it causes commit as one.

    Whatever has to wait runs in a task of this session's, and ends in another input.
    """

    def __init__(self, host: Host, journal: Journal, followers: Followers, steps: Steps) -> None:
        self._host = host
        self._journal = journal
        self._followers = followers
        self._steps = steps
        self.machine = Machine(journal.record)
        self.prompts = Prompts(journal, host.store.db)
        self.process = SessionProcess(
            host, journal, followers, self.prompts, self.handle, self._stop_reason
        )
        self.new_ticket = itertools.count().__next__
        self._errands: dict[int, Errand] = {}
        self._inputs: deque[on.Input] = deque()
        self._tasks: set[asyncio.Task[None]] = set()
        self._starting: asyncio.Task[None] | None = None
        # A withdrawn prompt's steps may still run when the next one's are due.
        self._preparing = asyncio.Lock()
        self._timer: tuple[object, Timer] | None = None
        self._changed = asyncio.Event()
        followers.show(journal.record.asks)

    def handle(self, *inputs: on.Input) -> None:
        """Raises `RpcError` if the machine refuses one."""
        record, is_nested = self._journal.record, bool(self._inputs)
        self._inputs += inputs
        if is_nested or not inputs:
            return
        try:
            while self._inputs:
                commands = self.machine.handle(self._inputs[0])
                if self.machine.needs_saving:
                    self._journal.save()
                for command in commands:
                    try:
                        self._carry_out(command)
                    except Exception:  # The state has changed, so the rest must still follow.
                        logger.exception("Session %s: %s", record.id[:80], type(command).__name__)
                self._inputs.popleft()
        finally:
            self._inputs.clear()
        self._follow_state()

    def forward(self, errand: Errand, *, is_setting: bool) -> None:
        ticket = self.new_ticket()
        self._errands[ticket] = errand

        def release(_: object) -> None:
            del self._errands[ticket]
            self.handle(on.Release(ticket))

        errand.over.add_done_callback(release)
        try:
            self.handle(on.Forward(ticket, is_setting))
        except RpcError as error:
            errand.fail(error)

    async def until(self, holds: Callable[[], object]) -> None:
        """Wait for something to be true of the machine."""
        while not holds():
            await self._changed.wait()

    async def until_stopped(self) -> None:
        await self.until(lambda: not isinstance(self.machine.agent, Stopping))

    async def until_adopted(self) -> None:
        await self.until(lambda: self.process.channel or not self._journal.record.run.process)

    async def until_no_turn(self) -> None:
        await self.until(lambda: self.machine.turn is None)

    async def cancel_tasks(self) -> None:
        while self._tasks:
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks)

    def _carry_out(self, command: do.Command) -> None:
        journal, prompts = self._journal, self.prompts
        match command:
            case do.Write(event):
                entries.emit(journal, event)
            case do.WritePrompt(turn_id):
                if turn_ := self.machine.find(turn_id):
                    turn_.position = journal.end
                blocks = prompts.read(turn_id)["prompt"]
                journal.append(prompt_lines(journal.record.id, turn_id, blocks), plain=False)
                prompts.tell_inserted(turn_id)
            case do.WriteWithdrawal(turn_id, by):
                entries.emit(journal, TurnWithdrawn(turn_id, by, prompts.read(turn_id)["prompt"]))
            case do.Deliver(message):
                self.process.deliver(message)
            case do.Respond(turn_id, response):
                prompts.respond(turn_id, response)
            case do.Dismiss(turn_id, error):
                prompts.dismiss(turn_id, Response(error=error))
            case do.Notify(event_name, details):
                self._notify(event_name, details)
            case do.Prepare(turn):
                self._spawn(self._prepare(turn))
            case do.Finish(turn):
                if steps := self._steps.after_turn(turn):
                    self._spawn(self._finish(steps))
                else:
                    self.handle(on.Finished())
            case do.Adopt():
                self._spawn(self._adopt())
            case do.StartAgent(cause):
                self._start_agent(cause)
            case do.StopAgent(is_gentle):
                if self._starting:
                    self._starting.cancel()
                elif self.process.channel:
                    self._spawn(self._stop(self.process.channel, is_gentle))
            case do.SendErrand(ticket):
                assert self.process.channel
                # A prompt goes to the agent only once it is committed, and this must not pass it.
                journal.after_commit(partial(self._send_errand, ticket, self.process.channel))
            case do.FailErrand(ticket, error):
                self._errands[ticket].fail(RpcError.of(error))
            case _:
                assert_never(command)

    def _send_errand(self, ticket: int, channel: Channel) -> None:
        if errand := self._errands.get(ticket):
            errand.send(channel, self._journal.record.run.agent_session_id)
            # A setting that gets no answer must not keep the prompts back for ever.
            release = partial(self.handle, on.Release(ticket))
            timer = Timer(self._host.settings().limits.start_seconds, release)
            errand.over.add_done_callback(lambda _: timer.cancel())

    def _follow_state(self) -> None:
        record = self._journal.record
        for ask_id, ask in self._followers.show(record.asks).items():
            self._notify(
                "needs_person", {"ask": ask_id, "method": ask.method, "params": ask.params}
            )
        if record.is_hosted and not self._journal.removed:
            self._host.at_work.add(self)
        else:
            self._host.at_work.discard(self)
        self._set_timer()
        self._changed.set()
        self._changed.clear()

    def _notify(self, event: str, details: Json) -> None:
        self._journal.after_commit(partial(self._steps.notify, event, details))

    def _stop_reason(self) -> str:
        return self.machine.agent.reason if isinstance(self.machine.agent, Stopping) else ""

    def _spawn(self, work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        task = self._host.tasks.start(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _prepare(self, turn: Turn) -> None:
        async def steps() -> None:
            async with self._preparing:
                await self._restart_if_outdated()
                await self._steps.before_agent()
                self.process.setup.check_folder()
                if turn is self.machine.turn:
                    await self._steps.before_turn(turn)

        self.handle(on.Prepared(turn.id, await _error_of(steps())))

    async def _restart_if_outdated(self) -> None:
        """This ends no work. What was added waits for it, and what was taken away cannot."""
        setup, record = self.process.setup, self._journal.record
        reason, added = setup.restart_reason, " and ".join(setup.additions)
        if not (reason or (added and self.process.can_restart)):
            return
        if not (work := await self.process.own_work()):
            self.handle(on.Stop(reason or f"it has to start again to get new {added}"))
            await self.until_stopped()
        elif reason:
            raise errors.failed(
                f"The prompt was not sent. The agent has to start again because {reason}, and "
                f"that would end: {listed(work)}. Prompt again once that is over, or end it now "
                f"with `acphub close {record.name or record.id}`.",
                "busy",
            )
        else:
            text = f"The agent has work running, so it gets the new {added} once that has ended."
            entries.note(self._journal, text)

    async def _finish(self, steps: list[Awaitable[object]]) -> None:
        for step in steps:
            if error := await _error_of(step):
                entries.note(self._journal, error.message, "warning")
        self.handle(on.Finished())

    async def _adopt(self) -> None:
        try:
            self.handle(await self.process.adopt())
        except OSError as error:  # The hub listens only once every adoption has ended.
            self.handle(on.Exited(f"The hub could not take up the running agent: {error}."))

    def _start_agent(self, cause: Turn | int) -> None:
        turn = cause if isinstance(cause, Turn) else None
        client: Connection | None = (
            self._errands[cause].client
            if isinstance(cause, int)
            else self.prompts.senders.get(cause.id)
        )

        async def start() -> None:
            if turn is None:
                async with self._preparing:
                    await self._steps.before_agent()
            await self.process.start(client, from_summary=bool(turn and turn.from_summary))

        async def report() -> None:
            error = await _error_of(start())
            self._starting = None
            self.handle(on.NotStarted(error) if error else on.Started())

        def report_cancel(task: "asyncio.Task[None]") -> None:
            if task.cancelled():
                self._starting = None
                self.handle(on.NotStarted(errors.cancelled().object))

        self._starting = self._spawn(report())
        self._starting.add_done_callback(report_cancel)

    async def _stop(self, channel: Channel, is_gentle: bool) -> None:
        with contextlib.suppress(TimeoutError):
            async with timeouts.timeout(_GENTLE_SECONDS if is_gentle else 0):
                await self.until(lambda: not self._cancelling())
        await self.process.stop(channel)

    def _cancelling(self) -> Turn | None:
        turn = self.machine.turn
        return turn if turn and turn.phase == "cancelling" else None

    def _set_timer(self) -> None:
        """A turn's deadline stands. An idle agent's starts anew with every input."""
        deadline = self.machine.deadline
        if self._timer and deadline and self._timer[0] == deadline:
            return
        if self._timer:
            self._timer[1].cancel()
            self._timer = None
        channel = self.process.channel
        if deadline:
            seconds = self._host.settings().limits.cancel_seconds
            self._timer = deadline, Timer(seconds, partial(self.handle, on.Overdue(seconds)))
        elif channel and self._is_at_rest() and self.machine.is_hub_running:
            self._count_idle(channel, channel.received, self._host.settings().limits.idle_seconds)

    def _count_idle(self, channel: Channel, received: int, left: float) -> None:
        """A blank session is looked at on the way: editors open one for every new thread."""
        step = min(left, self._host.settings().limits.blank_seconds) if self._is_blank() else left

        def look() -> None:
            if self._is_blank() and self._is_left() and self.machine.is_idle:
                self._journal.record.archived = True  # A prompt brings it back.
                self.handle(on.Stop("it was never prompted"))
            elif left > step:
                self._count_idle(channel, received, left - step)
            else:
                self._spawn(self._stop_if_idle(channel, received))

        self._timer = channel, Timer(step, look)

    def _is_blank(self) -> bool:
        record, channel = self._journal.record, self.process.channel
        is_used = record.run.prompted or record.title or record.name or record.outcome
        return bool(channel and channel.is_for_editor and not is_used)

    def _is_left(self) -> bool:
        """Only editors still follow it, and each has opened another session since."""
        return all(
            client.view.condensed and [*client.subscriptions][-1] != self._journal.record.id
            for client in self._followers.subscriptions
        )

    def _is_at_rest(self) -> bool:
        is_ready = isinstance(self.machine.agent, Ready)
        return is_ready and self.process.can_restart and not self._journal.record.is_busy

    async def _stop_if_idle(self, channel: Channel, received: int) -> None:
        timer = self._timer
        has_work = not self.machine.is_idle or bool(await self.process.own_work())
        if timer is not self._timer:
            return
        if has_work or channel.received != received or channel.is_called:
            self._set_timer()
        else:
            self.handle(on.Stop("it was idle"))


async def _error_of(work: Awaitable[object]) -> ErrorObject | None:
    try:
        await work
    except RpcError as error:
        return error.object
    except Exception as error:
        logger.exception("A step around a turn failed")
        return errors.unexpected(error).object
    return None
