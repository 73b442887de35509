"""The tools as an agent sees them. Each class is one call: its docstring and its arguments."""

from typing import Annotated, ClassVar, Self

import msgspec
from msgspec import Meta

from acphub.protocol.history import Kind
from acphub.protocol.jsonrpc import Json
from acphub.protocol.rows import Status

#: The most text in one result, apart from a line that says how to get the rest.
PAGE_CHARACTERS = 20_000
#: Agents cut a call off after a minute.
MAX_WAIT_SECONDS = 25

_Count = Annotated[int, Meta(ge=0, le=2**40)]
_Limit = Annotated[int, Meta(ge=1, le=25)]
_Session = Annotated[str, Meta(min_length=1, description="A session's id or name.")]
_Folder = Annotated[str, Meta(description="Only sessions in this folder or below it.")]
_Prompt = Annotated[str, Meta(min_length=1)]


class ToolError(Exception):
    """The call failed. The message is for the model, and says what it can do about that."""


class Tool(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    only_reads: ClassVar[bool] = True

    @classmethod
    def called(cls) -> str:
        return cls.__name__.lower()

    @classmethod
    def definition(cls) -> Json:
        schema = msgspec.json.schema(cls)["$defs"][cls.__name__]
        del schema["title"]
        for field in schema["properties"].values():
            # Not every model's API takes a union with null, or an enumeration without a type.
            field |= field.pop("anyOf", [{}])[0]
            if field.get("default") is None:
                field.pop("default", None)
            if "enum" in field:
                field["type"] = "string"
        return {
            "name": cls.called(),
            "description": " ".join(schema.pop("description").split()),
            "inputSchema": schema,
            "annotations": {"readOnlyHint": cls.only_reads, "openWorldHint": not cls.only_reads},
        }

    @classmethod
    def of(cls, arguments: Json | None) -> Self:
        try:
            return msgspec.convert(arguments or {}, cls, strict=False)
        except msgspec.ValidationError as error:
            raise ToolError(f"Wrong arguments: {str(error)[:300]}") from None


class Search(Tool):
    """Search the user's other sessions with every coding agent: prompts, answers, commands and
    their output. Use it to find how something was done, decided or fixed before. A hit has every
    word; "double quotes" make a phrase, and word* matches a word's start. To see more, give a
    hit's session and position to `read`."""

    query: str
    kind: Kind | None = None
    session: _Session | None = None
    agent: str | None = None
    folder: _Folder | None = None
    days: Annotated[int, Meta(ge=1, le=10_000, description="Only the last days.")] | None = None
    limit: _Limit = 10
    cursor: Annotated[str, Meta(description="From the page before.")] | None = None


class List(Tool):
    """List the user's other sessions, the most recently active first."""

    agent: str | None = None
    folder: _Folder | None = None
    status: Status | None = None
    limit: _Limit = 15
    offset: Annotated[int, Meta(ge=0, le=100_000)] = 0


class Read(Tool):
    """Read a page of a session's conversation. Each item starts with its #position. Thoughts are
    left out, and long tool output is cut. The last line says how to go on."""

    session: _Session
    position: Annotated[_Count, Meta(description="Start here.")] = 0
    end: Annotated[bool, Meta(description="Read the last page instead.")] = False
    whole: Annotated[bool, Meta(description="Read only the item at `position`, uncut.")] = False
    offset: Annotated[_Count, Meta(description="Characters to skip of the first item.")] = 0


class Changes(Tool):
    """What a session changed in its files: a list of them, then a git patch, a page at a time."""

    session: _Session
    turn: Annotated[int, Meta(ge=1, description="Only this turn, counted from 1.")] | None = None
    path: Annotated[str, Meta(description="Only this file, as the list names it.")] | None = None
    offset: Annotated[_Count, Meta(description="From the page before.")] = 0


class Start(Tool):
    """Start a session with another coding agent in your folder, for example to review your work.
    It has your permission policy and none of your context, so say all that it needs in the prompt.
    Returns at once: call `wait` for its answer."""

    only_reads = False
    prompt: _Prompt
    agent: Annotated[str, Meta(description="Such as claude, codex or gemini.")] | None = None
    name: Annotated[str, Meta(description="A short, unused name for the session.")] | None = None
    worktree: Annotated[bool, Meta(description="Let it work in a git worktree of its own.")] = False


class Prompt(Tool):
    """Send another prompt to a session that you started. Returns at once: call `wait`."""

    only_reads = False
    session: _Session
    prompt: _Prompt


class Wait(Tool):
    """Wait until one of these sessions has finished or needs a person, but no longer than
    `seconds`. Returns the state of each, and the last message of those that have finished."""

    sessions: Annotated[list[_Session], Meta(min_length=1, max_length=10)]
    seconds: Annotated[float, Meta(ge=0)] = MAX_WAIT_SECONDS

    def __post_init__(self) -> None:
        self.seconds = min(self.seconds, MAX_WAIT_SECONDS)


class Cancel(Tool):
    """Stop the work of a session that you started. Its history stays."""

    only_reads = False
    session: _Session


READING: tuple[type[Tool], ...] = (Search, List, Read, Changes)
CONTROLLING: tuple[type[Tool], ...] = (Start, Prompt, Wait, Cancel)
