"""The level at which a session is shared, wherever it works."""

import os
from pathlib import Path

from acphub.fleet.membership import LEVELS, Level, Sharing
from acphub.store.records import Record
from acphub.workspace.worktrees.worktree import worktree_at

_UNKNOWN_FOLDER = "/"


def level_of_session(sharing: Sharing, worktrees: Path, record: Record) -> Level:
    """The lowest level among the folders that it works in."""
    folders = [record.project or record.cwd, *record.run.additional_directories]
    return min((level_of_folder(sharing, worktrees, each) for each in folders), key=LEVELS.index)


def level_of_folder(sharing: Sharing, worktrees: Path, folder: str) -> Level:
    """A worktree counts as its checkout. Once it is removed, nothing says which that was."""
    if not (sharing.folders and os.path.isabs(folder)) or "\0" in folder:
        return sharing.level_of(folder)
    real = Path(os.path.realpath(folder))
    if Path(os.path.realpath(worktrees)) not in real.parents:
        return sharing.level_of(folder)
    if (worktree := worktree_at(worktrees, real)) is None:
        return sharing.level_of(_UNKNOWN_FOLDER)
    inner = os.path.relpath(real, worktree.root)
    return level_of_folder(sharing, worktrees, os.path.join(worktree.checkout, inner))
