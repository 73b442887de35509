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
    return int(git("rev-list", "--count", tip, *_not_elsewhere(branch)))


def _not_elsewhere(branch: str) -> tuple[str, ...]:
    return ("--not", f"--exclude={branch}", "--branches", "--tags", "--remotes", "--")


def stranding(worktree: Worktree) -> list[bytes]:
    """The submodules with commits that only the worktree's clone has, and no apply brings.

    Those are the commits that another branch points to, and those beside the clone's HEAD.
    """
    if not worktree.root.exists() or not (repository := Repository.at(worktree.root)).head:
        return []
    listed = repository.git.text("rev-list", "--boundary", "HEAD", *_not_elsewhere(worktree.branch))
    shared = [line[1:] for line in listed.split() if line[0] == "-"] if listed else ["HEAD"]
    return _stranding(repository, Path(worktree.checkout), shared)


def _stranding(repository: Repository, checkout: Path, shared: list[str]) -> list[bytes]:
    found = []
    pinned = [submodules(repository, commit) for commit in shared]
    for path in submodules(repository, "HEAD") if repository.head else ():
        clone, original = Repository.at(under(repository.root, path)), under(checkout, path)
        wanted = [pins[path] for pins in pinned if path in pins]
        wanted = [commit for commit in wanted if not _lacks(clone.root, commit.encode())]
        commits = clone.git("rev-list", "--all", "--not", "--remotes", "HEAD", "--")
        if wanted:
            commits += clone.git("rev-list", *wanted, "--not", "--remotes", "--")
        if commits and _lacks(original, commits):
            found.append(path)
        found += (path + b"/" + inner for inner in _stranding(clone, original, wanted))
    return found


def _lacks(root: Path, commits: bytes) -> bool:
    """Whether the work tree at `root`, if there is one, lacks any of these lines' commits."""
    return not is_root(root) or b" missing\n" in Git(root)(
        "cat-file", "--batch-check", feed=commits
    )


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
