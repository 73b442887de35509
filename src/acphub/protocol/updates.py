"""ACP version 1 session updates, as types.

Names are the schema's, in snake case; `_meta` is `meta`. Enumerations are plain strings and content
is one type whatever its `type`, so that what a later revision adds still decodes.
"""

from typing import Any, TypeAlias

import msgspec
from msgspec import field

from acphub.protocol import jsonrpc
from acphub.protocol.jsonrpc import Json

SESSION_UPDATE = "session/update"


class Model(msgspec.Struct, rename="camel", omit_defaults=True, gc=False, kw_only=True):
    """The base of ACP's objects."""

    meta: Json | None = field(default=None, name="_meta")


class ContentBlock(Model):
    """`text`, `image`, `audio`, `resource_link` or `resource`."""

    type: str
    text: str | None = None
    data: str | None = None
    mime_type: str | None = None
    uri: str | None = None
    name: str | None = None
    resource: Json | None = None

    def missing_field(self) -> str | None:
        """The first field that this type of block needs and lacks."""
        needed = _NEEDED_FIELDS.get(self.type, {})
        return next((key for name, key in needed.items() if getattr(self, name) is None), None)


_MEDIA_FIELDS = {"data": "data", "mime_type": "mimeType"}
_NEEDED_FIELDS = {
    "text": {"text": "text"},
    "image": _MEDIA_FIELDS,
    "audio": _MEDIA_FIELDS,
    "resource_link": {"uri": "uri", "name": "name"},
    "resource": {"resource": "resource"},
}


def text_block(text: str) -> ContentBlock:
    return ContentBlock("text", text)


class ToolContent(Model):
    """`content`, `diff`, `terminal` or `session`."""

    type: str
    content: ContentBlock | None = None
    path: str | None = None
    old_text: str | None = None
    new_text: str | None = None
    terminal_id: str | None = None
    session_id: str | None = None


class Location(Model):
    path: str
    line: int | None = None


class PlanEntry(Model):
    content: str
    priority: str
    status: str


class _Update(Model, tag_field="sessionUpdate"):
    @property
    def session_update(self) -> str:
        """The kind of update, such as `agent_message_chunk`."""
        return str(self.__struct_config__.tag)


class Chunk(_Update):
    content: ContentBlock
    message_id: str | None = None


class UserMessageChunk(Chunk, tag="user_message_chunk"):
    pass


class AgentMessageChunk(Chunk, tag="agent_message_chunk"):
    pass


class AgentThoughtChunk(Chunk, tag="agent_thought_chunk"):
    pass


class ToolFields(_Update):
    """What a tool call and its updates share. In an update, None means unchanged."""

    tool_call_id: str
    title: str | None = None
    kind: str | None = None
    status: str | None = None
    content: list[ToolContent] | None = None
    locations: list[Location] | None = None
    raw_input: Any = None
    raw_output: Any = None
    name: str | None = None


class ToolCall(ToolFields, tag="tool_call"):
    pass


class ToolCallUpdate(ToolFields, tag="tool_call_update"):
    pass


class Plan(_Update, tag="plan"):
    entries: list[PlanEntry]


class AvailableCommandsUpdate(_Update, tag="available_commands_update"):
    available_commands: list[Json]


class CurrentModeUpdate(_Update, tag="current_mode_update"):
    current_mode_id: str


class ConfigOptionUpdate(_Update, tag="config_option_update"):
    config_options: list[Json]


class SessionInfoUpdate(_Update, tag="session_info_update"):
    title: str | None = None
    updated_at: str | None = None


class UsageUpdate(_Update, tag="usage_update"):
    """How full the context window is."""

    used: int
    size: int
    cost: Json | None = None


class UnknownUpdate(msgspec.Struct):
    """An update of a kind, or a shape, that has no type here. `fields` is all of it."""

    session_update: str
    fields: Json


KnownUpdate: TypeAlias = (
    UserMessageChunk
    | AgentMessageChunk
    | AgentThoughtChunk
    | ToolCall
    | ToolCallUpdate
    | Plan
    | AvailableCommandsUpdate
    | CurrentModeUpdate
    | ConfigOptionUpdate
    | SessionInfoUpdate
    | UsageUpdate
)
Update: TypeAlias = KnownUpdate | UnknownUpdate


def update_line(session_id: str, update: Update | Json) -> bytes:
    """The `session/update` notification that carries `update`."""
    body = update.fields if isinstance(update, UnknownUpdate) else update
    return jsonrpc.notification(SESSION_UPDATE, {"sessionId": session_id, "update": body})
