"""All that is stored about a session besides its journal."""

import msgspec
from msgspec import field

from acphub.protocol.events import now
from acphub.protocol.jsonrpc import Json, RequestId
from acphub.protocol.rows import (
    Details,
    Policy,
    RecentToolCall,
    SessionInfo,
    Status,
    Tokens,
    iso_time,
)


class _Stored(msgspec.Struct, omit_defaults=True):
    pass


class Turn(_Stored):
    """A prompt that is queued or running. Its content is in the `turns` table."""

    id: str
    by: str
    preview: str
    from_summary: bool = False
    #: The journal's length when it was queued, which rises along the queue.
    position: int = 0
    at: int = field(default_factory=now)


class Ask(_Stored):
    """A question of the agent's that nobody has answered."""

    request_id: RequestId
    method: str
    params: Json
    at: int = field(default_factory=now)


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
    #: The agent's output before this offset is dealt with, as of journal position `position`.
    #: A later batch's `source` says the same for its own end.
    offset: int = 0
    position: int = 0
    mcp_server_names: list[str] = []
    marks: int = 0
    outgoing: list[Outgoing] = []
    turn: Turn | None = None
    #: The JSON-RPC id of the turn's prompt.
    request_id: int = 0
    cancelled: bool = False
    asks: dict[str, Ask] = {}
    #: The agent's other requests, which a client is answering.
    relayed: list[RequestId] = []


class Hosting(_Stored):
    """How to run a session. No environment or MCP setting is ever kept here."""

    #: The agent's own id for the session, where it differs from the hub's.
    agent_session_id: str | None = None
    #: The agent has had a prompt, so it has a context that must not be lost.
    prompted: bool = False
    #: The agent lost its context, and the next prompt starts with this.
    summary: str | None = None
    policy: Policy = "ask"
    title_is_chosen: bool = False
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
    queue: list[Turn] = []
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
    status: Status = "idle"
    offline: bool = False
    share: str | None = None
    created_at: int = field(default_factory=now)
    updated_at: int = field(default_factory=now)
    tool_calls: int = 0
    recent_tool_calls: list[RecentToolCall] = []
    tokens: Tokens | None = None
    #: The `key` of the `session/new` that made it.
    request_key: str | None = None
    hosting: Hosting = field(default_factory=Hosting)

    def info(self) -> SessionInfo:
        details = Details(
            name=self.name,
            agent=self.agent,
            peer=self.peer,
            status=self.status,
            created_at=iso_time(self.created_at),
            tool_calls=self.tool_calls,
            tokens=self.tokens,
            parent=self.parent,
            recent_tool_calls=self.recent_tool_calls,
            offline=self.offline or msgspec.UNSET,
            share=self.share or msgspec.UNSET,
        )
        return SessionInfo.of(self.id, self.cwd, self.title, iso_time(self.updated_at), details)
