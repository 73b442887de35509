"""A tracker's first index, made without reading the files that git knows to be unchanged."""

import io
import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from acphub.workspace import jobs
from acphub.workspace.files import Looker
from acphub.workspace.git import Git, GitError, Repository, joined, split

_SHARED_SETTINGS = r"^core\.(excludesfile|filemode|ignorecase|symlinks|precomposeunicode)$"


def copy_settings(repository: Repository, folder: Path) -> None:
    """Give the private directory `folder` the user's rules for ignoring and naming files."""
    for setting in split(repository.git("config", "-z", "--get-regexp", _SHARED_SETTINGS, ok=(1,))):
        key, _, value = setting.partition(b"\n")
        if key == b"core.excludesfile" or value not in _defaults(key):
            Git(folder)("config", "--file", folder / "config", key, value)
    (folder / "info/exclude").unlink(missing_ok=True)
    (folder / "info/exclude").symlink_to(repository.common_dir / "info/exclude")


def _defaults(key: bytes) -> tuple[bytes, ...]:
    return (b"true",) if key in (b"core.filemode", b"core.symlinks") else ()


def seed(
    git: Git, folder: Path, repository: Repository, doubtful: set[bytes]
) -> Iterator[tuple[bytes, os.stat_result]]:
    """Fill the index of `folder` with HEAD and the user's file times, and yield each file.

    Adds to `doubtful` the paths whose bytes may not be HEAD's although their times say so:
    git converted them on checkout, or was told not to look at them.
    """
    if repository.head is None:
        return
    _read_head(git, folder, repository.head, repository.git_dir)
    with (
        git.start("ls-tree", "-r", "-l", "-z", repository.head) as listing,
        git.start("ls-files", "-v", "-z") as flags,
    ):
        # A filter need not change a file's size.
        filtered = repository.git.using(GIT_INDEX_FILE=folder / "index")
        doubtful.update(split(filtered("ls-files", "-z", "--", ":(exclude,attr:!filter)")))
        doubtful.update(entry[2:] for entry in _records(flags()) if entry[:1] != b"H")
        entries = listing()
    look = Looker(repository.root)
    for entry in _records(entries):
        about, _, path = entry.partition(b"\t")
        found = look(path)
        if found and about.endswith(b" %d" % found.st_size) and not is_unsettled(found):
            yield path, found
        else:
            doubtful.add(path)


def is_unsettled(found: os.stat_result) -> bool:
    """Whether the file could change again without git noticing.

    Git may compare whole seconds, and is wary only of a recent mtime. So it misses a second edit
    within a second, if both keep the size and set the mtime back.
    """
    return found[8] < found[9] >= time.time() - 2


def _records(output: bytes) -> Iterator[bytes]:
    """As `split`, in pieces that leave the hub's other threads their turn."""
    stream, rest = io.BytesIO(output), b""
    while piece := stream.read(1 << 16):
        jobs.check()
        *records, rest = (rest + piece).split(b"\0")
        yield from records


def _read_head(git: Git, folder: Path, head: str, git_dir: Path) -> None:
    try:
        for source in (git_dir / "index", *git_dir.glob("sharedindex.*")):
            shutil.copy2(source, folder)  # Git trusts only file times older than the index's own.
        git("-c", "core.splitIndex=false", "read-tree", "--reset", head)
    except (FileNotFoundError, GitError):
        (folder / "index").unlink(missing_ok=True)
        git("read-tree", head)
    for shared in folder.glob("sharedindex.*"):
        shared.unlink()


def forget(git: Git, paths: set[bytes]) -> None:
    if paths:
        git("update-index", "--force-remove", "-z", "--stdin", feed=joined(sorted(paths)[::-1]))
