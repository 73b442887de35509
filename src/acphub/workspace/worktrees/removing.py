"""Removing a worktree, and knowing what would go with it."""

import contextlib
import os
import shutil
from pathlib import Path

from acphub.workspace.errors import WorkspaceError
from acphub.workspace.files import under
from acphub.workspace.git import Git, Repository, is_root
from acphub.workspace.worktrees.applying import alike, planned
from acphub.workspace.worktrees.survey import included, submodules, survey
from acphub.workspace.worktrees.worktree import Worktree


def unsaved(worktree: Worktree) -> list[bytes]:
    """The paths whose changes are neither in the checkout nor on another branch."""
    if not worktree.root.exists():
        return []
    repository = Repository.at(worktree.root)
    paths = _edited_copies(worktree, repository)
    if not _is_on_another_branch(repository, worktree.branch):
        with planned(worktree) as plan:
            paths += [*plan.writes, *plan.conflicts, *plan.repositories]
    return paths


def _edited_copies(worktree: Worktree, repository: Repository) -> list[bytes]:
    """Ignored files such as `.env`, which were copied in and then changed here."""
    checkout, since = Path(worktree.checkout), worktree.ready_at()
    return [
        path
        for path in (included(Repository.at(checkout)) if is_root(checkout) else [])
        if os.path.lexists(copy := under(repository.root, path))
        and copy.lstat().st_mtime_ns > since
        and not alike(copy, under(checkout, path))
    ]


def _is_on_another_branch(repository: Repository, branch: str) -> bool:
    """Whether all is committed, and some other branch, tag or remote has the commits."""
    if repository.head is None or _own_commits(repository.git, repository.head, branch):
        return False
    return _is_clean(repository, repository.head)


def _is_clean(repository: Repository, commit: str) -> bool:
    found = survey(repository, commit)
    if found.files or found.repositories:
        return False
    for path, wanted in submodules(repository, commit).items():
        if not _is_clean(Repository.at(under(repository.root, path)), wanted):
            return False
    return True


def _own_commits(git: Git, tip: str, branch: str) -> int:
    others = (f"--exclude={branch}", "--branches", "--tags", "--remotes")
    return int(git("rev-list", "--count", tip, "--not", *others, "--"))


def remove(worktree: Worktree) -> None:
    """Delete the folder. The branch stays if it has commits that no other has."""
    _delete(worktree.root)
    for checkout in {worktree.project, worktree.checkout}:
        git, branch = Git(Path(checkout)), worktree.branch
        # The user may have removed either, or the repository, or checked the branch out elsewhere.
        with contextlib.suppress(WorkspaceError):
            git("worktree", "remove", "--force", "--force", worktree.root)
        with contextlib.suppress(WorkspaceError):
            if not _own_commits(git, f"refs/heads/{branch}", branch):
                git("branch", "-D", branch)
    _delete(worktree.notes)


def _delete(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():
        # Some tools, such as Go's, make their folders read-only.
        for parent, names, _ in os.walk(folder):
            for inner in (Path(parent, name) for name in names):
                if not inner.is_symlink():
                    inner.chmod(0o700)
        shutil.rmtree(folder)
