"""A session's prompts: the durable queue, and the one turn that runs."""

import asyncio
import logging
import secrets
from functools import partial
from typing import TYPE_CHECKING

import msgspec
from msgspec import Raw

from acphub.hub import errors, options
from acphub.hub.launcher import needs_login
from acphub.hub.methods import Call
from acphub.hub.usage import tokens_used
from acphub.protocol import jsonrpc
from acphub.protocol.events import (
    CancelRequested,
    TurnEnded,
    TurnQueued,
    TurnStarted,
    TurnWithdrawn,
)
from acphub.protocol.jsonrpc import Code, Envelope, Json, RpcError
from acphub.protocol.prompts import prompt_lines
from acphub.protocol.rows import Tokens
from acphub.protocol.text import one_line
from acphub.store import turns as stored
from acphub.store.records import Turn
from acphub.store.turns import Outcome

if TYPE_CHECKING:
    from acphub.hub.connection import Connection
    from acphub.hub.session import Session

logger = logging.getLogger(__name__)

_PREVIEW_CHARACTERS = 200
_TITLE_CHARACTERS = 80
_CANCELLED = Outcome(Raw(b'{"stopReason":"cancelled"}'))


def new_turn_id() -> str:
    return "turn-" + secrets.token_hex(8)


class Turns:
    def __init__(self, session: "Session") -> None:
        self._session = session
        self._journal = session.journal
        self._hosting = session.record.hosting
        #: Who sent each prompt that has not ended. Its environment may have to start the agent.
        self._senders: dict[str, Connection] = {}
        self._waiting: dict[str, list[Call]] = {}
        self._uncommitted: dict[str, Outcome] = {}
        self._preparing: asyncio.Task[None] | None = None
        self._cancel_timer: asyncio.TimerHandle | None = None
        self._ended = asyncio.Event()

    @property
    def current(self) -> Turn | None:
        return self._hosting.process.turn if self._hosting.process else None

    @property
    def is_cancelled(self) -> bool:
        process = self._hosting.process
        return bool(process and process.turn and process.cancelled)

    @property
    def sender(self) -> "Connection | None":
        return self._senders.get(self.current.id) if self.current else None

    async def ended(self) -> None:
        if self.current:
            await self._ended.wait()

    def submit(self, turn_id: str, params: Json, client: "Connection", from_summary: bool) -> None:
        """Queue a prompt, unless this turn is known already."""
        if self._find(turn_id):
            self._senders[turn_id] = client
        elif self._outcome(turn_id) is None:
            self._check_room()
            texts = (b["text"] for b in params["prompt"] if isinstance(b.get("text"), str))
            preview = one_line(next(texts, ""), _PREVIEW_CHARACTERS)
            if self.current or self._hosting.queue:
                self._session.emit(TurnQueued(turn_id, client.label, preview))
            turn = Turn(turn_id, client.label, preview, from_summary, self._journal.end)
            self._hosting.queue.append(turn)
            self._senders[turn_id] = client
            stored.keep_prompt(self._journal, turn_id, msgspec.json.encode(params))
            self.advance({turn_id: params})

    def respond_to(self, call: Call, turn_id: str) -> None:
        """Answer `call` when the turn ends, or now if it has."""
        call.stream = self._session
        if self._find(turn_id):
            call.raw = Raw()  # The prompt is on disk, and may be large.
            still_there = [c for c in self._waiting.get(turn_id, ()) if not c.connection.is_closed]
            self._waiting[turn_id] = [*still_there, call]
            call.on_cancel = partial(self.cancel, turn_id, call.connection.label)
        elif outcome := self._outcome(turn_id):
            _respond(call, outcome)

    def cancel(self, turn_id: str, by: str) -> None:
        if not self.withdraw(turn_id, by) and self._find(turn_id):
            self.cancel_current(by)

    def cancel_for(self, client: "Connection") -> None:
        """`session/cancel`: the turn under way, and the prompts that this client waits for."""
        for index, turn in enumerate([*self._hosting.queue]):
            is_starting = index == 0 and self.current is None
            awaited = any(call.connection is client for call in self._waiting.get(turn.id, ()))
            if awaited or is_starting:
                self.withdraw(turn.id, client.label)
        self.cancel_current(client.label)
        self._session.asks.cancel_all(client.label)

    def cancel_current(self, by: str) -> None:
        process, runner = self._hosting.process, self._session.runner
        if process and process.turn and not process.cancelled:
            process.cancelled = True
            self._session.emit(CancelRequested(process.turn.id, by))
            runner.send_once(jsonrpc.notification("session/cancel", {"sessionId": runner.agent_id}))
            self._session.asks.cancel_all(by)
            self.watch_cancel()

    def watch_cancel(self) -> None:
        """Stop an agent that does not end its cancelled turn."""
        seconds = self._session.hub.settings().limits.cancel_seconds
        reason = f"it did not end a cancelled turn within {seconds:g} s"
        loop = asyncio.get_running_loop()
        self._cancel_timer = loop.call_later(seconds, self._session.runner.stop_soon, reason)

    def withdraw(self, turn_id: str, by: str) -> bool:
        """Take a prompt out of the queue. Returns whether it was there."""
        turn = self._find(turn_id)
        if turn is None or turn is self.current:
            return False
        self._hosting.queue.remove(turn)
        self._session.emit(TurnWithdrawn(turn_id, by))
        self._conclude(turn, _CANCELLED)
        self._session.refresh()
        return True

    def withdraw_all(self, by: str) -> None:
        for turn in [*self._hosting.queue]:
            self.withdraw(turn.id, by)

    def advance(self, at_hand: dict[str, Json] | None = None) -> None:
        """Start the next turn if none runs. `at_hand` saves reading a prompt back."""
        hub = self._session.hub
        if self._hosting.queue and not (self.current or self._preparing or hub.is_stopping):
            self._preparing = hub.tasks.start(self._prepare(at_hand or {}))
        self._session.refresh()

    def take_response(self, response: Envelope) -> None:
        process = self._hosting.process
        if not (process and process.turn and response.id == process.request_id):
            return
        error = RpcError.of(response.error) if response.error else None
        if error is None:
            self._end(process.turn, Outcome(response.result.copy()))
        elif error.code == Code.AUTH_REQUIRED and (channel := self._session.runner.channel):
            self.fail(needs_login(channel, error))
        else:
            self.fail(error)

    def fail(self, error: RpcError) -> None:
        """End the running turn. One that was being cancelled counts as cancelled."""
        if turn := self.current:
            self._end(turn, _CANCELLED if self.is_cancelled else Outcome(error=error.object))

    def agent_request(self, params: Json) -> bytes:
        """The running turn's `session/prompt`."""
        assert self._hosting.process is not None
        summary = self._hosting.summary
        blocks = [{"type": "text", "text": summary}] if summary else []
        ours = {"sessionId": self._session.runner.agent_id, "prompt": blocks + params["prompt"]}
        return jsonrpc.request(self._hosting.process.request_id, "session/prompt", params | ours)

    def stored_prompt(self, turn: Turn) -> Json:
        prompt = stored.read_prompt(self._session.hub.store.db, self._journal, turn.id)
        return msgspec.json.decode(prompt, type=Json)

    async def _prepare(self, at_hand: dict[str, Json]) -> None:
        """Get the agent ready for the first prompt in the queue, and start its turn."""
        session, queue = self._session, self._hosting.queue
        turn = queue[0] if queue else None
        failure = None
        try:
            if turn:
                client = self._senders.get(turn.id)
                for hook in session.hub.before_turn:
                    await hook(session, client)
                await session.runner.running(client, from_summary=turn.from_summary)
        except RpcError as error:
            failure = error
        except Exception as error:
            logger.exception("Cannot start a turn")
            failure = errors.failed(
                f"The hub failed with {type(error).__name__}. See `acphub logs`."
            )
        if turn and turn.id not in at_hand:
            await self._journal.flush()
        self._preparing = None
        # It may have been withdrawn meanwhile, or the agent may have gone again.
        is_next = bool(queue) and queue[0] is turn and not session.hub.is_stopping
        if turn and is_next and (failure or session.runner.is_ready):
            self._begin(turn, at_hand.get(turn.id) or self.stored_prompt(turn), failure)
        self.advance()

    def _begin(self, turn: Turn, params: Json, failure: RpcError | None) -> None:
        session, process = self._session, self._hosting.process
        self._hosting.queue.remove(turn)
        session.reopen()
        session.record.title = (
            session.record.title or one_line(turn.preview, _TITLE_CHARACTERS) or None
        )
        session.emit(TurnStarted(turn.id, turn.by))
        self._journal.append(prompt_lines(session.id, turn.id, params["prompt"]), plain=False)
        if failure:
            self._end(turn, Outcome(error=failure.object))
            return
        assert process is not None
        self._hosting.prompted = True
        process.turn, process.cancelled, process.request_id = turn, False, process.marks + 1
        process.outgoing.clear()
        session.runner.send_once(self.agent_request(params), is_prompt=True)

    def _end(self, turn: Turn, outcome: Outcome) -> None:
        session, record = self._session, self._session.record
        try:
            result: Json = jsonrpc.decode_params(outcome.result, Json)
        except RpcError:
            result = {}
        if used := tokens_used(result, options.model_of(self._hosting)):
            session.emit(used)
            record.tokens = (record.tokens or Tokens()) + used.tokens
        stop_reason = None if outcome.error else str(result.get("stopReason"))
        # After an ordinary end, a question may be from work that goes on in the background.
        if stop_reason != "end_turn":
            session.asks.cancel_all("hub")
        session.emit(TurnEnded(turn.id, stop_reason, outcome.error))
        if self._hosting.process and self._hosting.process.turn:
            self._hosting.process.turn = None
            self._hosting.summary = self._hosting.summary if outcome.error else None
        if self._cancel_timer:
            self._cancel_timer.cancel()
        self._conclude(turn, outcome)
        self._ended.set()
        self._ended.clear()
        session.refresh("failed" if outcome.error else "idle")
        details = {"turn": turn.id, "stopReason": stop_reason, "error": outcome.error}
        session.notify("turn_ended", details)
        self.advance()

    def _conclude(self, turn: Turn, outcome: Outcome) -> None:
        stored.keep_outcome(self._journal, turn.id, outcome)
        self._uncommitted[turn.id] = outcome
        self._journal.after_commit(partial(self._uncommitted.pop, turn.id))
        self._senders.pop(turn.id, None)
        for call in self._waiting.pop(turn.id, ()):
            _respond(call, outcome)

    def _find(self, turn_id: str) -> Turn | None:
        turns = (self.current, *self._hosting.queue)
        return next((turn for turn in turns if turn and turn.id == turn_id), None)

    def _outcome(self, turn_id: str) -> Outcome | None:
        db = self._session.hub.store.db
        return self._uncommitted.get(turn_id) or stored.read_outcome(db, self._journal, turn_id)

    def _check_room(self) -> None:
        hub = self._session.hub
        hub.check_writable()
        if len(self._hosting.queue) >= (limit := hub.settings().limits.max_queued_prompts):
            raise errors.over_limit(
                f"{limit} prompts are queued in this session, which is the limit. Wait, withdraw "
                "some, or raise limits.max_queued_prompts in config.toml."
            )


def _respond(call: Call, outcome: Outcome) -> None:
    if outcome.error:
        call.fail(RpcError.of(outcome.error))
    else:
        call.reply(outcome.result)
