"""The checkpoints of one session, on disk.

A checkpoint is a record and a git pack with both versions of each file that changed. It needs
neither the user's repository nor another checkpoint, and is never written again. So a backup is a
copy, and making room is deleting files.
"""

import contextlib
import glob
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import msgspec

from acphub.protocol.changes import SkipReason
from acphub.store.database import sync_path
from acphub.workspace import git as gits
from acphub.workspace.checkpoints.patches import Counted
from acphub.workspace.files import write_whole
from acphub.workspace.git import Git
from acphub.workspace.snapshots.model import Change, same

_RECORD = ".checkpoint"


class Checkpoint(msgspec.Struct, kw_only=True):
    """What one turn, or one undo, changed."""

    #: The number of the turn. For an undo, that of the turn before it.
    turn: int
    turn_id: str = ""
    is_undo: bool = False
    #: A position in the session's journal between the start of that turn and the next, or 0.
    position: int = 0
    root: bytes
    object_format: str = ""
    #: False if a snapshot failed, or the checkpoint has expired.
    known: bool = True
    #: The commit that was checked out afterwards, and how many the turn made.
    head: str | None = None
    commits: int = 0
    changes: list[Change] = []
    counts: list[Counted] = []
    skipped: dict[bytes, SkipReason] = {}
    #: Other sessions that had a turn in the folder, and the paths that changed while they did.
    others: list[str] = []
    shared: set[bytes] = set()
    #: Paths that may have changed while no hub ran, and so after the turn's end.
    unwatched: set[bytes] = set()

    @property
    def folder(self) -> Path:
        return Path(os.fsdecode(self.root))


def combined(checkpoints: Iterable[Checkpoint]) -> list[Change]:
    """Each path from its first version to its last, if they differ."""
    spans: dict[bytes, Change] = {}
    for checkpoint in checkpoints:
        for change in checkpoint.changes:
            first = spans.get(change.path, change)
            spans[change.path] = Change(change.path, first.before, change.after)
    return [change for _, change in sorted(spans.items()) if not same(change.before, change.after)]


class Series:
    """One session's checkpoints, numbered from 1 in order. It takes one writer at a time.

    A record that cannot be read, as after a power cut, counts as one that was never made.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.objects = folder / "objects"

    def __len__(self) -> int:
        records = glob.glob(f"*{_RECORD}", root_dir=self.folder)  # A `Path` each takes far longer.
        return max((int(name.removesuffix(_RECORD)) for name in records), default=0)

    def read(self, revision: int | None = None) -> list[Checkpoint]:
        """All checkpoints, or the first `revision`."""
        last = len(self) if revision is None else min(revision, len(self))
        return [checkpoint for _, checkpoint in self._read(range(1, last + 1))]

    def latest(self) -> Checkpoint | None:
        return next((checkpoint for _, checkpoint in self._read(range(len(self), 0, -1))), None)

    def _read(self, numbers: Iterable[int]) -> Iterator[tuple[int, Checkpoint]]:
        for number in numbers:
            try:
                data = self._record(number).read_bytes()
                checkpoint = msgspec.msgpack.decode(data, type=Checkpoint)
            except (FileNotFoundError, msgspec.DecodeError):
                continue
            yield number, checkpoint

    def reading(self, checkpoint: Checkpoint) -> contextlib.AbstractContextManager[Git]:
        """Git with the blobs of all checkpoints."""
        return gits.scratch(checkpoint.object_format or "sha1", [self.objects])

    def add(self, checkpoint: Checkpoint, git: Git | None = None) -> int:
        """Keep a checkpoint with its blobs, which `git` has. Returns its number."""
        number = len(self) + 1
        (self.objects / "pack").mkdir(parents=True, exist_ok=True)
        self._remove_pack(number)
        if git and checkpoint.changes:
            # With its path, each version is stored as a difference from the other.
            feed = b"".join(
                b"%s %s\n" % (blob.encode(), change.path.replace(b"\n", b" "))
                for change in checkpoint.changes
                for blob in change.blobs
            )
            # Git writes a pack among its own objects first, and cannot move it to another disk.
            git("pack-objects", "-q", "--window=2", git.folder / str(number), feed=feed)
            for suffix in (".pack", ".idx"):
                (made,) = git.folder.glob(f"{number}-*{suffix}")
                # A record must never outlast its pack, or no later diff could be made.
                sync_path(Path(shutil.move(made, self.objects / "pack" / made.name)))
        write_whole(self._record(number), msgspec.msgpack.encode(checkpoint))
        return number

    def withdraw(self, number: int) -> None:
        """Take back the latest `add`."""
        self._record(number).unlink()
        self._remove_pack(number)

    def packs(self) -> list[tuple[float, int, int]]:
        """For each checkpoint with content: when it was made, its number and its bytes."""
        found = []
        for pack in self.objects.glob("pack/*.pack"):
            number = int(pack.name.partition("-")[0])
            with contextlib.suppress(FileNotFoundError):
                stats = [p.stat() for p in (pack, pack.with_suffix(".idx"), self._record(number))]
                found.append((stats[0].st_mtime, number, sum(s.st_blocks for s in stats) * 512))
        return found

    def expire(self, number: int) -> None:
        """Drop a checkpoint's content. That its turn changed something stays known."""
        for _, old in self._read([number]):
            stub = msgspec.structs.replace(old, known=False, changes=[], counts=[], skipped={})
            stub.others, stub.shared, stub.unwatched = [], set(), set()
            write_whole(self._record(number), msgspec.msgpack.encode(stub))
        self._remove_pack(number)

    def renumber(self, numbers: dict[str, int]) -> None:
        """Give each checkpoint its turn's number, by the turn's id, in a journal that is new."""
        for number, checkpoint in self._read(range(1, len(self) + 1)):
            checkpoint.turn = numbers.get(checkpoint.turn_id, checkpoint.turn)
            checkpoint.position = 0
            write_whole(self._record(number), msgspec.msgpack.encode(checkpoint))

    def _record(self, number: int) -> Path:
        return self.folder / f"{number}{_RECORD}"

    def _remove_pack(self, number: int) -> None:
        for path in sorted(self.objects.glob(f"pack/{number}-*")):
            path.unlink()


def in_last_folder(checkpoints: Sequence[Checkpoint]) -> list[Checkpoint]:
    """A session can move. Paths from two work trees do not go in one patch."""
    return [checkpoint for checkpoint in checkpoints if checkpoint.root == checkpoints[-1].root]


def copy_checkpoints(source: Path, target: Path) -> None:
    """Copy all sessions' finished checkpoints, while a hub may be adding and deleting some."""
    for session in source.glob("*"):
        target.mkdir(mode=0o700, exist_ok=True)  # The folder above may be open to other users.
        # Records first: each one's pack was there before it.
        for pattern in (f"*{_RECORD}", "objects/pack/*"):
            for path in sorted(session.glob(pattern)):
                copy = target / path.relative_to(source)
                copy.parent.mkdir(parents=True, exist_ok=True)
                with contextlib.suppress(FileNotFoundError):
                    shutil.copy2(path, copy)
