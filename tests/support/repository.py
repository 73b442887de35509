"""A git repository in a scratch folder, as a user would have one."""

import os
import stat
import subprocess
from pathlib import Path

_ENVIRONMENT = {
    "PATH": os.environ["PATH"],
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_AUTHOR_NAME": "Test",
    "GIT_AUTHOR_EMAIL": "test@example.invalid",
    "GIT_COMMITTER_NAME": "Test",
    "GIT_COMMITTER_EMAIL": "test@example.invalid",
}


class Repo:
    def __init__(self, root):
        self.root = Path(root)

    @classmethod
    def create(cls, root, files=None, *options):
        """With `files` as its first commit."""
        repo = cls(root)
        repo.root.mkdir(parents=True, exist_ok=True)
        repo.git("init", "-q", "-b", "main", *options)
        if files:
            repo.commit(files)
        return repo

    def git(self, *arguments, feed=None):
        command = ["git", "-c", "protocol.file.allow=always", *map(str, arguments)]
        done = subprocess.run(
            command, cwd=self.root, env=_ENVIRONMENT, input=feed, capture_output=True
        )
        assert done.returncode == 0, done.stderr
        return os.fsdecode(done.stdout).rstrip("\n")

    def write(self, files):
        """Text or bytes for each path, or None to delete it."""
        for name, content in files.items():
            path = self.root / os.fsdecode(name)
            if content is None:
                path.unlink()
            else:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content.encode() if isinstance(content, str) else content)

    def commit(self, files=None):
        self.write(files or {})
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", "Change")
        return self.git("rev-parse", "HEAD")

    def read(self, name):
        return (self.root / name).read_bytes().decode()

    def status(self):
        return self.git("status", "--porcelain", "-uall").splitlines()

    def prune(self):
        self.git("reflog", "expire", "--expire=now", "--all")
        self.git("gc", "-q", "--prune=now")

    def state(self):
        return state_of(self.root)


def state_of(root):
    """Each file below `root`, outside `.git`: its mode and bytes, or where it links to."""
    found = {}
    for path in root.rglob("*"):
        name = path.relative_to(root)
        if ".git" in name.parts:
            continue
        if path.is_symlink():
            found[str(name)] = os.readlink(path)
        elif path.is_file():
            found[str(name)] = (oct(stat.S_IMODE(path.stat().st_mode)), path.read_bytes())
    return found
