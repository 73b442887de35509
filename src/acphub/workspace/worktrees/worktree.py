"""A worktree that the hub made, and where it keeps them."""

import os
import re
import secrets
from pathlib import Path

import msgspec

from acphub.home import write_private

_RECORDS = ".records"


class Worktree(msgspec.Struct, frozen=True):
    path: str
    #: The checkout that it was made from, and that `apply` writes to.
    checkout: str
    #: The repository's main checkout.
    project: str
    branch: str
    #: The commit from which its changes count.
    base: str

    @property
    def root(self) -> Path:
        return Path(self.path)

    @property
    def notes(self) -> Path:
        """A folder of the hub's, beside the worktree."""
        return self.root.parent / _RECORDS / self.root.name

    def save(self) -> None:
        self.notes.mkdir(parents=True, exist_ok=True)
        (self.notes / "unused").touch()
        write_private(self.notes / "worktree.json", msgspec.json.encode(self))

    def mark_in_use(self) -> None:
        (self.notes / "unused").unlink(missing_ok=True)

    def mark_ready(self) -> None:
        (self.notes / "ready").touch()

    def ready_at(self) -> int:
        """In nanoseconds. What was written before then is nobody's work."""
        ready = self.notes / "ready"
        return ready.stat().st_mtime_ns if ready.exists() else 0


def worktree_at(worktrees: Path, folder: Path) -> Worktree | None:
    """The one that has `folder`. A hub on a backup never finds those of its original."""
    worktrees, folder = Path(os.path.realpath(worktrees)), Path(os.path.realpath(folder))
    if worktrees not in folder.parents:
        return None
    name = folder.relative_to(worktrees).parts[0]
    try:
        record = (worktrees / _RECORDS / name / "worktree.json").read_bytes()
    except FileNotFoundError:
        return None
    return msgspec.json.decode(record, type=Worktree)


def never_used(worktrees: Path) -> list[Worktree]:
    """Those that have not got their first session."""
    roots = (worktrees / mark.parent.name for mark in worktrees.glob(f"{_RECORDS}/*/unused"))
    return [worktree for root in roots if (worktree := worktree_at(worktrees, root))]


def slug(text: str) -> str:
    """`text` as a name that is good for a branch and a folder."""
    return "-".join(re.findall(r"\w+", text))[:40].strip("-")


def candidate_names(wish: str | None) -> list[str]:
    """Names for a new worktree, best first."""
    name = slug(wish or "")
    unique = secrets.token_hex(3)
    return [name, f"{name}-{unique}"] if name else [unique]
