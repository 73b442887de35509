"""Telling a backup from the store that a person works in."""

import os
from pathlib import Path

import apsw

from acphub.home import Home
from acphub.store.database import value_of

#: The memo that tells a store from any other, its own backups included.
IDENTITY = "identity"
#: A backup's memo: the folder that it was taken from.
BACKUP_OF = "backup_of"


def stays_backup(db: apsw.Connection, folder: Path) -> bool:
    """Whether the store in `folder` is a backup. One that was put back stops being one here."""
    origin = value_of(db, "SELECT value FROM memos WHERE key = ?", BACKUP_OF)
    if origin is None:
        return False
    if place(folder) not in (origin, place(Home.usual().root)):
        return True
    put_to_use(db)
    return False


def put_to_use(db: apsw.Connection) -> None:
    db.execute("DELETE FROM memos WHERE key IN (?, ?)", (BACKUP_OF, IDENTITY))


def place(folder: Path) -> bytes:
    return os.fsencode(folder.resolve())
