"""Matching a folder however it is spelled: through a symlink, or with a trailing slash.

A session keeps its folder as its client wrote it. Links change, so they are followed when asked.
"""

import os
import posixpath
import unicodedata
from typing import Any

import apsw
import msgspec

# One seek for each folder, however many sessions it has.
_DISTINCT = """
WITH RECURSIVE folders (path) AS (
    SELECT min({0}) FROM sessions
    UNION ALL SELECT (SELECT min({0}) FROM sessions WHERE {0} > path) FROM folders
    WHERE path IS NOT NULL
) SELECT json_group_array(path) FILTER (WHERE path IS NOT NULL) FROM folders
"""


class Folders:
    """The sessions' folders as they are now. This reads the disk, so keep it off the event loop."""

    def __init__(self, db: apsw.Connection, column: str = "cwd") -> None:
        self._resolved: dict[str, str] = {}
        stored: Any = db.execute(_DISTINCT.format(column)).get
        self._real = {path: self._key(path) for path in msgspec.json.decode(stored)}

    def same_as(self, folder: str) -> list[str]:
        wanted = self._key(folder)
        return [path for path, real in self._real.items() if real == wanted]

    def within(self, folder: str) -> list[str]:
        """The stored spellings of `folder` and of those below it."""
        wanted, written = self._key(folder), posixpath.normpath(folder)
        return [
            path
            for path, real in self._real.items()
            if _is_within(real, wanted) or _is_within(posixpath.normpath(path), written)
        ]

    def spellings(self, path: str) -> set[str]:
        """How agents in these folders may have written `path`, or the start of a path below it."""
        wanted = self._key(path)
        found = {posixpath.normpath(path), wanted}
        for folder, real in self._real.items():
            if folder != real and _is_within(wanted, real):
                found.add(posixpath.normpath(f"{folder}/{wanted[len(real) :]}"))
            elif folder != real and _is_within(real, wanted):
                found.add(posixpath.normpath(folder))
        return found

    def _key(self, path: str) -> str:
        # On macOS, one name has two Unicode forms.
        return unicodedata.normalize("NFC", self._resolve(posixpath.normpath(path)))

    def _resolve(self, path: str) -> str:
        """As `realpath`, but what many folders have in common is looked at once."""
        real = "/" if path.startswith("/") else ""
        for name in filter(None, path.split("/")):
            step = posixpath.join(real, name)
            if (known := self._resolved.get(step)) is None:
                is_link = step.startswith("/") and os.path.islink(step)
                known = self._resolved[step] = os.path.realpath(step) if is_link else step
            real = known
        return real


def _is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")
