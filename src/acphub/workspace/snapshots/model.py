"""Snapshots, and the changes between two of them."""

import os
from collections.abc import Mapping
from typing import TypeVar

from msgspec import Struct

from acphub.protocol.changes import SkipReason
from acphub.workspace.settings import CheckpointSettings

K = TypeVar("K")

LINK = "120000"
SUBMODULE = "160000"
# What a file costs at least, so that a limit of bytes limits their number too.
_BLOCK = 4096


class Version(Struct, frozen=True, array_like=True):
    """A file at one moment: git's mode and blob, and the permissions that git does not keep."""

    mode: str
    blob: str
    permissions: int


def same(one: Version | None, other: Version | None) -> bool:
    """Whether git would see no difference."""
    return (one and (one.mode, one.blob)) == (other and (other.mode, other.blob))


class Change(Struct, frozen=True, array_like=True):
    """None stands for a file that does not exist."""

    path: bytes
    before: Version | None
    after: Version | None

    @property
    def blobs(self) -> list[str]:
        return [version.blob for version in (self.before, self.after) if version]


class Unread(Struct, frozen=True, array_like=True):
    """A file whose content is in no snapshot. `stamp` changes when it does."""

    reason: SkipReason
    stamp: tuple[int, ...]


class Snapshot(Struct, frozen=True):
    """A work tree at one moment. Its paths are relative to `root`."""

    root: bytes
    object_format: str
    head: str | None
    tree: str
    #: The object folders that have `tree` and its blobs: the tracker's, and the user's.
    objects: list[bytes]
    usual_permissions: int
    #: Those that are not the usual ones.
    permissions: dict[bytes, int]
    unread: dict[bytes, Unread]
    #: Ignored files, and ignored folders without their content.
    ignored: frozenset[bytes]
    #: Submodules and other repositories inside. None for one that is not followed.
    nested: dict[bytes, "Snapshot | None"]

    def version(self, path: bytes, mode: str, blob: str) -> Version:
        usual = permissions_for(self.usual_permissions, executable=mode.endswith("755"))
        return Version(mode, blob, self.permissions.get(path, usual))

    def all(self) -> list["Snapshot"]:
        return [self, *(s for inner in self.nested.values() if inner for s in inner.all())]


def permissions_for(usual: int, *, executable: bool) -> int:
    return usual | (usual & 0o444) >> 2 if executable else usual


def stamp_of(found: os.stat_result) -> tuple[int, ...]:
    return found.st_size, found.st_mtime_ns, found.st_ctime_ns


def over_limits(sizes: Mapping[K, int], limits: CheckpointSettings) -> dict[K, SkipReason]:
    """The files to leave out. The smallest are kept first, since source code is small."""
    left_out: dict[K, SkipReason] = {}
    room = limits.turn_bytes
    for key in sorted(sizes, key=sizes.__getitem__):
        room -= max(sizes[key], _BLOCK)
        if sizes[key] > limits.file_bytes:
            left_out[key] = "too_large"
        elif room < 0:
            left_out[key] = "too_many"
    return left_out
