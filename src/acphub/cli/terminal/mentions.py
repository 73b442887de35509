"""`@file` in a prompt: finding the files that a person may mean, and linking those they named."""

import os
import re
import subprocess
import time
from heapq import nsmallest
from pathlib import Path

from acphub.protocol.updates import ContentBlock

_MENTION = r"(?<!\S)@((?:\\ |\S)*)"
_UNFINISHED = re.compile(_MENTION + r"\Z")
_MAX_CHOICES = 50
_FRESH_SECONDS = 10


def is_in_mention(text: str) -> bool:
    return bool(_UNFINISHED.search(text))


class Mentions:
    """The files of one folder. Those that git knows are found by any part of their path."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._listed: list[str] = []
        self._listed_at = -float("inf")

    def complete(self, text: str) -> tuple[int, list[str]]:
        """The length of the unfinished mention that `text` ends in, and what may replace it."""
        if not (mention := _UNFINISHED.search(text)):
            return 0, []
        typed = mention[1].replace("\\ ", " ")
        found = dict.fromkeys(self._in_folder(typed) + self._anywhere(typed))
        paths = [path.replace(" ", "\\ ") for path in found if path.isprintable()]
        return len(mention[1]), paths[:_MAX_CHOICES]

    def links(self, text: str) -> list[ContentBlock]:
        """A link to each file that `text` mentions. The agent reads what it needs of them."""
        links = {}
        for typed in re.findall(_MENTION, text):
            for name in (typed, typed.rstrip(".,;:!?)")):
                path = self._path(name.replace("\\ ", " "))
                if os.path.isfile(path):
                    links[path] = ContentBlock("resource_link", uri=path.as_uri(), name=path.name)
                    break
        return [*links.values()]

    def _path(self, typed: str) -> Path:
        return self._folder / os.path.expanduser(typed)

    def _in_folder(self, typed: str) -> list[str]:
        folder, slash, start = typed.rpartition("/")
        try:
            with os.scandir(self._path(folder + slash)) as entries:
                return sorted(
                    folder + slash + entry.name + "/" * entry.is_dir()
                    for entry in entries
                    if entry.name.startswith(start) and (start or not entry.name.startswith("."))
                )
        except OSError:
            return []

    def _anywhere(self, typed: str) -> list[str]:
        if not typed:
            return []
        if time.monotonic() - self._listed_at > _FRESH_SECONDS:
            self._listed, self._listed_at = self._git_files(), time.monotonic()
        wanted = typed.lower()
        return nsmallest(
            _MAX_CHOICES,
            (path for path in self._listed if wanted in path.lower()),
            key=lambda path: (not os.path.basename(path).lower().startswith(wanted), len(path)),
        )

    def _git_files(self) -> list[str]:
        command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
        try:
            done = subprocess.run(command, cwd=self._folder, capture_output=True, timeout=5)
        except (OSError, subprocess.TimeoutExpired):
            return []
        return os.fsdecode(done.stdout).split("\0")
