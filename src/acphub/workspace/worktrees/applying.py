"""Bringing a worktree's changes into its checkout, as uncommitted changes."""

import contextlib
import os
import shutil
import stat
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from acphub.home import write_private
from acphub.workspace import files, jobs
from acphub.workspace.errors import Conflict, WorkspaceError
from acphub.workspace.files import Looker, Writer, copier, is_file, under
from acphub.workspace.git import Git, GitError, Repository, is_root, joined
from acphub.workspace.snapshots.model import permissions_for
from acphub.workspace.worktrees.survey import submodules, survey, with_spare_index
from acphub.workspace.worktrees.worktree import Worktree


class _Side:
    """The files in one folder. `side[path]` is where the file is, or None."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._look = Looker(root)

    def __getitem__(self, path: bytes) -> Path | None:
        return under(self._root, path) if is_file(self._look(path)) else None


class Delivered:
    """A worktree's files as its checkout last got them, so that a later apply brings the rest."""

    def __init__(self, worktree: Worktree) -> None:
        self._root = worktree.root
        self.folder = worktree.notes / "delivered"
        self.files = self.folder / "files"

    def paths(self) -> set[bytes]:
        """With those that were delivered as deleted."""
        try:
            return msgspec.msgpack.decode((self.folder / "paths").read_bytes(), type=set[bytes])
        except FileNotFoundError:
            return set()

    def note(self, paths: Iterable[bytes]) -> None:
        source = _Side(self._root)
        writes = {path: copier(found) if (found := source[path]) else None for path in paths}
        self.files.mkdir(parents=True, exist_ok=True)
        files.replace_all(self.files, dict.fromkeys(files.obstacles(self.files, writes)) | writes)
        write_private(self.folder / "paths", msgspec.msgpack.encode(self.paths() | writes.keys()))


@dataclass
class Plan:
    """What an apply would do."""

    writes: dict[bytes, Writer | None] = field(default_factory=dict)
    conflicts: list[bytes] = field(default_factory=list)
    #: Repositories that were made or removed in the worktree, which an apply leaves out.
    repositories: list[bytes] = field(default_factory=list)
    #: All files that the worktree changed, also those that the checkout has already.
    paths: set[bytes] = field(default_factory=set)


def apply(worktree: Worktree) -> Plan:
    """All or nothing. Raises `Conflict` with the paths that do not merge."""
    with planned(worktree) as plan:
        if plan.conflicts:
            raise Conflict(
                f"Nothing was applied, because these files conflict in {worktree.checkout}",
                plan.conflicts,
            )
        files.replace_all(Path(worktree.checkout), plan.writes)
    Delivered(worktree).note(plan.paths)
    return plan


@contextlib.contextmanager
def planned(worktree: Worktree) -> Iterator[Plan]:
    """The plan's writers work inside the block."""
    for folder in (worktree.root, Path(worktree.checkout)):
        if not is_root(folder):
            raise WorkspaceError(f"The work tree {folder} is gone.")
    source, target = Repository.at(worktree.root), Repository.at(Path(worktree.checkout))
    with tempfile.TemporaryDirectory(prefix="acphub-") as scratch:
        planner = _Planner(worktree, Path(scratch))
        planner.look_at(source, target, _base(source, target, worktree.base), b"")
        yield planner.plan()


def _base(source: Repository, target: Repository, started_at: str) -> str:
    """Where the worktree started, or a later commit that both have, after a merge or rebase."""
    if not (source.head and target.head):
        return started_at
    common = source.git.text("merge-base", source.head, target.head, ok=(1,))
    try:
        source.git("merge-base", "--is-ancestor", started_at, source.head)
        is_older = common and source.git.text("merge-base", common, started_at, ok=(1,)) == common
    except GitError:
        is_older = False
    return started_at if is_older or not common else common


class _Planner:
    """Merges three folders: the base as git checks it out, the worktree and the checkout."""

    def __init__(self, worktree: Worktree, scratch: Path) -> None:
        self._scratch = scratch
        self._checkout = Path(worktree.checkout)
        self._theirs = _Side(worktree.root)
        self._ours = _Side(self._checkout)
        self._base = _Side(scratch / "base")
        self._delivered = _Side(Delivered(worktree).files)
        self._delivered_paths = Delivered(worktree).paths()
        self._plan = Plan(paths=set(self._delivered_paths))
        # Files that the checkout has as the base does, in git's eyes.
        self._pristine: set[bytes] = set()
        self._changed: set[bytes] = set()

    def look_at(self, source: Repository, target: Repository, base: str, prefix: bytes) -> None:
        theirs = survey(source, base)
        self._changed.update(prefix + path for path in theirs.files)
        self._plan.repositories += (prefix + path for path in theirs.repositories)
        if theirs.changed:
            contested = theirs.changed & survey(target, base).changed
            self._pristine.update(prefix + path for path in theirs.changed - contested)
            self._check_out(source, base, contested, under(self._scratch / "base", prefix))
        for path, commit in submodules(source, base).items():
            inner = Repository.at(under(source.root, path))
            if is_root(folder := under(target.root, path)):
                self.look_at(inner, Repository.at(folder), commit, prefix + path + b"/")
            elif survey(inner, commit).files:
                self._plan.conflicts.append(prefix + path)

    def _check_out(self, source: Repository, base: str, paths: set[bytes], folder: Path) -> None:
        if paths:
            with with_spare_index(source, copy=False) as git:
                git("read-tree", base)
                git("checkout-index", f"--prefix={folder}/", "-z", "--stdin", feed=joined(paths))

    def plan(self) -> Plan:
        plan = self._plan
        plan.paths |= self._changed
        for path in sorted(plan.paths):
            jobs.check()
            try:
                self._decide(path)
            except _Clash:
                plan.conflicts.append(path)
        plan.conflicts += files.obstacles(self._checkout, plan.writes)
        return plan

    def _decide(self, path: bytes) -> None:
        ours, theirs = self._ours[path], self._theirs[path]
        if alike(ours, theirs):
            return
        base = self._delivered[path] if path in self._delivered_paths else self._base[path]
        # The user may have thrown an earlier apply away.
        is_as_at_first = path in self._pristine or (
            path in self._changed and not ours and not self._base[path]
        )
        if is_as_at_first or alike(ours, base):
            self._plan.writes[path] = _taking(theirs, ours) if theirs else None
        elif not alike(theirs, base) and not alike(merged := self._merge(base, ours, theirs), ours):
            self._plan.writes[path] = copier(merged)

    def _merge(self, base: Path | None, ours: Path | None, theirs: Path | None) -> Path:
        if not (base and ours and theirs) or any(f.is_symlink() for f in (base, ours, theirs)):
            raise _Clash
        merged = self._scratch / f"merged-{len(self._plan.writes)}"
        merged.unlink(missing_ok=True)
        # Git merges no binary files, but one side may have changed only the mode.
        if _same_bytes(base, ours):
            shutil.copyfile(theirs, merged)
        else:
            shutil.copyfile(ours, merged)
            if not _same_bytes(base, theirs):
                try:
                    Git(self._scratch)("merge-file", "-q", merged, base, theirs)
                except GitError:
                    raise _Clash from None
        shutil.copymode(theirs if _is_executable(theirs) != _is_executable(base) else ours, merged)
        return merged


class _Clash(Exception):
    """Both sides changed a file, in ways that do not merge."""


def _is_executable(file: Path) -> bool:
    return bool(file.lstat().st_mode & stat.S_IXUSR)


def alike(one: Path | None, other: Path | None) -> bool:
    """Whether both are missing, or the same link, or have the same bytes and executable bit."""
    if one is None or other is None:
        return one is other
    if one.is_symlink() or other.is_symlink():
        return one.is_symlink() and other.is_symlink() and os.readlink(one) == os.readlink(other)
    return _is_executable(one) == _is_executable(other) and _same_bytes(one, other)


def _same_bytes(one: Path, other: Path) -> bool:
    """Not `filecmp`, which remembers its answers by size and mtime."""
    if one.stat().st_size != other.stat().st_size:
        return False
    with one.open("rb") as first, other.open("rb") as second:
        return all(
            piece == second.read(len(piece)) for piece in iter(lambda: first.read(1 << 16), b"")
        )


def _taking(theirs: Path, ours: Path | None) -> Writer:
    """A checkout gives files the usual permissions, which must not open up a private one."""

    def write(target: Path) -> None:
        copier(theirs)(target)
        if ours and not (ours.is_symlink() or theirs.is_symlink()):
            kept = stat.S_IMODE(ours.stat().st_mode)
            if _is_executable(ours) != _is_executable(theirs):
                kept = permissions_for(kept & 0o666, executable=_is_executable(theirs))
            target.chmod(kept)

    return write
