"""A repository with the files that the benchmarks' agent edits."""

import subprocess
from collections.abc import Mapping
from itertools import islice
from pathlib import Path

from acphub.stress.text import lines
from bench.features.agent import file_name
from bench.harness import tool


class Repository:
    """Made at `root`, packed as after a clone."""

    def __init__(self, root: Path, environment: Mapping[str, str], files: int) -> None:
        self.root = root
        self._environment = environment
        text = lines()
        stream = [b"commit refs/heads/main\ncommitter B <b@example.invalid> 0 +0000\ndata 0\n"]
        for number in range(files):
            path, data = file_name(number), "".join(islice(text, 10 + number % 90)).encode()
            stream.append(b"M 644 inline %s\ndata %d\n%s\n" % (path.encode(), len(data), data))
        root.mkdir()
        self.git("init", "-b", "main")
        self.git("fast-import", feed=b"".join(stream))
        self.git("reset", "--hard")

    def __str__(self) -> str:
        return str(self.root)

    def git(self, *arguments: str, feed: bytes = b"") -> bytes:
        options = {"cwd": self.root, "env": self._environment, "capture_output": True}
        return subprocess.run([tool("git"), *arguments], input=feed, check=True, **options).stdout

    def changed_files(self) -> int:
        return len(self.git("status", "--porcelain").splitlines())
