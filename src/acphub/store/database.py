"""Opening the database: its settings, its format version and migrations."""

import contextlib
import os
from pathlib import Path
from typing import Any, TypeAlias

import apsw

from acphub.protocol.limits import KIB, MIB
from acphub.system import platforms

SqlValue: TypeAlias = int | float | str | bytes | None

#: `schema/N-*.sql` bring a store from format N-1 to N.
FORMAT_VERSION = 2

_SCHEMA = Path(__file__).with_name("schema")
_APPLICATION_ID = int.from_bytes(b"ACPH")
# A transaction writes a dozen whole pages, however little it changes.
_PAGE_BYTES = 4 * KIB
# Upkeep checkpoints long before this, off the writer's thread. This bounds the WAL if it cannot.
_MAX_WAL_BYTES = 512 * MIB
_BUSY_MILLISECONDS = 10_000


class StoreError(Exception):
    """The store cannot be used. The message says why, and what to do."""


def open_reader(path: Path) -> apsw.Connection:
    """A read-only connection, for any thread or process. Finish each query before the next wait."""
    db = apsw.Connection(str(path), flags=apsw.SQLITE_OPEN_READONLY)
    db.set_busy_timeout(_BUSY_MILLISECONDS)
    return db


def open_writer(path: Path) -> apsw.Connection:
    """The connection that writes, to a store created or migrated as needed. Raises `StoreError`."""
    try:
        version = checked_version(path) if path.exists() else 0
        if version == 0:
            path.touch(mode=0o600)
        db = apsw.Connection(str(path))
        db.set_busy_timeout(_BUSY_MILLISECONDS)
        if version == 0:
            db.pragma("page_size", _PAGE_BYTES)
            db.pragma("auto_vacuum", "incremental")
        db.pragma("journal_mode", "wal")
        db.pragma("synchronous", "normal")
        db.pragma("foreign_keys", True)
        db.pragma("secure_delete", True)
        db.pragma("checkpoint_fullfsync", True)
        db.pragma("wal_autocheckpoint", _MAX_WAL_BYTES // db.pragma("page_size"))
        db.pragma("journal_size_limit", 16 * MIB)
        _migrate(db, version)
    except (apsw.CorruptError, apsw.NotADBError) as error:
        raise damaged(path, error) from error
    except (apsw.Error, OSError) as error:
        raise StoreError(
            f"Cannot open the store {path}: {error}. Check its permissions and the free disk space."
        ) from error
    return db


def sync_path(path: Path) -> None:
    """Sync a file, or a folder's list of names.

    Never a database or its `-shm`: closing any descriptor of those drops SQLite's locks on them.
    """
    descriptor = os.open(path, os.O_RDONLY)
    try:
        platforms.sync_file(descriptor)
    finally:
        os.close(descriptor)


def sync_commits(path: Path) -> None:
    """Make the transactions so far survive a power cut. SQLite does so only at a checkpoint."""
    with contextlib.suppress(FileNotFoundError):  # The last connection's close was one.
        sync_path(Path(f"{path}-wal"))


def damaged(path: Path, cause: object) -> StoreError:
    return StoreError(
        f"The store {path} is damaged ({cause}), and was left as it is. Restore a backup, or save "
        f"what you can with `sqlite3 {path.name} .recover`. To start afresh, move it away "
        f"together with the files {path.name}-*."
    )


def value_of(db: apsw.Connection, query: str, *values: SqlValue) -> Any:
    """The first column of a query's first row, or None."""
    rows = db.execute(query, values).fetchall()
    return rows[0][0] if rows else None


def checked_version(path: Path) -> int:
    """Look through a read-only connection, so that a store we refuse is not changed."""
    # A hub killed as it made the store leaves a rollback journal, which only a writer can undo.
    db = apsw.Connection(str(path)) if Path(f"{path}-journal").exists() else open_reader(path)
    try:
        if not value_of(db, "SELECT count(*) FROM sqlite_schema"):
            return 0
        if db.pragma("application_id") != _APPLICATION_ID:
            raise StoreError(f"{path} is not an acphub store. Move it away, or set ACPHUB_HOME.")
        version: int = db.pragma("user_version")
        if version > FORMAT_VERSION:
            raise StoreError(
                f"The store {path} has format {version}, from a newer acphub; this one reads up to "
                f"{FORMAT_VERSION}. It was left as it is. Upgrade acphub, or set ACPHUB_HOME."
            )
        # A full check would read gigabytes at each start. This finds a damaged root in any table.
        for (table,) in db.execute("SELECT name FROM pragma_table_list WHERE type = 'table'"):
            db.execute(f'SELECT 1 FROM "{table}" LIMIT 1').fetchall()
        return version
    finally:
        db.close()


def _migrate(db: apsw.Connection, version: int) -> None:
    for step in range(version + 1, FORMAT_VERSION + 1):
        with db:
            for script in sorted(_SCHEMA.glob(f"{step}-*.sql")):
                db.execute(script.read_text()).fetchall()
            db.pragma("application_id", _APPLICATION_ID)
            db.pragma("user_version", step)
