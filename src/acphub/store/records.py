"""All that is stored about a session besides its journal."""

import zlib
from typing import Literal, TypeAlias

import msgspec
from msgspec import Raw, field

from acphub.protocol import events
from acphub.protocol.changes import Totals
from acphub.protocol.jsonrpc import ErrorObject, Json, RequestId
from acphub.protocol.rows import (
    Details,
    Outcome,
    Policy,
    RecentToolCall,
    SessionInfo,
    Status,
    Tokens,
    iso_time,
)
from acphub.protocol.text import one_line

#: `hub/session/state.py` explains these states, and alone changes them.
Life: TypeAlias = Literal["creating", "open", "closed", "deleted"]
Phase: TypeAlias = Literal[
    "queued",
    "held",
    "preparing",
    "prepared",
    "running",
    "cancelling",
    "finishing",
    "offered",
    "accepted",
    "joined",
]

#: In a lineage, an agent that runs outside the hub. No session has this id.
OUTSIDE = ""


class _Stored(msgspec.Struct, omit_defaults=True):
    pass


class Response(_Stored):
    """The response to a prompt."""

    result: Raw = Raw(b"null")
    error: ErrorObject | None = None


class Turn(_Stored):
    """A prompt whose turn has not ended. Its content is in the `turns` table."""

    id: str
    by: str
    preview: str
    from_summary: bool = False
    #: It is for the turn that runs, and does not wait for that to end.
    now: bool = False
    #: It was sent that way, and so waits ahead of the prompts that were not.
    is_urgent: bool = False
    at: int = field(default_factory=events.now)
    phase: Phase = "queued"
    #: Once it is sent: the JSON-RPC id of its request, and how many prefaces went with it.
    request_id: int = 0
    prefaces: int = 0
    #: Once it has begun: where its prompt is in the journal.
    position: int = 0
    #: The agent's sign of a failure that its response will not show.
    failure: str | None = None
    #: In `finishing`.
    response: Response | None = None


class OpenCall(_Stored):
    """A tool call that has neither completed nor failed."""

    kind: str | None = None
    title: str | None = None


class Ask(_Stored):
    """A question of the agent's that nobody has answered."""

    request_id: RequestId
    method: str
    params: Json
    at: int = field(default_factory=events.now)


class Outgoing(_Stored):
    """A message that the agent must get exactly once. No `line` means the running turn's prompt."""

    mark: int
    line: str | None = None


class Process(_Stored):
    """A running agent, and all that the next hub needs in order to adopt it."""

    keeper: str
    capabilities: Json
    #: It has the session's context, mode and options. Until then it is not worth adopting.
    ready: bool = False
    #: Why it is being stopped, which the next hub has to finish.
    stop_reason: str | None = None
    #: The agent's output before this offset is dealt with, as of journal position `position`.
    #: A later batch's `source` says the same for its own end.
    offset: int = 0
    position: int = 0
    #: What it was started with. The folders are None in a record of version 0.2.0.
    mcp_server_names: list[str] = []
    additional_directories: list[str] | None = None
    marks: int = 0
    outgoing: list[Outgoing] = []
    asks: dict[str, Ask] = {}
    open_calls: dict[str, OpenCall] = {}
    #: The agent's other requests, which a client is answering.
    relayed: list[RequestId] = []


class Meter(_Stored):
    """What the agent has said of its usage, to tell a turn's own from a running total."""

    #: The latest counts, and the keeper of the process that gave them.
    last: Tokens | None = None
    keeper: str | None = None
    #: How often they have risen as totals would, and how much was left out on that reading.
    rises: int = 0
    held_back: Tokens | None = None
    is_by_turn: bool = False
    #: The agent's own total in US dollars, and as it was at the last turn's end.
    cost_reported: float | None = None
    cost_counted: float = 0
    #: The session's tokens at that time.
    tokens_seen: Tokens | None = None


class RunState(_Stored):
    """What runs in a session, and how. No environment or MCP setting is ever kept here."""

    life: Life = "open"
    #: The agent's name for itself, which its name in config.toml need not be.
    program: str | None = None
    #: The agent's own id for the session, where it differs from the hub's.
    agent_session_id: str | None = None
    #: The agent has had a prompt, so it has a context that must not be lost.
    prompted: bool = False
    #: The folder in which the agent last had that context, if the session has moved since.
    moved_from: str | None = None
    #: Texts that go to the agent ahead of the next prompt, such as a summary of a lost context.
    prefaces: list[str] = []
    policy: Policy = "ask"
    title_is_chosen: bool = False
    #: Hashes of how the last two prompts begin. For want of a title, an agent may send one of them.
    latest_prompts: list[int] = []
    modes: Json | None = None
    models: Json | None = None
    #: The model set through `session/set_model`, unless an option has replaced it since.
    chosen_model: str | None = None
    config_options: list[Json] | None = None
    available_commands: list[Json] = []
    additional_directories: list[str] = []
    client_capabilities: Json = {}
    mcp_server_names: list[str] = []
    #: Which of `systemPrompt` and `_meta` the session was made with.
    setup_keys: list[str] = []
    meter: Meter = field(default_factory=Meter)
    #: Prompts that are queued or held, and the one turn that has left the queue.
    queue: list[Turn] = []
    turn: Turn | None = None
    #: The prompts that were given to that turn while it ran.
    steers: list[Turn] = []
    process: Process | None = None


class Record(_Stored, kw_only=True):
    """A session. `id`, `peer` and `created_at` never change."""

    id: str
    cwd: str
    agent: str | None = None
    peer: str | None = None
    name: str | None = None
    title: str | None = None
    parent: str | None = None
    forked_from: str | None = None
    status: Status = "idle"
    outcome: Outcome | None = None
    limit: str | None = None
    #: The id of the last turn, until a person has seen its end.
    unread: str | None = None
    archived: bool = False
    #: If an agent started it: that agent's session, then the one that started that, and so on.
    lineage: list[str] = []
    offline: bool = False
    share: str | None = None
    created_at: int = field(default_factory=events.now)
    updated_at: int = field(default_factory=events.now)
    tool_calls: int = 0
    recent_tool_calls: list[RecentToolCall] = []
    tokens: Tokens | None = None
    #: From the index: the cost, the tokens that have no price, and all that it has summed.
    cost: float | None = None
    unpriced: int = 0
    priced_tokens: int = 0
    #: Set in a worktree. `project` is the folder that the session counts under.
    project: str | None = None
    branch: str | None = None
    changes: Totals | None = None
    #: The `key` of the `session/new` that made it.
    request_key: str | None = None
    run: RunState = field(default_factory=RunState, name="hosting")

    @property
    def is_hosted(self) -> bool:
        """A hub that starts has something to take up here."""
        run = self.run
        return bool(run.process or run.turn or run.queue or run.life in ("creating", "deleted"))

    @property
    def is_busy(self) -> bool:
        """A turn is under way or about to be. Held prompts and leftover questions are none."""
        if self.peer:
            return self.status in ("running", "waiting")
        return self.run.turn is not None or any(turn.phase == "queued" for turn in self.run.queue)

    @property
    def is_announced(self) -> bool:
        """A subagent that ran through the hub. Only its parent's agent can run it."""
        return self.parent is not None and not (self.run.program or self.run.prompted)

    @property
    def agent_id(self) -> str:
        """The session's id as its agent knows it."""
        return self.run.agent_session_id or self.id

    @property
    def asks(self) -> dict[str, Ask]:
        return self.run.process.asks if self.run.process else {}

    def note_prompt(self, text: str) -> None:
        self.run.latest_prompts = [*self.run.latest_prompts[-1:], _beginning(text)]

    def takes_title(self, title: str) -> bool:
        """Whether an agent's title replaces the session's. A later prompt does not."""
        is_prompt = bool(self.title) and _beginning(title) in self.run.latest_prompts
        return not (self.run.title_is_chosen or is_prompt)

    def info(self) -> SessionInfo:
        details = Details(
            name=self.name,
            agent=self.agent,
            peer=self.peer,
            status=self.status,
            outcome=self.outcome,
            unread=self.unread is not None,
            archived=self.archived or msgspec.UNSET,
            started_by=next(iter(self.lineage), None) or msgspec.UNSET,
            limit=self.limit,
            created_at=iso_time(self.created_at),
            tool_calls=self.tool_calls,
            tokens=self.tokens,
            cost=self.cost,
            unpriced=self.unpriced or msgspec.UNSET,
            parent=self.parent,
            forked_from=self.forked_from,
            recent_tool_calls=self.recent_tool_calls,
            project=self.project,
            branch=self.branch,
            changes=self.changes,
            offline=self.offline or msgspec.UNSET,
            share=self.share or msgspec.UNSET,
        )
        info = SessionInfo.of(self.id, self.cwd, self.title, iso_time(self.updated_at), details)
        info.additional_directories = self.run.additional_directories
        return info


def _beginning(text: str) -> int:
    return zlib.crc32(one_line(text, 60).encode(errors="replace"))
