"""Counts and patches for a list of changes."""

from collections.abc import Iterable, Sequence

from msgspec import Struct

from acphub.protocol.changes import ChangedFile, Totals
from acphub.workspace.files import shown
from acphub.workspace.git import Git, joined, split
from acphub.workspace.snapshots.model import Change


class Counted(Struct, frozen=True, array_like=True):
    """The lines changed in one file, which was at `old_path` if it was renamed."""

    path: bytes
    old_path: bytes | None
    added: int | None
    removed: int | None

    @property
    def paths(self) -> list[bytes]:
        return [self.old_path, self.path] if self.old_path else [self.path]

    def described(self, change: Change) -> ChangedFile:
        name = shown(self.path)
        if self.old_path:
            return ChangedFile(name, "renamed", self.added, self.removed, shown(self.old_path))
        if change.before and change.after:
            return ChangedFile(name, "modified", self.added, self.removed)
        return ChangedFile(name, "added" if change.after else "deleted", self.added, self.removed)


def totals_of(counts: Sequence[Counted]) -> Totals:
    added, removed = sum(c.added or 0 for c in counts), sum(c.removed or 0 for c in counts)
    return Totals(len(counts), added, removed)


def count(git: Git, changes: Sequence[Change]) -> list[Counted]:
    records = iter(split(_diff(git, changes, "--numstat", "-z")))
    counts = []
    for record in records:
        added, removed, path = record.split(b"\t", 2)
        old_path, path = (None, path) if path else (next(records), next(records))
        lines = (None, None) if added == b"-" else (int(added), int(removed))
        counts.append(Counted(path, old_path, *lines))
    return counts


def patch(git: Git, changes: Sequence[Change], *, binary: bool = True) -> bytes:
    """As `git apply` takes it. Without `binary`, such files are only named."""
    return _diff(git, changes, "--patch", *(["--binary"] if binary else []))


def blob_sizes(git: Git, blobs: Iterable[str]) -> dict[str, int]:
    """The sizes of those that exist."""
    feed = "".join(f"{blob}\n" for blob in blobs).encode()
    lines = git.text("cat-file", "--buffer", "--batch-check", feed=feed).splitlines()
    return {words[0]: int(words[2]) for words in map(str.split, lines) if words[1] == "blob"}


def _diff(git: Git, changes: Sequence[Change], *options: str) -> bytes:
    """Compare two trees that hold only the changed paths. This replaces the index of `git`."""
    if not changes:
        return b""
    # The entry that both sides share keeps either from being empty. No file has its name.
    filler = f"100644 {changes[0].blobs[0]}\t".encode()
    entries = [filler + side + b"/" + b"-" * 256 for side in (b"a", b"b")]
    for side, versions in (
        (b"a", [(change.path, change.before) for change in changes]),
        (b"b", [(change.path, change.after) for change in changes]),
    ):
        entries += (f"{v.mode} {v.blob}\t".encode() + side + b"/" + p for p, v in versions if v)
    (git.folder / "index").unlink(missing_ok=True)
    git("update-index", "-z", "--index-info", feed=joined(entries))
    tree = git.text("write-tree")
    (git.folder / "index").unlink()
    return git("diff-tree", "-r", "-M", *options, f"{tree}:a", f"{tree}:b")
