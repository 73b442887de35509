import contextlib
import time

import pytest

from acphub.workspace.checkpoints import patches, restoring
from acphub.workspace.checkpoints.recording import OpenTurn, record
from acphub.workspace.checkpoints.series import Series, combined
from acphub.workspace.settings import CheckpointSettings
from acphub.workspace.snapshots.tracker import take_snapshot
from tests.support.repository import Repo


class Recorder:
    """The checkpoints of one session in `repo`, without a hub."""

    def __init__(self, repo, home, **limits):
        self.repo, self.home = repo, home
        self.limits = CheckpointSettings(**limits)
        self.series = Series(home / "checkpoints" / "session")
        self.turns = 0

    def snapshot(self, alone=False):
        trackers = self.home / "trackers"
        return take_snapshot(trackers, self.repo.root, self.limits, hidden=self.home, alone=alone)

    @contextlib.contextmanager
    def turn(self):
        self.turns += 1
        turn = OpenTurn("session", "id", self.turns, int(time.time()), self.snapshot(alone=True))
        yield
        self.last = record(self.series, turn, self.snapshot(), self.limits)

    def changed(self):
        return [change.path.decode() for change in self.last.changes]

    def skipped(self):
        return {path.decode(): reason for path, reason in self.last.skipped.items()}

    def patch(self):
        checkpoints = self.series.read()
        with self.series.reading(checkpoints[-1]) as git:
            return patches.patch(git, combined(checkpoints))

    def undo(self, last=1, **options):
        checkpoints = self.series.read()[-last:]
        limit = self.limits.file_bytes
        return restoring.undo(self.series, checkpoints, max_file_bytes=limit, **options)


@pytest.fixture
def repo(tmp_path):
    files = {"README.md": "one\ntwo\n", "Makefile": "all:\n", "src/app.py": "print(1)\n"}
    return Repo.create(tmp_path / "project", files | {".gitignore": ".env\nbuild/\n"})


@pytest.fixture
def recorder(tmp_path):
    return lambda repo, **limits: Recorder(repo, tmp_path / "hub:home", **limits)


@pytest.fixture
def session(repo, recorder):
    return recorder(repo)
