"""The results of `_acphub/search`, `_acphub/usage` and `_acphub/export`."""

from typing import Literal, TypeAlias

import msgspec

from acphub.protocol.rows import Tokens

SEARCH = "_acphub/search"
USAGE = "_acphub/usage"
ERASE = "_acphub/erase"
EXPORT = "_acphub/export"

#: The longest that a request may wait for the index.
MAX_WAIT_SECONDS = 86_400

Kind: TypeAlias = Literal["prompt", "answer", "thought", "command", "output", "title", "error"]
Group: TypeAlias = Literal["day", "month", "model", "agent", "project", "session"]


class Behind(msgspec.Struct, omit_defaults=True):
    """How much of the journals the index lacks."""

    sessions: int
    #: Even prompts and answers are incomplete, or the sums of usage.
    messages: bool
    #: How much of the backlog is done.
    percent: int
    #: Why indexing has stopped.
    problem: str | None = None


class Hit(msgspec.Struct, rename="camel"):
    session_id: str
    title: str | None
    name: str | None
    agent: str | None
    peer: str | None
    cwd: str
    kind: Kind
    #: The journal position of the entry where the match starts.
    position: int
    #: The time of the last hub event before it, in Unix milliseconds.
    at: int
    snippet: str
    #: Where the matches are in `snippet`, in code points.
    marks: list[tuple[int, int]]


class Hits(msgspec.Struct, rename="camel"):
    hits: list[Hit]
    next_cursor: str | None = None
    behind: Behind | None = None


class Spent(msgspec.Struct, rename="camel", kw_only=True):
    """The usage of one group. Only the fields that were grouped by are set."""

    day: str | msgspec.UnsetType = msgspec.UNSET
    month: str | msgspec.UnsetType = msgspec.UNSET
    model: str | msgspec.UnsetType | None = msgspec.UNSET
    agent: str | msgspec.UnsetType | None = msgspec.UNSET
    project: str | msgspec.UnsetType = msgspec.UNSET
    session_id: str | msgspec.UnsetType = msgspec.UNSET
    title: str | msgspec.UnsetType | None = msgspec.UNSET
    sessions: int
    tokens: Tokens
    #: US dollars for the tokens that have a price. None if none has.
    cost: float | None = None
    #: How many tokens have no price.
    unpriced: int = 0


class Usage(msgspec.Struct, rename="camel"):
    rows: list[Spent]
    total: Spent
    next_cursor: str | None = None
    behind: Behind | None = None
    #: The models of `total.unpriced`. None stands for usage that names no model.
    unpriced_models: list[str | None] = []


class Exported(msgspec.Struct, rename="camel", omit_defaults=True):
    """The next part of a journal or of an original file, as whole zstd frames."""

    data: bytes
    #: The size of the whole, uncompressed.
    size: int = msgspec.field(name="bytes")
    #: On a journal's first page: how many lines it has.
    entries: int | None = None
    next_cursor: str | None = None
