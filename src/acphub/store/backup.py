"""A consistent copy of a store, which may be in use."""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import apsw

from acphub.store import catalogue
from acphub.store.database import damaged, open_reader, value_of
from acphub.store.search.index import IDENTITY

_STEP_PAGES = 2048


def copy_store(source: Path, target: Path, progress: Callable[[int, int], object]) -> int:
    """Copy the store to the new file `target`, check it, and return how many sessions it has.

    `progress` hears the pages done and their total. Raises `StoreError`, `apsw.Error` or `OSError`.
    """
    target.touch(mode=0o600, exist_ok=False)
    try:
        with (
            contextlib.closing(open_reader(source)) as store,
            contextlib.closing(apsw.Connection(str(target))) as copy,
        ):
            copy.pragma("journal_mode", "off")
            # One snapshot for all steps. Otherwise each commit of the hub would restart the copy.
            with store:
                sessions: int = value_of(store, "SELECT count(*) FROM sessions")
                with copy.backup("main", store, "main") as backup:
                    while not backup.done:
                        backup.step(_STEP_PAGES)
                        progress(backup.page_count - backup.remaining, backup.page_count)
            if (verdict := value_of(copy, "PRAGMA quick_check(1)")) != "ok":
                raise damaged(source, verdict.splitlines()[-1])
            with copy:
                _detach(copy)
    except (apsw.CorruptError, apsw.NotADBError) as error:
        raise damaged(source, error) from error
    with target.open("rb") as file:
        os.fsync(file.fileno())
    return sessions


def _detach(copy: apsw.Connection) -> None:
    """A hub on the copy must neither use the original's index nor run its prompts again."""
    copy.execute("DELETE FROM memos WHERE key = ?", (IDENTITY,))
    hosted: list[Any] = copy.execute("SELECT key, revision FROM sessions WHERE hosted").fetchall()
    for key, revision in hosted:
        record = catalogue.read(copy, key)
        assert record is not None
        copy.executemany(
            "DELETE FROM turns WHERE session = ? AND id = ?",
            [(key, turn.id) for turn in record.hosting.queue],
        )
        record.hosting.queue.clear()
        # A turn that has an agent is closed by that hub, as after a power cut.
        if record.hosting.process is None and record.status == "running":
            record.status = "idle"
        catalogue.write(copy, [catalogue.Saved.of(key, revision, record)])
