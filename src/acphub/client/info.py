"""The reply to `_acphub/info`."""

import msgspec

from acphub.protocol.jsonrpc import Json
from acphub.protocol.rows import Row, SessionInfo


class _State(msgspec.Struct, rename="camel", kw_only=True):
    #: How many entries the journal has, and their size.
    position: int = 0
    size: int = msgspec.field(default=0, name="bytes")
    policy: str | None = None
    #: The names of all that the hub has.
    policies: list[str] = []
    modes: Json | None = None
    models: Json | None = None
    config_options: list[Json] | None = None
    available_commands: list[Json] | None = None
    #: None while no agent runs for it.
    agent_pid: int | None = None
    #: For a shell: opens it in the agent's own terminal program.
    resume_command: str | None = None


class Info(_State):
    row: Row


class InfoReply(_State):
    session: SessionInfo

    def info(self) -> Info:
        state = msgspec.structs.asdict(self)
        return Info(Row.of(state.pop("session")), **state)
