"""The items of a conversation, and the changes that the fold reports about them."""

from typing import Any, Literal, TypeAlias

import msgspec

from acphub.protocol.changes import Totals
from acphub.protocol.jsonrpc import ErrorObject, Json
from acphub.protocol.rows import Tokens
from acphub.protocol.updates import ContentBlock, Location, PlanEntry, ToolContent


class Item(msgspec.Struct, tag_field="type", rename="camel", kw_only=True, eq=False):
    """Items compare by identity, so they can key a renderer's own state."""

    #: The journal position of the entry that began it, which is its key.
    position: int = 0
    #: The position of its latest entry.
    last_position: int = 0
    #: The time of the last hub event up to it, in Unix milliseconds. Updates carry no time.
    at: int | None = None
    #: It may have begun before the position where the fold started.
    partial: bool = False


class Text(Item):
    """Streamed content. The fold passes it on in `Appended` and keeps none of it."""

    message_id: str | None = None


class Message(Text, tag="message"):
    role: Literal["user", "agent"] = "agent"
    #: The client that sent a prompt, or withdrew one that was `not_run`.
    by: str | None = None
    not_run: bool = False


class Thought(Text, tag="thought"):
    pass


class ToolCall(Item, tag="tool_call"):
    """A call with its updates applied. Its terminal output comes in `Appended`."""

    tool_call_id: str
    title: str = ""
    name: str | None = None
    kind: str = "other"
    #: ACP's, or `interrupted` if its turn ended first.
    status: str = "pending"
    content: list[ToolContent] = []
    locations: list[Location] = []
    raw_input: Any = None
    raw_output: Any = None
    exit_code: int | None = None
    signal: str | None = None
    #: The session that the call started.
    subagent: str | None = None

    @property
    def finished(self) -> bool:
        return self.status in ("completed", "failed", "interrupted")


class Plan(Item, tag="plan"):
    """The whole plan as it stood here. `markdown` is set for a plan in prose."""

    entries: list[PlanEntry] = []
    markdown: str | None = None


class Ask(Item, tag="ask"):
    """A permission or elicitation request. `by` is set once it is answered."""

    ask: str
    method: str
    params: Json
    #: For a permission: the call that it is about.
    tool: ToolCall | None = None
    by: str | None = None
    result: Any = None
    #: The rules of a named policy that answered it.
    rule: str | None = None


class Subagent(Item, tag="subagent"):
    session_id: str
    title: str | None = None
    description: str | None = None
    state: str | None = None


class TurnEnd(Item, tag="turn_end"):
    turn: str
    stop_reason: str | None = None
    error: ErrorObject | None = None
    #: The agent ended the turn because a request was denied.
    at_denial: bool = False
    #: Both are None if the fold did not see the turn start.
    milliseconds: int | None = None
    tokens: Tokens | None = None
    #: The turn's number and what it changed, if it changed files.
    number: int | None = None
    changes: Totals | None = None


class Note(Item, tag="note"):
    text: str
    level: str = "info"
    #: For a fork or a hand-over: the other session, and what the new agent was told.
    session: str | None = None
    brief: str | None = None


class Unknown(Item, tag="unknown"):
    """An update of a kind or shape that has no item of its own."""

    kind: str
    fields: Json


class Began(msgspec.Struct, gc=False):
    item: Item


class Appended(msgspec.Struct, gc=False):
    """More of a message or thought, or of a tool call's terminal output.

    `content` is text, or a block of another type. Neighbouring text deltas of one `feed` come
    joined, and `position` is that of the first.
    """

    item: Item
    position: int
    content: str | ContentBlock


class Changed(msgspec.Struct, gc=False):
    """The item's attributes named in `fields` have new values."""

    item: Item
    fields: frozenset[str]


class Ended(msgspec.Struct, gc=False):
    """The last word on an item. The fold has forgotten it."""

    item: Item


Change: TypeAlias = Began | Appended | Changed | Ended
