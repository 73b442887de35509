"""How work on a folder fails."""

from collections.abc import Iterable


class WorkspaceError(Exception):
    """Something could not be done. The message is for the user."""


class Conflict(WorkspaceError):
    """Nothing was changed, because work in `paths` would have been lost."""

    def __init__(self, message: str, paths: Iterable[bytes]) -> None:
        super().__init__(message)
        self.paths = sorted(set(paths))
