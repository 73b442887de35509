"""Asking git what differs in one of the user's work trees."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from acphub.workspace.files import Looker, files_below, under
from acphub.workspace.git import Git, Repository, is_root, joined, split
from acphub.workspace.snapshots.compare import raw_changes
from acphub.workspace.snapshots.model import SUBMODULE

INCLUDE_FILE = ".worktreeinclude"


@dataclass
class Survey:
    """How a work tree differs from a commit, whether by commits, staged or not."""

    #: Files that the commit has, and that were changed or deleted.
    changed: set[bytes] = field(default_factory=set)
    added: set[bytes] = field(default_factory=set)
    #: Repositories inside that the commit does not have as submodules.
    repositories: set[bytes] = field(default_factory=set)

    @property
    def files(self) -> set[bytes]:
        return self.changed | self.added


@contextlib.contextmanager
def with_spare_index(repository: Repository, *, copy: bool) -> Iterator[Git]:
    """Git in the user's repository, with an index that it may write."""
    with tempfile.TemporaryDirectory(prefix="acphub-") as folder:
        index = Path(folder, "index")
        if copy and (repository.git_dir / "index").exists():
            shutil.copy2(repository.git_dir / "index", index)
        yield repository.git.using(
            GIT_INDEX_FILE=index,
            GIT_CONFIG_COUNT="1",
            GIT_CONFIG_KEY_0="core.splitIndex",
            GIT_CONFIG_VALUE_0="false",
        )


def survey(repository: Repository, commit: str) -> Survey:
    found = Survey()
    with with_spare_index(repository, copy=True) as git:
        # An edit counts even where git was told to assume that there is none.
        look = Looker(repository.root)
        entries = split(git("ls-files", "-v", "-z"))
        if unwatched := joined(e[2:] for e in entries if e[:1] in b"hsS" and look(e[2:])):
            for flag in ("--no-assume-unchanged", "--no-skip-worktree"):
                git("update-index", flag, "-z", "--stdin", feed=unwatched)
        git("update-index", "-q", "--ignore-submodules", "--unmerged", "--refresh", ok=(1,))
        output = git("diff-index", "-z", "--ignore-submodules=dirty", commit, "--")
        for path, (old_mode, new_mode, _, _) in raw_changes(output):
            if SUBMODULE not in (old_mode, new_mode):
                (found.changed if int(old_mode) else found.added).add(path)
            elif old_mode != new_mode:
                found.repositories.add(path)
        for path in split(git("ls-files", "--others", "--exclude-standard", "-z")):
            if path.endswith(b"/"):
                found.repositories.add(path[:-1])
            elif path not in found.changed:
                found.added.add(path)
    return found


def submodules(repository: Repository, commit: str) -> dict[bytes, str]:
    """The submodules of `commit` that are checked out, each with its commit."""
    if not (repository.root / ".gitmodules").exists():
        return {}
    found = {}
    for entry in split(repository.git("ls-tree", "-r", "-d", "-z", commit)):
        about, _, path = entry.partition(b"\t")
        mode, _, inner = about.decode().split()
        if mode == SUBMODULE and is_root(under(repository.root, path)):
            found[path] = inner
    return found


def included(repository: Repository) -> list[bytes]:
    """The ignored files that `.worktreeinclude` names, in the syntax of `.gitignore`."""
    patterns = repository.root / INCLUDE_FILE
    if not patterns.is_file():
        return []
    options = ("--others", "--ignored", "--directory", "-z")
    with tempfile.NamedTemporaryFile(prefix="acphub-", buffering=0) as lines:
        # To git, a bare CR ends no line, and such a file would match nothing without a word.
        lines.write(b"\n".join(patterns.read_bytes().splitlines()))
        named = split(repository.git("ls-files", *options, "--exclude-from", lines.name))
    paths: set[bytes] = set()
    for path in named:
        paths.update(files_below(repository.root, path[:-1]) if path.endswith(b"/") else [path])
    feed = joined(b"./" + p for p in sorted(paths) if b".git" not in p.split(b"/"))
    ignored = repository.git("check-ignore", "--no-index", "-z", "--stdin", feed=feed, ok=(1,))
    return [path[2:] for path in split(ignored) if os.path.lexists(under(repository.root, path))]
