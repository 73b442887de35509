"""What sessions did to files, as the hub's methods report it."""

from typing import Literal, Self, TypeAlias

import msgspec

CHANGES = "_acphub/changes"
DIFF = "_acphub/diff"
UNDO = "_acphub/undo"
APPLY = "_acphub/apply"

SkipReason: TypeAlias = Literal[
    "too_large", "too_many", "unreadable", "ignored", "repository", "pruned"
]
_SKIP_REASONS: dict[SkipReason, str] = {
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
    #: The reason in words.
    why: str

    @classmethod
    def of(cls, path: str, reason: SkipReason) -> Self:
        return cls(path, reason, _SKIP_REASONS[reason])

    def __str__(self) -> str:
        return f"{self.path} ({self.why})"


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
    #: How many commits were made.
    commits: int
    #: Turns whose changes are not known: their snapshot failed, or has expired.
    missing: list[int]
    #: What a person should know of the last three, in words.
    remarks: list[str] = []
    #: The session's turns that changed files.
    turns: list[TurnChanges]
    #: Whether the latest change is an undo, which the next undo takes back.
    undone: bool
    next_cursor: str | msgspec.UnsetType = msgspec.UNSET


class PatchPage(msgspec.Struct, rename="camel", omit_defaults=True):
    data: bytes
    next_cursor: str | None = None


class Written(msgspec.Struct, kw_only=True):
    """What an undo or an apply did."""

    #: The top of the work tree that it wrote to.
    root: str
    #: How many files it wrote or deleted, and their paths, up to 1 MiB of them.
    files: int
    paths: list[str]
    skipped: list[Skipped]
    #: All of it in words.
    summary: str


class Undone(Written, kw_only=True):
    #: The first turn that was undone, or None if an undo was taken back.
    turn: int | None
    #: How many commits those turns made. They stay.
    commits: int
