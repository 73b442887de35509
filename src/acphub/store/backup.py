"""A consistent copy of a store, which may be in use: a backup, or a backup restored."""

import contextlib
import os
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import apsw

from acphub.store import catalogue, origin, recovery
from acphub.store.append_log import open_segments
from acphub.store.database import (
    StoreError,
    checked_version,
    damaged,
    open_reader,
    open_writer,
    value_of,
)

_PROGRESS_STEPS = 1000


class Contents(NamedTuple):
    sessions: int
    tokens: int


def contents(store: Path) -> Contents:
    """What a store that no hub has open holds."""
    # Only a connection that may write takes its WAL's files away with it.
    with contextlib.closing(apsw.Connection(str(store))) as db:
        return Contents(*(value_of(db, f"SELECT count(*) FROM {it}") for it in Contents._fields))


def copy_store(
    source: Path, target: Path, progress: Callable[[int, int], object], *, as_backup: bool = True
) -> None:
    """Copy the store to the new file `target`, and check the copy.

    `progress` hears the bytes done and their total. Raises `StoreError`, `apsw.Error` or `OSError`.
    """
    target.touch(mode=0o600, exist_ok=False)
    try:
        if not checked_version(source):
            raise StoreError(f"{source} is empty, as after a copy that failed. It holds no store.")
        with contextlib.ExitStack() as stack:
            segments = [stack.enter_context(contextlib.closing(s)) for s in open_segments(source)]
            _copy_rows(source, target, progress)
            copy = stack.enter_context(contextlib.closing(open_writer(target)))
            recovery.complete_copy(copy, segments)
            if (verdict := value_of(copy, "PRAGMA quick_check(1)")) != "ok":
                raise damaged(source, verdict.splitlines()[-1])
            with copy:
                _bring_to_rest(copy)
                copy.execute("UPDATE tokens SET suspended = 1")
                if as_backup:
                    _mark(copy, source.parent)
                else:
                    origin.put_to_use(copy)
                copy.execute("PRAGMA incremental_vacuum").fetchall()  # Or a hub would.
    except (apsw.CorruptError, apsw.NotADBError) as error:
        raise damaged(source, error) from error
    with target.open("rb") as file:
        os.fsync(file.fileno())


def _copy_rows(source: Path, target: Path, progress: Callable[[int, int], object]) -> None:
    """Rows rather than pages, so that no trace of what was deleted comes along."""
    with contextlib.closing(open_reader(source)) as store:
        total = store.pragma("page_count") * store.pragma("page_size")

        def report() -> bool:
            progress(min(target.stat().st_size, total), total)
            return False

        store.set_progress_handler(report, _PROGRESS_STEPS)
        store.execute("VACUUM INTO ?", (str(target),))


def _mark(copy: apsw.Connection, taken_from: Path) -> None:
    copy.execute("REPLACE INTO memos VALUES (?, ?)", (origin.IDENTITY, secrets.token_hex()))
    copy.execute(
        "INSERT OR IGNORE INTO memos VALUES (?, ?)", (origin.BACKUP_OF, origin.place(taken_from))
    )


def _bring_to_rest(copy: apsw.Connection) -> None:
    """A hub on the copy must neither run the original's prompts nor miss its idle agents."""
    hosted: list[Any] = copy.execute("SELECT key, revision FROM sessions WHERE hosted").fetchall()
    for key, revision in hosted:
        record = catalogue.read(copy, key)
        assert record is not None
        run = record.run
        # A later phase is closed by that hub, as after a power cut.
        if run.turn and run.turn.phase in ("preparing", "prepared"):
            run.queue, run.turn = [run.turn, *run.queue], None
        for turn in run.queue:
            turn.phase, turn.now = "held", False
        if not (run.turn or record.asks):
            run.process = None
        if run.queue and not run.turn:
            record.status = "waiting"
        catalogue.write(copy, [catalogue.Saved.of(key, revision, record)])
