"""Putting files back to a version in a checkpoint."""

import os
import stat
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path

from acphub.workspace import files
from acphub.workspace.checkpoints import patches
from acphub.workspace.checkpoints.series import Checkpoint, Series, combined
from acphub.workspace.errors import Conflict, WorkspaceError
from acphub.workspace.files import Looker, Writer, is_file
from acphub.workspace.git import Git, joined, split
from acphub.workspace.snapshots.model import LINK, Change, Version, same

_BATCH_BYTES = 16 << 20


def undo(
    series: Series,
    checkpoints: Sequence[Checkpoint],
    *,
    chosen: Callable[[bytes], bool] = lambda path: True,
    force: bool = False,
    max_file_bytes: int,
    keep: Path | None = None,
) -> Checkpoint:
    """Put the `chosen` paths back as they were before `checkpoints`, the latest of the series.

    What this replaces is kept as a checkpoint first. Raises `Conflict` if anyone else's work
    would go with it, unless `force` is set.
    """
    last = checkpoints[-1]
    root = last.folder
    if not root.is_dir():
        raise WorkspaceError(f"The folder {root} is gone.")
    wanted = [change for change in combined(checkpoints) if chosen(change.path)]
    with series.reading(last) as git:
        largest = max([max_file_bytes, *_sizes(git, (c.after for c in wanted)).values()])
        current = _store_current(git, root, [change.path for change in wanted], largest)
        wanted = [change for change in wanted if not same(current.get(change.path), change.before)]
        if not force:
            _refuse_others_work(checkpoints, wanted, current)
        changes = [Change(c.path, current.get(c.path), c.before) for c in wanted]
        checkpoint = Checkpoint(
            turn=last.turn,
            turn_id=last.turn_id,
            is_undo=True,
            position=last.position,
            root=last.root,
            object_format=last.object_format,
            changes=changes,
            counts=patches.count(git, changes),
        )
        if changes:
            writes = writers(git, changes)
            if in_the_way := files.obstacles(root, writes):
                raise Conflict("Nothing was undone, because these files are in the way", in_the_way)
            number = series.add(checkpoint, git)
            try:
                files.replace_all(root, writes, keep)
            except BaseException:
                series.withdraw(number)
                raise
    return checkpoint


def _refuse_others_work(
    checkpoints: Sequence[Checkpoint], wanted: list[Change], current: dict[bytes, Version]
) -> None:
    # Somebody changed a path between two turns if one did not start where the other ended.
    latest: dict[bytes, Version | None] = {}
    interrupted = set()
    for checkpoint in checkpoints:
        for change in checkpoint.changes:
            if not same(latest.get(change.path, change.before), change.before):
                interrupted.add(change.path)
            latest[change.path] = change.after
    if since := [
        c.path for c in wanted if c.path in interrupted or not same(current.get(c.path), c.after)
    ]:
        raise Conflict("Nothing was undone, because these files were changed since", since)
    paths = {change.path for change in wanted}
    if shared := [path for c in checkpoints for path in c.shared & paths]:
        raise Conflict(
            "Nothing was undone, because another session was at work when these files changed",
            shared,
        )
    if unwatched := [path for c in checkpoints for path in c.unwatched & paths]:
        raise Conflict(
            "Nothing was undone, because the hub was down during the turn, and the changes to "
            "these files may be yours",
            unwatched,
        )


def _store_current(git: Git, root: Path, paths: list[bytes], largest: int) -> dict[bytes, Version]:
    """Read the files themselves, since their times can lie."""
    look = Looker(root)
    present = {path: found for path in paths if (found := look(path)) and is_file(found)}
    if large := [path for path, found in present.items() if found.st_size > largest]:
        raise Conflict("Nothing was undone, because these files grew too large to keep", large)
    reader = Git(root, git.variables).using(GIT_WORK_TREE=root, GIT_INDEX_FILE=git.folder / "now")
    reader("update-index", "--add", "-z", "--stdin", feed=joined(present))
    versions = {}
    for entry in split(reader("ls-files", "--stage", "-z")):
        about, _, path = entry.partition(b"\t")
        mode, blob, _ = about.decode().split()
        versions[path] = Version(mode, blob, stat.S_IMODE(present[path].st_mode))
    return versions


def _sizes(git: Git, versions: Iterable[Version | None]) -> dict[str, int]:
    blobs = [version.blob for version in versions if version]
    sizes = patches.blob_sizes(git, blobs)
    if sizes.keys() != set(blobs):
        raise WorkspaceError("Nothing was changed, because the checkpoint lacks some of its files.")
    return sizes


def writers(git: Git, changes: Sequence[Change]) -> dict[bytes, Writer | None]:
    """For `replace_all`: what makes each path its `after`."""
    blobs = _Blobs(git, _sizes(git, (change.after for change in changes)))

    def write(version: Version, target: Path) -> None:
        if version.mode == LINK:
            os.symlink(blobs[version.blob], target)
        else:
            target.write_bytes(blobs[version.blob])
            target.chmod(version.permissions)

    return {c.path: partial(write, c.after) if c.after else None for c in changes}


class _Blobs:
    """Reads blobs ahead, in the order of `sizes`, with a bounded number of bytes in memory."""

    def __init__(self, git: Git, sizes: dict[str, int]) -> None:
        self._git = git
        self._unread = dict(sizes)
        self._batch: dict[str, bytes] = {}

    def __getitem__(self, blob: str) -> bytes:
        if blob not in self._batch:
            if self._unread.get(blob) is None:
                return self._git("cat-file", "blob", blob)
            self._read_from(blob)
        return self._batch[blob]

    def _read_from(self, first: str) -> None:
        sizes, room = {first: self._unread[first]}, _BATCH_BYTES
        for blob, size in self._unread.items():
            if (room := room - size) < 0:
                break
            sizes[blob] = size
        feed = "".join(f"{blob}\n" for blob in sizes).encode()
        output, start = self._git("cat-file", "--batch", "--buffer", feed=feed), 0
        self._batch = {}
        for blob, size in sizes.items():
            start = output.index(b"\n", start) + 1
            self._batch[blob] = output[start : start + size]
            start += size + 1
            del self._unread[blob]
