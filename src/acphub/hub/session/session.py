"""A session, as the methods and the features above the hub use it."""

import contextlib
import logging
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from acphub.hub import errors
from acphub.hub.agent.channel import Channel
from acphub.hub.agent.errand import Errand
from acphub.hub.clients.connection import Connection
from acphub.hub.clients.subscription import Subscription
from acphub.hub.session import asks, entries, policies
from acphub.hub.session import inputs as on
from acphub.hub.session.driver import Driver, Steps
from acphub.hub.session.followers import Followers
from acphub.hub.session.host import Host
from acphub.hub.session.setup import check_folder
from acphub.hub.session.state import Ready, held_error
from acphub.hub.session.steering import forgets_cancelled_turns, reminder_of
from acphub.protocol import permissions
from acphub.protocol.events import Event
from acphub.protocol.jsonrpc import Json
from acphub.protocol.rows import Policy
from acphub.protocol.text import one_line
from acphub.store.journal import Journal
from acphub.store.records import Ask, Response, Turn

logger = logging.getLogger(__name__)

_PREVIEW_CHARACTERS = 200


@dataclass
class Hooks:
    """Where the features above the hub take part in every session. They run in the order added."""

    #: Before each turn, and before anything else starts the agent. An `RpcError` fails that.
    before_agent: list[Callable[["Session"], Awaitable[object]]] = field(default_factory=list)
    #: After those, while the turn is `preparing`. The prompt may yet be withdrawn.
    before_turn: list[Callable[["Session", Turn], Awaitable[object]]] = field(default_factory=list)
    #: While it is `finishing`: `turn_ended` and the response wait for what this returns, if
    #: anything. An error becomes a note. If the hub dies meanwhile, the next one calls it again.
    after_turn: list[Callable[["Session", Turn], Awaitable[object] | None]] = field(
        default_factory=list
    )
    #: `turn_ended` or `needs_person` with its details, once that is committed.
    notify: list[Callable[["Session", str, Json], object]] = field(default_factory=list)
    #: Before a deletion that is not forced. An `RpcError` refuses it.
    before_delete: list[Callable[["Session"], Awaitable[object]]] = field(default_factory=list)
    #: Its journal was made anew, so positions and turns' numbers may differ. Prompts wait for this.
    #: If the hub dies meanwhile, the next one calls it again.
    after_reread: list[Callable[["Session"], Awaitable[object]]] = field(default_factory=list)
    #: Once a session that is being deleted has no agent.
    on_delete: list[Callable[["Session"], Awaitable[object]]] = field(default_factory=list)


class Session:
    """Get one from `Hub.session`. It stays in memory while something follows it or runs in it.

    A method takes effect before its first wait, so calls take effect in the order in which they
    are made. Those that can be refused raise `RpcError`. A peer's session is only read, followed
    and deleted here.
    """

    def __init__(self, host: Host, hooks: Hooks, journal: Journal) -> None:
        self._host = host
        self._hooks = hooks
        self.journal = journal
        #: Its status, outcome, life, queue, turn and process are the driver's alone to change.
        self.record = journal.record
        self.id = journal.record.id
        self._followers = Followers(journal, host.asking, host.store)
        steps = Steps(self.run_before_agent, self._before_turn, self._after_turn, self.notify)
        #: For `hub/` itself, which makes, takes up and stops sessions.
        self.driver = Driver(host, journal, self._followers, steps)
        self._machine, self._prompts = self.driver.machine, self.driver.prompts
        self.setup = self.driver.process.setup

    # What there is

    @property
    def is_busy(self) -> bool:
        return self.record.is_busy

    @property
    def has_agent(self) -> bool:
        return self.driver.process.channel is not None

    @property
    def ready_channel(self) -> Channel | None:
        return self.driver.process.channel if isinstance(self._machine.agent, Ready) else None

    @property
    def agent_pid(self) -> int | None:
        channel = self.driver.process.channel
        return channel.process.pid if channel else None

    @property
    def turns(self) -> list[Turn]:
        """Those that have not ended, in the order in which they would run."""
        return self._machine.unended

    @property
    def asks(self) -> Mapping[str, Ask]:
        return self._followers.asks

    # Its history

    def emit(self, event: Event) -> None:
        entries.emit(self.journal, event)

    def note(self, text: str, level: str = "info") -> None:
        entries.note(self.journal, text, level)

    def announce(self, update: Json) -> None:
        entries.announce(self.journal, update)

    def follow(self, client: Connection, position: int | None = None) -> Subscription | None:
        """From `position`, or from now on unless the client follows already."""
        subscription = self._followers.add(client, self)
        if subscription and position is not None:
            subscription.move_to(position)
        return subscription

    def mark_seen(self, turn_id: str | None = None) -> None:
        """A person has seen the end of this turn, or of all so far."""
        is_unseen = self.record.unread and turn_id in (None, self.record.unread)
        if is_unseen and not self._host.store.is_backup:
            self.record.unread = None
            self.journal.save()

    def notify(self, event: str, details: Json) -> None:
        for hook in self._hooks.notify:
            hook(self, event, details)

    # Prompts

    def submit(
        self,
        turn_id: str,
        params: Json,
        client: Connection,
        *,
        from_summary: bool = False,
        now: bool = False,
    ) -> None:
        """Queue a prompt, unless this turn is known. It is safe once the journal is flushed.

        With `now` it joins the running turn where the agent can, and otherwise cancels it.
        """
        if self._machine.find(turn_id):
            self._prompts.senders[turn_id] = client
        elif self._prompts.response(turn_id) is None:
            self._host.check_writable()
            texts = (b["text"] for b in params["prompt"] if isinstance(b.get("text"), str))
            preview = one_line(next(texts, ""), _PREVIEW_CHARACTERS)
            self.setup.offer_environment(client)
            running = next((it for it in self.turns if now and it.phase == "running"), None)
            with self._prompts.keeping(turn_id, params, client):
                turn = Turn(turn_id, client.label, preview, from_summary, now)
                self.driver.handle(on.Submit(turn, self._host.settings().limits.max_queued_prompts))
            if running and forgets_cancelled_turns(self.record.run.program):
                self.tell_agent(reminder_of(self._prompts.read(running.id)))

    async def has_joined(self, turn_id: str) -> bool:
        """Wait to learn whether a prompt submitted with `now` goes into the running turn."""
        turn = self._machine.find(turn_id)
        await self.driver.until(lambda: not (turn and self._machine.is_undecided(turn)))
        return turn is None or turn.phase in ("accepted", "joined")

    async def response(self, turn_id: str, client: Connection) -> Response:
        """Wait for a submitted prompt's turn to end. For one that is held, this is an error."""
        if (turn := self._machine.find(turn_id)) is None:
            return self._prompts.response(turn_id) or Response(error=errors.cancelled().object)
        if turn.phase == "held":
            return Response(error=held_error().object)
        return await self._prompts.wait(turn_id, client)

    def has_ended(self, turn_id: str) -> bool:
        return self._prompts.response(turn_id) is not None

    def cancel(self, turn_id: str, by: str) -> None:
        """Withdraw a prompt, or cancel its turn."""
        self.driver.handle(on.Cancel([turn_id], by))

    def cancel_for(self, client: Connection) -> None:
        """`session/cancel`: the turn under way, and the prompts that this client waits for."""
        current = self._machine.turn or self._machine.next_to_begin
        turns = [*self._prompts.awaited_by(client), *([current.id] if current else [])]
        answers = [
            on.Answer(ask_id, permissions.cancelled(ask.method), client.label)
            for ask_id, ask in self.record.asks.items()
        ]
        self.driver.handle(on.Cancel(turns, client.label), *answers)

    def resume(self, by: str) -> None:
        """Let the held prompts run."""
        self.driver.handle(on.Resume(by))

    def tell_agent(self, text: str) -> None:
        """The agent gets this ahead of its next prompt. It is not journaled."""
        self.record.run.prefaces.append(text)
        self.journal.save()

    @contextlib.contextmanager
    def between_turns(self) -> Iterator[None]:
        """Refused while the session is busy. Prompts that come meanwhile wait for the end."""
        ticket = self.driver.new_ticket()
        self.driver.handle(on.Reserve(ticket))
        try:
            yield
        finally:
            self.driver.handle(on.Release(ticket))

    # Questions

    def offer_asks(self, client: Connection) -> None:
        self._followers.offer(client)

    def offer_asks_again(self, client: Connection) -> None:
        """For a follower that is about to prompt, and has no prompt open."""
        if not self._prompts.awaited_by(client):
            self._followers.offer_again(client)

    def answer(self, ask_id: str, result: Any, by: str) -> None:
        ask = self.asks[ask_id]
        if fault := permissions.fault_in(result, ask.method, ask.params):
            raise errors.invalid(f"That does not answer {ask_id}: {fault}.")
        self.driver.handle(on.Answer(ask_id, result, by))

    def deny_because(self, ask_id: str, turn_id: str, params: Json, client: Connection) -> None:
        """Deny a question, and give the agent this prompt as the reason before its next step."""
        if self._machine.find(turn_id) or self.has_ended(turn_id):
            return self.submit(turn_id, params, client)
        ask, turn = asks.open_ask(self.record, ask_id), self._machine.turn
        self._host.check_writable()
        result = permissions.deny(ask.method, ask.params)
        self.driver.handle(on.Answer(ask_id, result, client.label))
        if turn and permissions.ends_turn(ask.params, result):
            self.cancel(turn.id, client.label)  # It would accept the prompt, and drop it.
        return self.submit(turn_id, asks.as_reason(ask, params), client, now=True)

    def set_policy(self, policy: Policy, by: str) -> None:
        run = self.record.run
        if policy != run.policy:
            policies.check_change(self._host, self.record, policy)
            run.policy = policy
            self.note(f"{by} set the permission policy to {policy}.")
            self.journal.save()
        self.driver.handle(*policies.by_policy(self._host, self.record, self.record.asks))

    def mirror_asks(self, open_asks: Mapping[str, Ask]) -> None:
        """Make these the open questions of a peer's session."""
        # A peer could otherwise take over a question of another session by using its id.
        asking = self._host.asking
        self._followers.show(
            {key: ask for key, ask in open_asks.items() if asking.get(key, self.id) == self.id}
        )
        if self.asks:
            self._host.at_work.add(self)
        else:
            self._host.at_work.discard(self)

    # The agent

    def check_has_own_agent(self) -> None:
        if self.record.is_announced:
            raise errors.invalid(f"This is a subagent. Turn to its parent, {self.record.parent}.")

    def forward(self, errand: Errand, *, is_setting: bool = False) -> None:
        """Pass a client's call to the agent, which is started if need be."""
        self.check_has_own_agent()
        self.setup.offer_environment(errand.client)
        self.driver.forward(errand, is_setting=is_setting)

    def stop_agent(self, reason: str) -> None:
        """`reason` ends the words "was stopped because". The next prompt starts it again."""
        self.driver.handle(on.Stop(reason))

    async def until_stopped(self) -> None:
        """Wait for a stop that is under way."""
        await self.driver.until_stopped()

    async def run_before_agent(self) -> None:
        for hook in self._hooks.before_agent:
            await hook(self)

    # Its place and its end

    def move(self, cwd: str, by: str) -> None:
        check_folder(cwd)
        if cwd != self.record.cwd:
            with self.between_turns():
                self.note(f"{by} moved the session from {self.record.cwd} to {cwd}.")
                self.tell_agent(f"The project has moved from {self.record.cwd} to {cwd}.")
                run = self.record.run
                self.record.cwd, run.moved_from = cwd, run.moved_from or self.record.cwd
                self.stop_agent("the session was moved")

    async def close(self, by: str) -> None:
        """End all work, and stop the agent. A later prompt opens the session again."""
        self.driver.handle(on.Close(by))
        await self.until_stopped()

    async def leave(self, client: Connection) -> None:
        """End this client's prompts. The session closes only if that takes nothing from others."""
        senders = self._prompts.senders
        own = [turn.id for turn in self.turns if senders.get(turn.id) is client]
        self.driver.handle(on.Leave(own, client.label))
        if await self.driver.process.own_work() or not self.driver.process.can_restart:
            return
        if all(turn.id in own for turn in self.turns):
            await self.close(client.label)

    async def check_deletion(self) -> None:
        for hook in self._hooks.before_delete:
            await hook(self)

    async def delete(self, by: str) -> None:
        """Stop the agent, and remove all that the hub has of the session."""
        if self.record.peer:
            self.mirror_asks({})
        else:
            self.driver.handle(on.Delete(by))
            await self.until_stopped()
            await self.driver.until_no_turn()
        await self.driver.cancel_tasks()
        for hook in self._hooks.on_delete:
            await hook(self)
        self._host.setups.forget(self.id)
        self._host.at_work.discard(self.driver)
        self._followers.dismiss()
        await self._host.store.remove(self.journal)

    async def _before_turn(self, turn: Turn) -> None:
        for hook in self._hooks.before_turn:
            await hook(self, turn)

    def _after_turn(self, turn: Turn) -> list[Awaitable[object]]:
        steps = []
        for hook in self._hooks.after_turn:
            try:
                steps.append(hook(self, turn))
            except Exception:
                logger.exception("A step after a turn failed")
        return [step for step in steps if step is not None]
