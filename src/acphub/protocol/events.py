"""What the hub itself writes to a journal: turns, questions, usage and notes."""

import time
from typing import Any, TypeAlias

import msgspec
from msgspec import field

from acphub.protocol import jsonrpc
from acphub.protocol.changes import Totals
from acphub.protocol.jsonrpc import ErrorObject, Json
from acphub.protocol.rows import Tokens

EVENT = "_acphub/event"


def now() -> int:
    """Unix time in milliseconds, the unit of every stored time."""
    return time.time_ns() // 1_000_000


class _Event(msgspec.Struct, tag_field="type", rename="camel", omit_defaults=True, kw_only=True):
    at: int = field(default_factory=now)


class TurnQueued(_Event, tag="turn_queued"):
    turn: str
    by: str
    preview: str


class TurnHeld(_Event, tag="turn_held"):
    """A queued prompt waits for a person. `reason` ends the words "held because"."""

    turn: str
    reason: str
    preview: str


class TurnResumed(_Event, tag="turn_resumed"):
    turn: str
    by: str


class TurnWithdrawn(_Event, tag="turn_withdrawn"):
    """`prompt` is all that was not run."""

    turn: str
    by: str
    prompt: list[Json] = []


class TurnStarted(_Event, tag="turn_started"):
    """The prompt follows as `user_message_chunk` updates whose message id is `turn`."""

    turn: str
    by: str


class TurnSteered(_Event, tag="turn_steered"):
    """The prompt `turn` joined the running turn `into`. Its text follows as after `TurnStarted`."""

    turn: str
    into: str
    by: str


class CancelRequested(_Event, tag="cancel_requested"):
    turn: str
    by: str


class TurnEnded(_Event, tag="turn_ended"):
    turn: str
    stop_reason: str | None = None
    error: ErrorObject | None = None


class TokensUsed(_Event, tag="tokens_used"):
    """Usage since the last such event. A session's usage is their sum."""

    tokens: Tokens
    model: str | None = None
    #: Who served the model, in the agent's word: `anthropic`, `openrouter`.
    provider: str | None = None
    #: The request's whole input, cached or not, which picks a long-context price. None where the
    #: counts are a sum over several requests.
    context: int | None = None
    #: The part of `tokens.cache_write` that is kept for an hour.
    cache_write_hour: int | None = None
    web_searches: int | None = None
    #: `fast`, `priority`, `flex` or `batch`. None for standard service.
    service: str | None = None
    #: The agent's own figure for this usage, in US dollars.
    cost: float | None = None
    #: How many events just before this one `cost` also pays for: a turn's other models.
    covers: int = 0


class FilesChanged(_Event, tag="files_changed"):
    """What turn `number` changed in the work tree `root`. It comes just before `turn_ended`."""

    turn: str
    number: int
    totals: Totals
    root: str
    #: Relative to `root`, up to 1 MiB of them.
    paths: list[str]
    #: If `root` is a worktree, the checkout that it was made from.
    project: str | None = None


class Asked(_Event, tag="asked"):
    """The agent's `session/request_permission` or `elicitation/create`."""

    ask: str
    method: str
    params: Json


class Answered(_Event, tag="answered"):
    """`by` is a client, `policy:NAME`, `agent` (it withdrew the question) or `hub`."""

    ask: str
    by: str
    result: Any
    #: The rules of a named policy that decided.
    rule: str | None = None


class RequestRefused(_Event, tag="request_refused"):
    """A request of the agent's own kind that no client would answer."""

    method: str
    params: Any
    error: ErrorObject


class SubagentWrote(_Event, tag="subagent_wrote"):
    """Here came the entries from `start` to before `end` of a subagent's own journal."""

    session_id: str
    start: int
    end: int


class Noted(_Event, tag="noted"):
    """Something that the hub has to say. `level` is `info`, `warning` or `error`."""

    text: str
    level: str
    #: For a fork or a hand-over: the other session, and what the new agent was told of the old one.
    session: str | None = None
    brief: str | None = None


Event: TypeAlias = (
    TurnQueued
    | TurnHeld
    | TurnResumed
    | TurnWithdrawn
    | TurnStarted
    | TurnSteered
    | CancelRequested
    | TurnEnded
    | TokensUsed
    | FilesChanged
    | Asked
    | Answered
    | RequestRefused
    | SubagentWrote
    | Noted
)

#: Every event line starts with these bytes, and no other journal line does.
EVENT_PREFIX = b'{"jsonrpc":"2.0","method":"%s"' % EVENT.encode()


def event_line(session_id: str, event: Event) -> bytes:
    return jsonrpc.notification(EVENT, {"sessionId": session_id, "event": event})
