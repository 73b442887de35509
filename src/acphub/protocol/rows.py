"""A session in a list: our flat `Row`, and its form as ACP's `SessionInfo`."""

from datetime import UTC, datetime
from typing import Literal, Self, TypeAlias

import msgspec
from msgspec import field

from acphub.protocol.changes import Totals

Status: TypeAlias = Literal["running", "waiting", "idle", "failed", "closed"]
Outcome: TypeAlias = Literal["done", "failed", "cancelled"]
#: Which archived sessions a list has. The default is none.
Archived: TypeAlias = Literal["only", "include"]
#: One of `BUILT_IN_POLICIES`, or a name from config.toml.
Policy: TypeAlias = str

BUILT_IN_POLICIES = ("ask", "allow-reads", "allow-all", "deny-all")

# The agent did not do what it was asked, so what was to follow must not simply run.
_CUT_SHORT = ("refusal", "max_tokens", "max_turn_requests")


def outcome_for(stop_reason: str | None, *, has_error: bool) -> Outcome:
    if has_error or stop_reason in _CUT_SHORT:
        return "failed"
    return "cancelled" if stop_reason == "cancelled" else "done"


class Tokens(msgspec.Struct, rename="camel", frozen=True):
    """Four disjoint counts. None means unknown."""

    input: int | None = None
    cache_read: int | None = None
    cache_write: int | None = None
    output: int | None = None

    def __add__(self, other: "Tokens") -> "Tokens":
        pairs = zip(msgspec.structs.astuple(self), msgspec.structs.astuple(other), strict=True)
        return Tokens(*(b if a is None else a + (b or 0) for a, b in pairs))


class RecentToolCall(msgspec.Struct, rename="camel", frozen=True):
    tool_call_id: str
    title: str | None = None
    kind: str | None = None
    status: str | None = None


class Details(msgspec.Struct, rename="camel", kw_only=True):
    """What a row has beyond ACP's fields: its `_meta.acphub`."""

    name: str | None = None
    agent: str | None = None
    peer: str | None = None
    status: Status = "idle"
    #: How the last turn ended.
    outcome: Outcome | None = None
    #: A rate limit or a quota that the agent says it has met, in words.
    limit: str | None = None
    #: No person has seen the end of its last turn.
    unread: bool = False
    created_at: str | None = None
    tool_calls: int = 0
    tokens: Tokens | None = None
    #: US dollars for the tokens that have a price. None if none has.
    cost: float | None = None
    #: Set if some tokens have no price: how many.
    unpriced: int | msgspec.UnsetType = msgspec.UNSET
    #: The session that started this one as a subagent.
    parent: str | None = None
    #: The session that this one was forked or handed over from.
    forked_from: str | None = None
    recent_tool_calls: list[RecentToolCall] = []
    #: Set if it is left out of the default lists.
    archived: bool | msgspec.UnsetType = msgspec.UNSET
    #: The session whose agent started this one through `acphub mcp`.
    started_by: str | msgspec.UnsetType = msgspec.UNSET
    #: For a session in a worktree: the same folder in the main checkout, and the branch.
    project: str | None = None
    branch: str | None = None
    #: What its turns changed in a git repository.
    changes: Totals | None = None
    #: Set on a peer's row while that peer cannot be reached.
    offline: bool | msgspec.UnsetType = msgspec.UNSET
    #: On a peer's row, what that peer allows: `list`, `read` or `control`.
    share: str | msgspec.UnsetType = msgspec.UNSET
    #: Set on a stub, which stands for a row too large for a page.
    omitted: dict[str, int | str] | msgspec.UnsetType = msgspec.UNSET


class _Meta(msgspec.Struct):
    acphub: Details = field(default_factory=Details)


class SessionInfo(msgspec.Struct, rename="camel", omit_defaults=True):
    """A row as `session/list` sends it."""

    session_id: str
    cwd: str
    title: str | None = None
    updated_at: str | None = None
    meta: _Meta | None = field(default=None, name="_meta")
    additional_directories: list[str] = []

    @classmethod
    def of(
        cls, session_id: str, cwd: str, title: str | None, updated_at: str | None, details: Details
    ) -> Self:
        return cls(session_id, cwd, title, updated_at, _Meta(details))


class Row(Details):
    """A session as `ls --json` prints it."""

    session_id: str
    cwd: str
    title: str | None = None
    updated_at: str | None = None

    @classmethod
    def of(cls, info: SessionInfo) -> Self:
        details = msgspec.structs.asdict((info.meta or _Meta()).acphub)
        details["project"] = details["project"] or info.cwd
        return cls(info.session_id, info.cwd, info.title, info.updated_at, **details)


def iso_time(milliseconds: int) -> str:
    moment = datetime.fromtimestamp(milliseconds / 1000, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
