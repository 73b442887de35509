"""Completing the folder of a new session."""

import os

MAX_FOLDERS = 100


def folders_starting(start: str) -> list[str]:
    """The folders whose paths begin with `start`, spelled as it is. Hidden ones need their dot."""
    parent, slash, name = start.rpartition("/")
    directory = os.path.expanduser(parent + slash)
    if not os.path.isabs(directory):
        return []
    try:
        with os.scandir(directory) as entries:
            names = [
                entry.name
                for entry in entries
                if entry.name.startswith(name)
                and (name or not entry.name.startswith("."))
                and entry.name.isprintable()
                and os.path.isdir(entry)
            ]
    except (OSError, ValueError):
        return []  # A path that is half typed is no error.
    return [f"{parent}/{each}" for each in sorted(names)[:MAX_FOLDERS]]
