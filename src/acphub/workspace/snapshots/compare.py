"""What changed between two snapshots of one work tree."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from acphub.protocol.changes import SkipReason
from acphub.workspace import git as gits
from acphub.workspace.files import parents
from acphub.workspace.git import Git, split
from acphub.workspace.snapshots.model import Change, Snapshot


@dataclass
class Difference:
    changes: list[Change] = field(default_factory=list)
    #: Paths that changed, or may have, and whose content is not known on both sides.
    skipped: dict[bytes, SkipReason] = field(default_factory=dict)


def reading(*snapshots: Snapshot) -> contextlib.AbstractContextManager[Git]:
    """Git with the objects of these snapshots."""
    folders = {folder: None for top in snapshots for s in top.all() for folder in s.objects}
    present = [Path(os.fsdecode(folder)) for folder in folders if os.path.isdir(folder)]
    return gits.scratch(snapshots[0].object_format, present)


def compare(git: Git, before: Snapshot, after: Snapshot) -> Difference:
    """`git` is `reading` both."""
    difference = Difference()
    _compare(git, before, after, b"", difference)
    difference.changes.sort(key=lambda change: change.path)
    return difference


def raw_changes(output: bytes) -> Iterator[tuple[bytes, list[str]]]:
    """Each path of a raw diff, with its two modes and two objects."""
    records = split(output)
    for about, path in zip(records[::2], records[1::2], strict=True):
        yield path, about[1:].decode().split()[:4]


def _compare(git: Git, before: Snapshot, after: Snapshot, prefix: bytes, into: Difference) -> None:
    for path in before.unread.keys() | after.unread.keys():
        if before.unread.get(path) != after.unread.get(path):
            into.skipped[prefix + path] = (after.unread.get(path) or before.unread[path]).reason
    for path in before.nested.keys() | after.nested.keys():
        old, new = before.nested.get(path), after.nested.get(path)
        if old and new:
            _compare(git, old, new, prefix + path + b"/", into)
        elif (path in before.nested) != (path in after.nested):
            into.skipped[prefix + path] = "repository"
    if before.tree == after.tree:
        return
    output = git("diff-tree", "-r", "-z", before.tree, after.tree)
    for path, (old_mode, new_mode, old_blob, new_blob) in raw_changes(output):
        was = before.version(path, old_mode, old_blob) if int(old_mode) else None
        now = after.version(path, new_mode, new_blob) if int(new_mode) else None
        # A file that a snapshot did not look at is neither new nor deleted.
        if not (was and now) and (blind := _blind_spot(after if was else before, path)):
            into.skipped.setdefault(prefix + blind[0], blind[1])
        else:
            into.changes.append(Change(prefix + path, was, now))


def _blind_spot(snapshot: Snapshot, path: bytes) -> tuple[bytes, SkipReason] | None:
    if path in snapshot.unread:
        return path, snapshot.unread[path].reason
    for place in (path, *parents(path)):
        if place in snapshot.ignored:
            return place, "ignored"
        if place in snapshot.nested:
            return place, "repository"
    return None
