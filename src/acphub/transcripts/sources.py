"""Finding the files to import, and telling whether one has changed without opening it."""

import os
import stat
from collections.abc import Callable, Iterator

import msgspec

from acphub.store.imports import READERS

_SUFFIXES = tuple(
    os.fsencode(kind + packing)
    for kind in (".jsonl", ".ndjson", ".json", ".db")
    for packing in ("", ".zst", ".gz")
)
_NEVER_ENTERED = (b".git", b"node_modules", b"tool-results")
# OpenCode's older layout has a file for each message and part. They are read through the session's.
_READ_WITH_SESSION = (b"/storage/message", b"/storage/part")


class File(msgspec.Struct, array_like=True):
    path: bytes
    size: int
    modified: int
    #: Differs whenever the content may.
    version: str
    #: The user named this file, as opposed to a folder around it.
    is_named: bool = False


def look_at(path: bytes, *, is_named: bool = False) -> File:
    """Raises `OSError`."""
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        raise OSError("it is not a regular file")
    version = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"
    if path.endswith(b".db") and os.path.exists(path + b"-wal"):
        version += " " + look_at(path + b"-wal").version
    return File(path, status.st_size, status.st_mtime_ns // 1_000_000, version, is_named)


def unread(file: File, *, is_unknown: bool) -> str:
    """The version of a file that gave no session, such that later readers look at it again."""
    return f"{file.version} {'unknown' if is_unknown else 'empty'} {READERS}"


def may_be_transcript(path: bytes) -> bool:
    return path.endswith(_SUFFIXES)


def files_under(folder: bytes, failed: Callable[[bytes, OSError], None]) -> Iterator[File]:
    """Each file that may be a transcript. Links are followed, and no folder is entered twice."""
    waiting, entered = [folder], set[tuple[int, int]]()
    while waiting:
        folder = waiting.pop()
        try:
            status = os.stat(folder)
            if (status.st_dev, status.st_ino) in entered:
                continue
            entered.add((status.st_dev, status.st_ino))
            with os.scandir(folder) as listing:
                entries = list(listing)
        except OSError as error:
            failed(folder, error)
            continue
        for entry in entries:
            try:
                if entry.is_dir():
                    if not (
                        entry.name in _NEVER_ENTERED or entry.path.endswith(_READ_WITH_SESSION)
                    ):
                        waiting.append(entry.path)
                elif may_be_transcript(entry.name):
                    yield look_at(entry.path)
            except OSError as error:
                failed(entry.path, error)


def reading_order(file: File) -> tuple[bool, int, bytes]:
    """Originals before the forks and side questions that copy from them, which get no credit."""
    return b"/subagents/" in file.path, file.modified, file.path


def shown(path: bytes) -> str:
    return path.decode(errors="backslashreplace")


def cause_of(error: Exception) -> str:
    return (error.strerror if isinstance(error, OSError) else None) or str(error)
