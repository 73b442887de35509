"""Making a worktree: its branch, its submodules and the files that git does not bring."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from acphub.workspace import files, jobs
from acphub.workspace.checkpoints.restoring import writers
from acphub.workspace.checkpoints.series import Checkpoint, Series, combined
from acphub.workspace.errors import WorkspaceError
from acphub.workspace.files import Looker, copier, is_file, shown, under
from acphub.workspace.git import Git, GitError, Repository, without_git_variables
from acphub.workspace.snapshots.model import Change
from acphub.workspace.worktrees.applying import Delivered
from acphub.workspace.worktrees.removing import remove
from acphub.workspace.worktrees.survey import included, submodules, survey
from acphub.workspace.worktrees.worktree import Worktree, candidate_names, slug, worktree_at

_BRANCH_PREFIX = "acphub/"
_SETUP_LINES = 20


@dataclass(frozen=True)
class Inheritance:
    """A fork starts from its parent's files as they are, less the changes of `later` turns."""

    series: Series
    later: Sequence[Checkpoint] = ()
    #: To start from in place of HEAD, if those turns moved it.
    commit: str | None = None


def create(
    worktrees: Path, source: Path, name: str | None, inheritance: Inheritance | None = None
) -> Worktree:
    """A new worktree, from the HEAD of the work tree `source`."""
    repository = Repository.at(source)
    if repository.head is None:
        raise WorkspaceError(f"{source} has no commit yet. A worktree needs one to start from.")
    commit = (inheritance.commit if inheritance else None) or repository.head
    parent = worktree_at(worktrees, source)
    project = _main_checkout(repository)
    worktrees.mkdir(parents=True, exist_ok=True)
    root, branch = _claim(worktrees.resolve(), repository, project, name)
    checkout, base = (parent.checkout, parent.base) if parent else (str(source), commit)
    worktree = Worktree(str(root), checkout, str(project), branch, base)
    try:
        worktree.save()
        repository.git("worktree", "add", "--no-track", "--lock", "-b", branch, root, commit)
        made = Repository.at(root)
        _fill_submodules(repository, made, commit)
        _copy(source, root, included(repository))
        if inheritance:
            inherited = _differences(repository, made)
            _copy(source, root, inherited)
            inherited.update(_rewind(root, inheritance))
            if parent is None:
                Delivered(worktree).note(inherited)
            elif Delivered(parent).folder.exists():
                shutil.copytree(Delivered(parent).folder, Delivered(worktree).folder, symlinks=True)
        worktree.mark_ready()
    except BaseException:
        with jobs.to_the_end():
            remove(worktree)
        raise
    return worktree


def _main_checkout(repository: Repository) -> Path:
    common = repository.common_dir
    return common.parent if repository.is_linked and common.name == ".git" else repository.root


def _claim(
    worktrees: Path, repository: Repository, project: Path, wish: str | None
) -> tuple[Path, str]:
    """A new, empty folder, and a branch name that is free."""
    taken = repository.git.text("for-each-ref", "--format=%(refname)", "refs/heads/acphub").split()
    # Git cannot have both `acphub` and `acphub/x`.
    prefix = "acphub-" if "refs/heads/acphub" in taken else _BRANCH_PREFIX
    for name in candidate_names(wish):
        root = worktrees / f"{slug(project.name) or 'repository'}-{name}"
        if not repository.git("for-each-ref", f"refs/heads/{prefix}{name}"):
            try:
                root.mkdir()
            except FileExistsError:
                continue
            return root, prefix + name
    raise WorkspaceError("The name of the worktree is taken. Try again.")


def _fill_submodules(source: Repository, target: Repository, commit: str) -> None:
    """Clone each from the source's own copy, which needs no network and shares its objects."""
    for path, wanted in submodules(source, commit).items():
        original, folder = Repository.at(under(source.root, path)), under(target.root, path)
        target.git("clone", "-q", "--no-checkout", "--origin=origin", "--", original.root, folder)
        git = Git(folder)
        if url := original.git.text("config", "remote.origin.url", ok=(1,)):
            git("config", "remote.origin.url", url)
        try:
            git("checkout", "-q", "--detach", wanted)
        except GitError as error:
            advice = f"Run `git submodule update` in {source.root}."
            raise WorkspaceError(f"Cannot fill {shown(path)}: {error} {advice}") from None
        _fill_submodules(original, Repository.at(folder), wanted)


def _differences(source: Repository, target: Repository) -> set[bytes]:
    """The files in which `source` differs from the fresh checkout `target`."""
    assert target.head
    paths = survey(source, target.head).files
    for path in submodules(target, target.head):
        inner = (Repository.at(under(top.root, path)) for top in (source, target))
        paths.update(path + b"/" + found for found in _differences(*inner))
    return paths


def _copy(source: Path, target: Path, paths: Iterable[bytes]) -> None:
    look = Looker(source)
    writes = {p: copier(under(source, p)) if is_file(look(p)) else None for p in paths}
    _write(target, writes)


def _write(root: Path, writes: Mapping[bytes, files.Writer | None]) -> None:
    # What is in the way was itself just checked out or copied.
    files.replace_all(root, {**dict.fromkeys(files.obstacles(root, writes)), **writes})


def _rewind(root: Path, inheritance: Inheritance) -> list[bytes]:
    series, later = inheritance.series, inheritance.later
    changes = [Change(change.path, change.after, change.before) for change in combined(later)]
    if changes:
        with series.reading(later[-1]) as git:
            _write(root, writers(git, changes))
    return [change.path for change in changes]


def set_up(worktree: Worktree, command: Sequence[str], environment: Mapping[str, str]) -> None:
    """Run the user's set-up command in it."""
    # A file, since a server that the command leaves running would keep a pipe open.
    with (
        tempfile.TemporaryFile() as log,
        jobs.spawn(
            [os.path.expanduser(command[0]), *command[1:]],
            cwd=worktree.root,
            env={**without_git_variables(environment), "ACPHUB_CHECKOUT": worktree.checkout},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        ) as process,
    ):
        if code := process.wait():
            log.seek(max(0, log.tell() - 4096))
            end = log.read().decode(errors="replace").splitlines()[-_SETUP_LINES:]
            failure = f"The worktree's set-up command ended with exit code {code}."
            raise WorkspaceError("\n".join([failure, *end]))
    worktree.mark_ready()
