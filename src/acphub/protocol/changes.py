"""What sessions did to files, as the hub's methods report it."""

from typing import Literal, TypeAlias

import msgspec

CHANGES = "_acphub/changes"
DIFF = "_acphub/diff"
UNDO = "_acphub/undo"
APPLY = "_acphub/apply"

SkipReason: TypeAlias = Literal[
    "too_large", "too_many", "unreadable", "ignored", "repository", "pruned"
]
SKIP_REASONS: dict[SkipReason, str] = {
    "too_large": "over the limit for one file",
    "too_many": "over the limit for one turn",
    "unreadable": "not readable",
    "ignored": "ignored before or after the turn",
    "repository": "a repository of its own",
    "pruned": "its earlier content is gone from the repository",
}


class Totals(msgspec.Struct, frozen=True):
    """How many files changed, and how many lines were added and removed."""

    files: int = 0
    added: int = 0
    removed: int = 0

    def __str__(self) -> str:
        files = f"{self.files:,} file{'' if self.files == 1 else 's'}"
        return f"{files} +{self.added:,} −{self.removed:,}"


class ChangedFile(msgspec.Struct, rename="camel", frozen=True):
    """Paths are relative to the top of the work tree. A binary file has no counts."""

    path: str
    status: Literal["added", "modified", "deleted", "renamed"]
    added: int | None
    removed: int | None
    old_path: str | None = None


class Skipped(msgspec.Struct, frozen=True):
    """A path that changed, and that checkpoints can neither show nor put back."""

    path: str
    reason: SkipReason

    def __str__(self) -> str:
        return f"{self.path} ({SKIP_REASONS[self.reason]})"


class TurnChanges(msgspec.Struct, frozen=True):
    turn: int
    totals: Totals


class Changes(msgspec.Struct, rename="camel", kw_only=True):
    """What a session, or one turn of it, changed."""

    #: The top of the work tree.
    root: str
    #: Names this state of the session's checkpoints, for requests that must see the same.
    revision: int
    totals: Totals
    files: list[ChangedFile]
    skipped: list[Skipped]
    #: The other sessions that were at work in the folder meanwhile.
    others: list[str]
    commits: int
    #: The session's turns that changed files.
    turns: list[TurnChanges]
    #: Turns whose changes are not known: their snapshot failed, or has expired.
    missing: list[int]
    #: Whether the latest change is an undo, which the next undo takes back.
    undone: bool
    next_cursor: str | msgspec.UnsetType = msgspec.UNSET


class Undone(msgspec.Struct, kw_only=True):
    """`turn` is the first turn that was undone, or None if an undo was taken back."""

    turn: int | None
    paths: list[str]
    skipped: list[Skipped]
    #: How many commits those turns made. They stay.
    commits: int


class Applied(msgspec.Struct, kw_only=True):
    #: The checkout that got the changes.
    root: str
    paths: list[str]
    skipped: list[Skipped]
