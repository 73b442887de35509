"""Every state of a session, its agent and its turns, and every transition. No I/O.

    session   creating ─> open <─> closed          any ─> deleted

    agent     Absent ─> Starting ─> Ready ─> Stopping ─> Absent
              Adopting ───────────────┘      any ─> Absent, when its process ends

    turn      held <─> queued ─> preparing ─> prepared ─> running ─> finishing ─> ended
                                                             └> cancelling ┘
              until it runs, a prompt can be withdrawn; one that cannot start fails as `finishing`

    steering  queued ─> offered ─> accepted ─> joined ─> ended, with the turn that it joined
              it goes back to the front of the queue if the agent does not take it, or drops it

`handle` first applies one input, then starts whatever has become possible (`_advance`), then works
out the status. The states of the session and its turns are in the `Record`, so they commit together
with what the commands journal. `check` has the invariants.
"""

import itertools
from collections.abc import Iterator
from typing import Literal, TypeAlias, assert_never

import msgspec

from acphub.hub import errors
from acphub.hub.session import commands as do
from acphub.hub.session import inputs as on
from acphub.hub.session import options
from acphub.hub.session.outcomes import CANCELLED, outcome_of, result_of, stop_reason_of
from acphub.hub.session.steering import can_steer, forgets_cancelled_turns, may_drop_steers
from acphub.hub.session.usage import meter_turn
from acphub.protocol import events, jsonrpc, permissions
from acphub.protocol.jsonrpc import Code, ErrorObject, Json, RpcError
from acphub.protocol.prompts import is_command
from acphub.protocol.rows import Status
from acphub.protocol.text import one_line
from acphub.store.records import Outgoing, Record, Response, Turn

_TITLE_CHARACTERS = 80
_QUOTA_EXCEEDED = -32003
_HUB_STOPPED = "the hub was stopped"
_DROPPED = "The turn ended before the agent took up the last prompt, which runs next."
_NOT_BEGUN = ("queued", "preparing", "prepared")
_WITH_AGENT = ("running", "cancelling")
_STEERING = ("offered", "accepted", "joined")


class Absent(msgspec.Struct, frozen=True):
    pass


class Adopting(msgspec.Struct, frozen=True):
    pass


class Starting(msgspec.Struct, frozen=True):
    pass


class Ready(msgspec.Struct, frozen=True):
    pass


class Stopping(msgspec.Struct, frozen=True):
    reason: str


Agent: TypeAlias = Absent | Adopting | Starting | Ready | Stopping


class _Errand(msgspec.Struct, frozen=True):
    is_setting: bool
    #: The prompt that came before it and was about to begin.
    after: str | None


def held_error(reason: str = "it follows a turn that did not succeed") -> RpcError:
    message = (
        f"The prompt was not run, and is held because {reason}. `acphub queue SESSION --resume` "
        "runs it, and `--clear` withdraws it. A new prompt runs at once."
    )
    return RpcError(Code.INTERNAL_ERROR, message, reason="held")


class Machine:
    """One session's state. Only its driver calls `handle`, and carries out all that it returns."""

    def __init__(self, record: Record) -> None:
        self._record = record
        self._run = record.run
        self.agent: Agent = Absent()
        if record.run.process:
            self.agent = Adopting()
        elif record.run.life == "creating":
            self.agent = Starting()
        self._hub: Literal["running", "restarting", "stopped"] = "running"
        #: Errands that the agent has not been sent, in order of arrival.
        self._errands: dict[int, _Errand] = {}
        #: Reservations and unanswered settings. No turn prepares or begins while there is one.
        self._blockers: set[int] = set()
        self._commands: list[do.Command] = []
        #: Whether the last input may have changed the record.
        self.needs_saving = False

    @property
    def turn(self) -> Turn | None:
        """The one that has left the queue."""
        return self._run.turn

    @property
    def unended(self) -> list[Turn]:
        return [*filter(None, [self._run.turn]), *self._run.steers, *self._run.queue]

    @property
    def next_to_begin(self) -> Turn | None:
        """The prompt whose agent is being got ready, if no turn runs."""
        turn = self._run.turn or next(self._queued(), None)
        return turn if turn and turn.phase in _NOT_BEGUN else None

    @property
    def is_hub_running(self) -> bool:
        return self._hub == "running"

    @property
    def is_idle(self) -> bool:
        """The agent is ready, and as far as the hub knows has nothing to do."""
        process = self._run.process
        has_open = process and (process.asks or process.open_calls or process.relayed)
        has_work = self._record.is_busy or self._errands or self._blockers or has_open
        return isinstance(self.agent, Ready) and not has_work

    @property
    def deadline(self) -> object:
        """Names what the agent has only so long for, if anything. Then comes `Overdue`."""
        turn = self._turn_in("cancelling")
        turn = turn or (self._turn_in("finishing") if self._steers_in("offered") else None)
        return (turn.id, turn.phase) if turn else None

    def is_undecided(self, prompt: Turn) -> bool:
        """It may yet join the turn that is under way."""
        is_waiting = prompt.phase == "offered" or (prompt.now and prompt.phase == "queued")
        return is_waiting and self._run.turn is not None and self.find(prompt.id) is prompt

    def find(self, turn_id: str) -> Turn | None:
        return next((turn for turn in self.unended if turn.id == turn_id), None)

    def handle(self, happened: on.Input) -> list[do.Command]:
        """Raises `RpcError` for a request that is refused, and then nothing has changed."""
        self._commands = []
        was_hosted, life = self._record.is_hosted, self._run.life
        self._apply(happened)
        self._advance()
        if (status := self._status()) != self._record.status:
            self._record.status, self._record.updated_at = status, events.now()
            self._record.archived &= status not in ("running", "waiting")
        is_active = was_hosted or self._record.is_hosted or bool(self._commands)
        self.needs_saving = life != self._run.life or (
            is_active and not self._only_passed(happened)
        )
        return self._commands

    def check(self) -> None:
        """Assert what holds after every input."""
        run, agent, turn = self._run, self.agent, self._run.turn
        assert len({each.id for each in self.unended}) == len(self.unended)
        assert all(each.phase in ("queued", "held") for each in run.queue)
        assert all(turn and each.phase in _STEERING for each in run.steers)
        assert turn is None or turn.phase not in ("queued", "held", *_STEERING)
        assert turn is None or (turn.response is not None) == (turn.phase == "finishing")
        if turn and turn.phase in _WITH_AGENT:
            assert run.process and run.process.ready and not isinstance(agent, Absent | Starting)
        if turn and turn.phase == "cancelling":
            assert not self._record.asks
        if isinstance(agent, Absent):
            assert run.process is None
        if isinstance(agent, Ready):
            assert run.process and run.process.ready
        if run.life in ("closed", "deleted"):
            assert isinstance(agent, Absent | Stopping) and not (run.queue or self._errands)
        if self._hub == "stopped":
            assert isinstance(agent, Absent | Stopping) and self.next_to_begin is None
        assert self._record.status == self._status()

    def _apply(self, happened: on.Input) -> None:
        match happened:
            case on.Submit(turn, limit):
                self._submit(turn, limit)
            case on.Cancel(turns, by):
                self._cancel([turn for turn in self.unended if turn.id in turns], by)
            case on.Leave(turns, by):
                own = [turn for turn in self.unended if turn.id in turns]
                is_guest = self._run.turn not in own
                self._cancel([it for it in own if not (is_guest and it.phase in _STEERING)], by)
            case on.Resume(by):
                self._resume(by)
            case on.Close(by):
                self._close("closed", by)
            case on.Delete(by):
                self._close("deleted", by)
            case on.Answer(ask, result, by, rule):
                self._settle(ask, result, by, rule)
            case on.Forward(ticket, is_setting):
                self._reopen()
                earlier = self.next_to_begin
                self._errands[ticket] = _Errand(is_setting, earlier.id if earlier else None)
            case on.Reserve(ticket):
                if self._record.is_busy:
                    raise errors.in_a_turn()
                self._blockers.add(ticket)
            case on.Release(ticket):
                self._errands.pop(ticket, None)
                self._blockers.discard(ticket)
            case on.Created():
                if self._run.life == "creating":
                    self._run.life = "open"
            case on.TakeUp():
                self._take_up()
            case on.HubStopping(keeps_agents):
                self._hub_stopping(keeps_agents)
            case on.Prepared(turn_id, error):
                self._prepared(turn_id, error)
            case on.Finished():
                self._end()
            case on.Overdue(seconds):
                self._overdue(seconds)
            case on.Stop(reason):
                self._stop(reason)
            case on.Attached(process):
                self._run.process = process
            case on.Started():
                self._started()
            case on.NotStarted(error):
                self._not_started(error)
            case on.Exited(description):
                self._exited(description)
            case on.Responded(request_id, response):
                self._responded(request_id, response)
            case on.Limited(text):
                self._limited(text)
            case on.Progressed():
                self._record.limit = None
                for steer in self._steers_in("accepted"):
                    steer.phase = "joined"
            case on.Signalled(failure):
                if turn_ := self._turn_in("running"):
                    turn_.failure = failure
            case on.Asking():
                self._ask(happened)
            case on.Refuse(line):
                self._deliver(line)
            case _:
                assert_never(happened)

    def _advance(self) -> None:
        """Requests take effect in the order in which they came."""
        if self._hub == "stopped":
            self._hold(_HUB_STOPPED)
        if self._hub != "running" or self._run.life in ("closed", "deleted"):
            return
        self._send_errands()
        if self._run.life == "creating":
            # Those were its first options, and an agent that is lost now is not replaced.
            if isinstance(self.agent, Absent):
                self._fail_errands([*self._errands], errors.failed("The agent ended.").object)
            return
        first = next(self._queued(), None)
        is_settled = isinstance(self.agent, Absent | Ready) and not self._blockers
        if first and is_settled and not (self._run.turn or self._due_errands()):
            self._run.queue.remove(first)
            self._run.turn, first.phase = first, "preparing"
            self._do(do.Prepare(first))
        prepared = self._turn_in("prepared")
        if isinstance(self.agent, Absent) and prepared:
            self._start(prepared)
        elif isinstance(self.agent, Absent) and (due := self._due_errands()):
            self._start(due[0])
        elif prepared and isinstance(self.agent, Ready) and not self._blockers:
            self._begin(prepared)
            self._send_prompt(prepared)
            self._send_errands()
        if isinstance(self.agent, Ready) and not self._blockers:
            self._steer()

    def _status(self) -> Status:
        if self._record.asks:
            return "waiting"
        if self._record.is_busy:
            return "running"
        if self._run.queue:
            return "waiting"
        if self._run.life in ("closed", "deleted"):
            return "closed"
        return "failed" if self._record.outcome == "failed" else "idle"

    # The session

    def _reopen(self) -> None:
        if self._run.life == "deleted":
            raise errors.no_session(self._record.id)
        if self._run.life == "closed":
            self._run.life = "open"

    def _close(self, life: Literal["closed", "deleted"], by: str) -> None:
        if self._run.life != "deleted":
            self._run.life = life
        self._cancel(self.unended, by)
        self._cancel_asks(by)
        self._fail_errands([*self._errands], errors.cancelled().object)
        self._stop(f"the session was {life}", is_gentle=True)

    def _take_up(self) -> None:
        if turn := self._turn_in("preparing", "prepared"):
            self._requeue(turn)
        self._finish_if_answered()
        if process := self._run.process:
            self._do(do.Adopt())
            if process.stop_reason:
                self._stop(process.stop_reason)
        else:
            self.agent = Absent()
        if self._run.life in ("closed", "deleted"):
            self._stop(f"the session was {self._run.life}")

    def _hub_stopping(self, keeps_agents: bool) -> None:
        if self._hub != "running":
            return
        self._hub = "restarting" if keeps_agents else "stopped"
        if not keeps_agents:
            if turn := self._turn_in("preparing", "prepared"):
                self._requeue(turn)
            self._stop(_HUB_STOPPED)

    # The agent

    def _start(self, cause: Turn | int) -> None:
        self.agent = Starting()
        self._do(do.StartAgent(cause))

    def _started(self) -> None:
        assert self._run.process
        self._run.process.ready = True
        if isinstance(self.agent, Stopping):
            self._run.process.stop_reason = self.agent.reason
            self._do(do.StopAgent())
        else:
            self.agent = Ready()

    def _not_started(self, error: ErrorObject) -> None:
        # A hub that ends breaks off the start, and the next one begins again.
        was_wanted = isinstance(self.agent, Starting) and self._hub == "running"
        self._lose_agent()
        if was_wanted:
            self._fail_errands(self._due_errands(), error)
            if turn := self._turn_in("prepared"):
                self._fail_unsent(turn, error)

    def _stop(self, reason: str, *, is_gentle: bool = False) -> None:
        if isinstance(self.agent, Starting | Ready):
            self._do(do.StopAgent(is_gentle))
        if not isinstance(self.agent, Absent | Stopping):
            self.agent = Stopping(reason)
            if self._run.process:
                self._run.process.stop_reason = reason

    def _exited(self, description: str) -> None:
        turn = self._turn_in(*_WITH_AGENT)
        # A turn that fails says it in its error.
        if (turn and turn.phase == "cancelling") or not (turn or isinstance(self.agent, Stopping)):
            self._write(events.Noted(description, "warning"))
        self._lose_agent()
        self._take_back_offers()
        if turn:
            advice = "The session's history is kept, and the next prompt starts the agent again."
            error = errors.failed(f"{description}\n{advice}", "agent_exited")
            self._finish(turn, Response(error=error.object))

    def _lose_agent(self) -> None:
        asks, self._run.process, self.agent = self._record.asks, None, Absent()
        for ask_id, ask in asks.items():
            self._write(events.Answered(ask_id, "hub", permissions.cancelled(ask.method)))

    def _deliver(self, line: bytes | None) -> int:
        """The agent gets it exactly once, even if the hub dies. Returns its mark."""
        process = self._run.process
        assert process
        process.marks += 1
        process.outgoing.append(Outgoing(process.marks, line.decode() if line else None))
        self._do(do.Deliver(process.outgoing[-1]))
        return process.marks

    # Errands

    def _only_passed(self, happened: on.Input) -> bool:
        """A call went to the agent or came back, with no prompt behind it to move on."""
        return (
            isinstance(happened, on.Forward | on.Release)
            and not self._run.queue
            and all(isinstance(command, do.SendErrand) for command in self._commands)
        )

    def _due_errands(self) -> list[int]:
        turn = self.next_to_begin
        return [t for t, errand in self._errands.items() if not (turn and errand.after == turn.id)]

    def _send_errands(self) -> None:
        if isinstance(self.agent, Ready):
            for ticket in self._due_errands():
                if self._errands.pop(ticket).is_setting:
                    self._blockers.add(ticket)
                self._do(do.SendErrand(ticket))

    def _fail_errands(self, tickets: list[int], error: ErrorObject) -> None:
        for ticket in tickets:
            del self._errands[ticket]
            self._do(do.FailErrand(ticket, error))

    # Prompts that wait

    def _submit(self, turn: Turn, limit: int) -> None:
        if len(self._run.queue) >= limit:
            raise errors.over_limit(
                f"{limit} prompts are queued in this session, which is the limit. Wait, withdraw "
                "some, or raise limits.max_queued_prompts in config.toml."
            )
        self._reopen()
        if self._record.is_busy and not turn.now:
            self._write(events.TurnQueued(turn.id, turn.by, turn.preview))
        turn.is_urgent = turn.now
        turn.at = max([turn.at, *(each.at + 1 for each in self.unended)])  # It tells their order.
        ahead = itertools.takewhile(lambda each: each.is_urgent or not turn.now, self._run.queue)
        self._run.queue.insert(len([*ahead]), turn)

    def _hold(self, reason: str) -> None:
        for turn in (held := [*self._queued()]):
            turn.phase, turn.now, turn.is_urgent = "held", False, False
            self._write(events.TurnHeld(turn.id, reason, turn.preview))
            self._do(do.Dismiss(turn.id, held_error(reason).object))
        if held:
            self._do(do.Notify("needs_person", {"held": [t.id for t in held], "reason": reason}))

    def _resume(self, by: str) -> None:
        for turn in self._run.queue:
            if turn.phase == "held" and self._hub != "stopped":
                turn.phase = "queued"
                self._write(events.TurnResumed(turn.id, by))

    def _requeue(self, turn: Turn) -> None:
        self._run.turn, turn.phase = None, "queued"
        self._run.queue.insert(0, turn)

    def _cancel(self, turns: list[Turn], by: str) -> None:
        about_to_begin = self.next_to_begin
        for turn in turns:
            if turn.phase == "running":
                self._cancel_running(by)
            elif turn.phase in _STEERING:
                self._cancel_steer(turn, by)
            elif turn.phase in (*_NOT_BEGUN, "held"):
                if turn is self._run.turn:
                    self._run.turn = None
                else:
                    self._run.queue.remove(turn)
                if turn is about_to_begin:
                    self._record.outcome = "cancelled"
                self._do(do.WriteWithdrawal(turn.id, by), do.Respond(turn.id, CANCELLED))

    # The turn

    def _cancel_running(self, by: str) -> None:
        if turn := self._turn_in("running"):
            turn.phase = "cancelling"
            self._write(events.CancelRequested(turn.id, by))
            params = {"sessionId": self._record.agent_id}
            self._deliver(jsonrpc.notification("session/cancel", params))
            self._cancel_asks(by)

    def _prepared(self, turn_id: str, error: ErrorObject | None) -> None:
        turn = self._turn_in("preparing")
        if turn and turn.id == turn_id:
            if error:
                self._fail_unsent(turn, error)
            else:
                turn.phase = "prepared"

    def _begin(self, turn: Turn) -> None:
        # A question that the last turn left open would make this one wait for a person too.
        self._cancel_asks("hub")
        record = self._record
        record.limit = None
        record.title = record.title or one_line(turn.preview, _TITLE_CHARACTERS) or None
        record.note_prompt(turn.preview)
        self._write(events.TurnStarted(turn.id, turn.by))
        self._do(do.WritePrompt(turn.id))

    def _send_prompt(self, turn: Turn) -> None:
        turn.phase, self._run.prompted = "running", True
        turn.prefaces = 0 if is_command(turn.preview) else len(self._run.prefaces)
        if turn.prefaces:  # To the agent, the prompt begins with these.
            self._record.note_prompt(self._run.prefaces[0])
        turn.request_id = self._deliver(None)

    def _limited(self, text: str) -> None:
        if self._turn_in("running") and text != self._record.limit:
            if self._record.limit is None:
                self._write(events.Noted(f"The agent reports: {text}", "warning"))
            self._record.limit = text

    def _fail_unsent(self, turn: Turn, error: ErrorObject) -> None:
        self._begin(turn)
        self._finish(turn, Response(error=error))

    def _responded(self, request_id: object, response: Response) -> None:
        turn = self._turn_in(*_WITH_AGENT)
        for steer in self._steers_in("offered"):
            if steer.request_id == request_id:
                self._steer_answered(steer, response)
        if turn is None or turn.request_id != request_id:
            return
        for used in meter_turn(self._record, result_of(response), options.model_of(self._run)):
            self._write(used)
        if turn.failure and outcome_of(response) == "done":
            response = Response(error=errors.failed(turn.failure, "turn_failed").object)
        self._finish(turn, response)

    def _finish(self, turn: Turn, response: Response) -> None:
        # An agent that died or refused may not have kept them.
        has_prefaces = not response.error
        if response.error and turn.phase == "cancelling":
            response = CANCELLED
        turn.phase, turn.response = "finishing", response
        if response.error and response.error.code == _QUOTA_EXCEEDED:
            self._record.limit = self._record.limit or "out of quota"
        elif not response.error:
            self._record.limit = None
        is_forgotten = outcome_of(response) == "cancelled" and forgets_cancelled_turns(
            self._run.program
        )
        if has_prefaces and not is_forgotten:
            del self._run.prefaces[: turn.prefaces]
        # After an ordinary end, a question or a tool call may be work that goes on by itself.
        if outcome_of(response) != "done" and turn.request_id and self._run.process:
            self._cancel_asks("hub")
            self._run.process.open_calls.clear()
        self._finish_if_answered()

    def _overdue(self, seconds: float) -> None:
        if self._turn_in("cancelling"):
            self._stop(f"it did not end a cancelled turn within {seconds:g} s")
        elif self._turn_in("finishing"):
            self._take_back_offers()

    def _finish_if_answered(self) -> None:
        if (turn := self._turn_in("finishing")) and not self._steers_in("offered"):
            self._do(do.Finish(turn))

    def _end(self) -> None:
        turn, self._run.turn = self._run.turn, None
        assert turn and turn.response
        error, stop_reason = turn.response.error, stop_reason_of(turn.response)
        outcome = self._record.outcome = outcome_of(turn.response)
        for steer in self._steers_in("accepted") if outcome == "done" else []:
            self._write(events.Noted(_DROPPED, "info"))
            self._take_back(steer)
        self._record.unread = turn.id
        self._write(events.TurnEnded(turn.id, stop_reason, error))
        while self._run.steers:
            self._do(do.Respond(self._run.steers.pop(0).id, turn.response))
        details = {"turn": turn.id, "outcome": outcome, "stopReason": stop_reason, "error": error}
        self._do(do.Respond(turn.id, turn.response), do.Notify("turn_ended", details))
        if outcome == "failed":
            self._hold("the turn before it failed")

    # Steering

    def _steer(self) -> None:
        turn, process = self._turn_in(*_WITH_AGENT), self._run.process
        if not (turn and process):
            return
        for prompt in [each for each in self._queued() if each.now]:
            prompt.now = False
            if turn.phase == "running" and can_steer(process.capabilities, prompt.preview):
                self._run.queue.remove(prompt)
                self._run.steers.append(prompt)
                prompt.phase, prompt.request_id = "offered", self._deliver(None)
            else:
                self._cancel_running(prompt.by)

    def _steer_answered(self, steer: Turn, response: Response) -> None:
        turn = self._run.turn
        assert turn
        if result_of(response).get("outcome") in ("injected", "startedNewTurn"):
            steer.phase = "accepted" if may_drop_steers(self._run.program) else "joined"
            self._write(events.TurnSteered(steer.id, turn.id, steer.by))
            self._do(do.WritePrompt(steer.id))
        else:
            self._take_back(steer)
            if response.error:
                self._cancel_running(steer.by)
        self._finish_if_answered()

    def _cancel_steer(self, steer: Turn, by: str) -> None:
        """What the agent may have cannot be taken from it, so its turn is cancelled."""
        self._cancel_running(by)
        if steer.phase == "offered":
            self._run.steers.remove(steer)
            self._do(do.WriteWithdrawal(steer.id, by), do.Respond(steer.id, CANCELLED))
            self._finish_if_answered()
        else:
            steer.phase = "joined"

    def _take_back(self, steer: Turn) -> None:
        self._run.steers.remove(steer)
        steer.phase, queue = "queued", self._run.queue
        ahead = itertools.takewhile(lambda each: each.is_urgent and each.at <= steer.at, queue)
        queue.insert(len([*ahead]), steer)

    def _take_back_offers(self) -> None:
        for steer in self._steers_in("offered"):
            self._take_back(steer)
            self._finish_if_answered()

    def _steers_in(self, phase: str) -> list[Turn]:
        return [steer for steer in self._run.steers if steer.phase == phase]

    # Questions

    def _ask(self, asking: on.Asking) -> None:
        assert self._run.process
        self._write(events.Asked(asking.id, asking.ask.method, asking.params))
        self._run.process.asks[asking.id] = asking.ask
        if self._turn_in("cancelling") or isinstance(self.agent, Stopping):
            self._cancel_asks("hub")

    def _settle(self, ask_id: str, result: Json, by: str, rule: str | None = None) -> None:
        if ask := self._record.asks.pop(ask_id, None):
            self._write(events.Answered(ask_id, by, result, rule))
            self._deliver(jsonrpc.response(ask.request_id, result))

    def _cancel_asks(self, by: str) -> None:
        for ask_id, ask in [*self._record.asks.items()]:
            self._settle(ask_id, permissions.cancelled(ask.method), by)

    def _queued(self) -> Iterator[Turn]:
        return (turn for turn in self._run.queue if turn.phase == "queued")

    def _turn_in(self, *phases: str) -> Turn | None:
        turn = self._run.turn
        return turn if turn and turn.phase in phases else None

    def _write(self, event: events.Event) -> None:
        self._commands.append(do.Write(event))

    def _do(self, *commands: do.Command) -> None:
        self._commands += commands
