"""Random inputs against a session's machine, with a driver that answers in any order."""

import itertools
import os

import msgspec
import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from msgspec import Raw

from acphub.hub.session import commands as do
from acphub.hub.session import inputs as on
from acphub.hub.session.state import Absent, Machine, Ready
from acphub.protocol import events
from acphub.protocol.jsonrpc import ErrorObject, RpcError
from acphub.protocol.permissions import REQUEST_PERMISSION
from acphub.store.records import Ask, Process, Record, Response, Turn

MANY_EXAMPLES = int(os.environ.get("ACPHUB_MACHINE_EXAMPLES", 300))
ERROR = ErrorObject(1, "no")
RESPONSES = [Response(error=ERROR)] + [
    Response(Raw(b'{"stopReason":%s}' % reason))
    for reason in (b'"end_turn"', b'"end_turn"', b'"cancelled"', b'"refusal"', b"null")
]
STEERS = {"_meta": {"steering": {"supported": True}}}
STEERED = [Response(error=ERROR)] + [
    Response(Raw(b'{"outcome":"%s"}' % each)) for each in (b"injected", b"promptRequired")
]
PICK = st.integers(0, 7)
RARELY = st.sampled_from([False, False, False, True])


class Driven(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.record = Record(id="s", cwd="/")
        self.record.run.program = "codex-acp"
        self.machine = Machine(self.record)
        self.numbers = itertools.count()
        self.journal, self.accepted, self.responses = [], [], {}
        #: The commands that are still to be answered, and what the agent has yet to answer.
        self.pending, self.with_agent, self.offered = [], [], []
        #: Tickets, each with the prompts that came after it.
        self.settings, self.reservations, self.errands = {}, [], set()
        self.is_stopping = False

    def give(self, happened):
        before = msgspec.json.encode(self.record)
        try:
            commands = self.machine.handle(happened)
        except RpcError:
            assert msgspec.json.encode(self.record) == before, "a refusal changed something"
            return False
        assert self.machine.needs_saving or msgspec.json.encode(self.record) == before
        for command in commands:
            self.carry_out(command)
        return True

    def carry_out(self, command):
        match command:
            case do.Write(event):
                self.journal.append(event)
            case do.WriteWithdrawal(turn, by):
                self.journal.append(events.TurnWithdrawn(turn, by))
            case do.Respond(turn, response):
                assert turn not in self.responses, "a prompt got two responses"
                self.responses[turn] = response
            case do.Deliver(message) if message.line is None and self.record.run.steers:
                self.offered.append(message.mark)
            case do.Deliver(message) if message.line is None:
                turn = self.machine.turn.id
                assert not (self.is_stopping or self.reservations or self.with_agent)
                assert not any(turn in later for later in self.settings.values()), "overtaken"
                self.with_agent.append(message.mark)
            case do.SendErrand(ticket):
                self.errands.remove(ticket)
            case do.FailErrand(ticket):
                self.errands.remove(ticket)
                self.settings.pop(ticket, None)
            case do.StartAgent():
                assert not self.is_stopping and self.record.run.process is None
                assert not any(isinstance(each, do.StartAgent) for each in self.pending)
                self.pending.append(command)
            case do.Prepare() | do.Finish() | do.Adopt() | do.StopAgent():
                self.pending.append(command)

    def events(self, *kinds):
        return [event for event in self.journal if isinstance(event, kinds)]

    def lose_process(self):
        self.with_agent.clear()
        self.offered.clear()
        self.pending = [each for each in self.pending if not isinstance(each, do.StopAgent)]

    # Clients

    @rule(now=RARELY)
    def submit(self, now):
        turn = Turn(f"{'now' if now else 't'}{next(self.numbers)}", "client", "text", now=now)
        for later in self.settings.values():
            later.append(turn.id)
        if self.give(on.Submit(turn, 4)):
            self.accepted.append(turn.id)

    @rule(pick=PICK)
    def cancel(self, pick):
        self.give(on.Cancel(self.accepted[-1 - pick % 3 :][:1], "client"))

    @rule(pick=PICK, does=RARELY)
    def leave(self, pick, does):
        turn, own = self.machine.turn, self.accepted[pick % 2 :: 2]
        runs_for_another = turn and turn.phase == "running" and turn.id not in own
        if does:
            self.give(on.Leave(own, "client"))
            assert not runs_for_another or turn.phase == "running"

    @rule()
    def resume(self):
        self.give(on.Resume("client"))

    @rule(does=RARELY, deletes=st.sampled_from([False] * 9 + [True]))
    def close(self, does, deletes):
        if does:
            self.give(on.Delete("client") if deletes else on.Close("client"))

    @rule(is_setting=st.booleans())
    def forward(self, is_setting):
        ticket = next(self.numbers)
        self.errands.add(ticket)
        if not self.give(on.Forward(ticket, is_setting)):
            self.errands.remove(ticket)
        elif is_setting:
            self.settings[ticket] = []

    @rule()
    def reserve(self):
        if self.give(on.Reserve(ticket := next(self.numbers))):
            self.reservations.append(ticket)

    @precondition(lambda self: self.settings or self.reservations)
    @rule()
    def release(self):
        ticket = self.reservations.pop() if self.reservations else self.settings.popitem()[0]
        self.errands.discard(ticket)
        self.give(on.Release(ticket))

    @precondition(lambda self: self.record.asks)
    @rule()
    def answer(self):
        self.give(on.Answer(next(iter(self.record.asks)), {}, "client"))

    # The driver

    @precondition(lambda self: self.pending)
    @rule(pick=PICK, fails=RARELY)
    def complete(self, pick, fails):
        command = self.pending.pop(pick % len(self.pending))
        is_starting = any(isinstance(each, do.StartAgent) for each in self.pending)
        match command:
            case do.Prepare(turn):
                self.give(on.Prepared(turn.id, ERROR if fails else None))
            case do.Finish():
                self.give(on.Finished())
            case do.StartAgent():
                self.give(on.Attached(Process("keeper", STEERS if pick % 4 else {})))
                if fails:
                    self.lose_process()
                self.give(on.NotStarted(ERROR) if fails else on.Started())
            case do.Adopt() if not fails and self.record.run.process.ready:
                self.give(on.Started())
            case do.StopAgent() if is_starting:
                self.pending = [e for e in self.pending if not isinstance(e, do.StartAgent)]
                self.give(on.NotStarted(ERROR))
            case do.StopAgent() | do.Adopt():
                self.lose_process()
                self.give(on.Exited("It ended."))

    @precondition(lambda self: self.pending)
    @rule()
    def complete_all(self):
        while self.pending:
            self.complete(0, False)

    @precondition(lambda self: self.machine.deadline)
    @rule()
    def overdue(self):
        if self.machine.turn.phase == "finishing":
            self.offered.clear()
        self.give(on.Overdue(1))

    @rule(does=RARELY)
    def stop_agent(self, does):
        if does:
            self.give(on.Stop("of a test"))

    @rule(keeps_agents=st.booleans(), does=RARELY)
    def stop_hub(self, keeps_agents, does):
        if does:
            self.is_stopping = True
            self.give(on.HubStopping(keeps_agents))

    @rule()
    def replace_hub(self):
        """At any moment, with only what was stored."""
        self.record = msgspec.json.decode(msgspec.json.encode(self.record), type=Record)
        self.machine = Machine(self.record)
        self.pending, self.settings, self.reservations, self.errands = [], {}, [], set()
        self.is_stopping = False
        self.give(on.TakeUp())

    # The agent

    def is_heard(self):
        is_coming = any(isinstance(each, do.Adopt | do.StartAgent) for each in self.pending)
        return self.record.run.process and not is_coming

    @precondition(lambda self: self.is_heard() and self.with_agent)
    @rule(response=st.sampled_from(RESPONSES), signals=RARELY)
    def respond(self, response, signals):
        was_running = self.machine.turn.phase == "running"
        if signals:
            self.give(on.Signalled("It failed."))
        self.give(on.Responded(self.with_agent.pop(), response))
        if signals and was_running and response is RESPONSES[1]:
            assert self.machine.turn.response.error

    @precondition(lambda self: self.is_heard() and self.offered)
    @rule(response=st.sampled_from(STEERED), progresses=st.booleans())
    def take_steer(self, response, progresses):
        self.give(on.Responded(self.offered.pop(0), response))
        if progresses:
            self.give(on.Progressed())

    @precondition(is_heard)
    @rule()
    def ask(self):
        number = next(self.numbers)
        self.give(on.Asking(f"a{number}", Ask(number, REQUEST_PERMISSION, {}), {}))

    @precondition(is_heard)
    @rule(does=RARELY)
    def exit(self, does):
        if does:
            self.lose_process()
            self.give(on.Exited("It died."))

    # What must hold

    @invariant()
    def the_machine_is_consistent(self):
        self.machine.check()

    @invariant()
    def no_prompt_is_lost(self):
        ended = [event.turn for event in self.events(events.TurnEnded, events.TurnWithdrawn)]
        steered = {event.turn for event in self.events(events.TurnSteered)}
        ended += steered.intersection(self.responses).difference(ended)
        assert sorted(ended) == sorted(self.responses)
        assert sorted(ended + [turn.id for turn in self.machine.unended]) == sorted(self.accepted)

    @invariant()
    def turns_run_once_and_one_at_a_time(self):
        marks = self.events(events.TurnStarted, events.TurnEnded)
        assert all(isinstance(event, events.TurnStarted) for event in marks[::2])
        assert [event.turn for event in marks[1::2]] == [e.turn for e in marks[:-1:2]]
        assert len({event.turn for event in marks}) == len(marks[::2])

    @invariant()
    def turns_run_in_order_unless_held(self):
        held = {event.turn for event in self.events(events.TurnHeld)}
        started = [event.turn for event in self.events(events.TurnStarted)]
        plain = [turn for turn in started if turn not in held and not turn.startswith("now")]
        assert plain == [turn for turn in self.accepted if turn in plain]

    @invariant()
    def nothing_that_waited_behind_a_failure_runs_unasked(self):
        waiting, barred = set(), set()
        for event in self.journal:
            match event:
                case events.TurnQueued():
                    waiting.add(event.turn)
                case events.TurnEnded() if event.error or event.stop_reason == "refusal":
                    barred |= waiting
                case events.TurnResumed():
                    barred.discard(event.turn)
                case events.TurnStarted():
                    assert event.turn not in barred

    @invariant()
    def each_question_is_open_or_answered_once(self):
        answered = [event.ask for event in self.events(events.Answered)]
        asked = [event.ask for event in self.events(events.Asked)]
        assert sorted([*answered, *self.record.asks]) == sorted(asked)

    @invariant()
    def nothing_stalls(self):
        """With no answer outstanding, all that could run has."""
        outstanding = self.pending or self.with_agent or self.offered
        if not (outstanding or self.settings or self.reservations or self.is_stopping):
            assert not (self.record.is_busy or self.errands)
            assert isinstance(self.machine.agent, Absent | Ready)


@pytest.mark.parametrize("examples", [20, pytest.param(MANY_EXAMPLES, marks=pytest.mark.slow)])
def test_the_invariants_hold_through_any_inputs(examples):
    seeded = settings(
        max_examples=examples,
        stateful_step_count=80,
        derandomize=True,
        deadline=None,
        database=None,
        phases=[Phase.generate],
    )
    run_state_machine_as_test(Driven, settings=seeded)
