"""Telling a Codex fork's own history from what it copied. Copied lines get fresh timestamps."""

import glob
import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

import msgspec

from acphub.protocol.jsonrpc import Json
from acphub.transcripts.formats.codex_usage import running_total
from acphub.transcripts.jsonl import stream
from acphub.transcripts.recording.counts import Counts

FOLDERS = ("sessions", "archived_sessions")

_COPYING_MILLISECONDS = 1000
_TIME_ORDERED_ID = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-7")


class _Payload(msgspec.Struct):
    turn_id: str | None = None
    info: Json | None = None


class _Record(msgspec.Struct):
    payload: _Payload


def codex_home(rollout: Path) -> Path | None:
    return next((folder.parent for folder in rollout.parents if folder.name in FOLDERS), None)


def rollouts(thread: str, folders: list[Path]) -> Iterator[Path]:
    for folder in folders:
        yield from folder.rglob(f"*{glob.escape(thread)}*.jsonl*")


def began_before_fork(turn: str, fork: str) -> bool | None:
    """One clock makes version 7 ids, so their order tells. None if either is of another kind."""
    return turn < fork if _TIME_ORDERED_ID.match(turn) and _TIME_ORDERED_ID.match(fork) else None


def is_parents(mark: str | Counts, parent: str, path: Path, age: int) -> bool:
    """Whether a turn id or running total, written `age` milliseconds into a fork, is a copy."""
    marks = _parent_marks(parent, path)
    # Without the parent's file, all that tells is that a fork copies at once.
    return mark in marks if marks else age < _COPYING_MILLISECONDS


@lru_cache(maxsize=1)
def _parent_marks(parent: str, fork: Path) -> set[str | Counts]:
    """The parent's turn ids and running totals."""
    home = codex_home(fork)
    if home is None:
        files = list(fork.parent.glob(f"*{glob.escape(parent)}*"))
    else:
        files = list(rollouts(parent, [home / name for name in FOLDERS]))
    marks: set[str | Counts] = set()
    for file in files:
        if file.is_file() and file != fork:
            marks |= _marks(file, file.stat().st_size)
    return marks


@lru_cache(maxsize=8)
def _marks(file: Path, size: int) -> set[str | Counts]:
    payloads = (line.entry.payload for line in stream(file, _Record) if line.entry)
    return {
        payload.turn_id or running_total(payload.info or {})
        for payload in payloads
        if payload.turn_id or payload.info
    }
