"""Undo puts back what a turn changed, and never takes anybody's work with it."""

import os
import random
import shutil
from pathlib import Path

import pytest

from acphub.workspace.errors import Conflict, WorkspaceError


def refused(session, **options):
    before = session.repo.state()
    with pytest.raises(Conflict) as caught:
        session.undo(**options)
    assert session.repo.state() == before
    return [path.decode() for path in caught.value.paths]


def test_only_the_turns_paths_are_touched(repo, session):
    repo.write({"mine.txt": "untracked", "build/output": "ignored"})
    with session.turn():
        repo.write({"README.md": "agent\n", "deep/er/new.txt": "agent\n"})
    repo.write({"src/app.py": "user\n", "later.txt": "user\n"})
    times = {name: (repo.root / name).stat().st_mtime_ns for name in ("Makefile", "mine.txt")}
    session.undo()
    assert repo.status() == [" M src/app.py", "?? later.txt", "?? mine.txt"]
    assert repo.read("build/output") == "ignored"
    assert not (repo.root / "deep").exists()
    assert times == {name: (repo.root / name).stat().st_mtime_ns for name in times}


def test_a_file_changed_since_stops_the_whole_undo(repo, session):
    with session.turn():
        repo.write({"README.md": "agent\n", "Makefile": None, "new": "1", "src/app.py": "x"})
    stamp = (repo.root / "README.md").stat().st_mtime_ns
    repo.write({"README.md": "AGENT\n", "Makefile": "user", "new": None})
    os.utime(repo.root / "README.md", ns=(stamp, stamp))
    assert refused(session) == ["Makefile", "README.md"]


def test_a_forced_undo_can_be_taken_back(repo, session):
    with session.turn():
        repo.write({"README.md": "agent\n"})
    repo.write({"README.md": "user\n"})
    session.undo(force=True)
    assert repo.status() == []
    session.undo()
    assert repo.read("README.md") == "user\n"


def test_an_edit_between_two_turns_is_not_undone_with_them(repo, session):
    with session.turn():
        repo.write({"README.md": "first\n"})
    repo.write({"README.md": "first\nuser\n"})
    with session.turn():
        repo.write({"README.md": "first\nuser\nsecond\n"})
    assert refused(session, last=2) == ["README.md"]


def test_a_file_that_the_turn_stopped_ignoring_is_not_deleted(repo, session):
    repo.write({".env": "KEY=1", "build/big": "1", ".venv/.gitignore": "*", ".venv/lib/a": "1"})
    with session.turn():
        repo.write({".gitignore": "", ".env": "KEY=2", ".venv/.gitignore": None})
    assert session.skipped() == dict.fromkeys([".env", "build", ".venv/lib"], "ignored")
    session.undo()
    assert [repo.read(n) for n in (".env", "build/big", ".venv/lib/a")] == ["KEY=2", "1", "1"]


def test_a_file_that_the_turn_began_to_ignore_is_not_called_deleted(repo, session):
    repo.write({"notes": "mine"})
    with session.turn():
        repo.write({".gitignore": "notes\n"})
        session.snapshot()
    assert session.changed() == [".gitignore"]


def test_commits_stay(repo, session):
    with session.turn():
        repo.commit({"README.md": "1\n"})
        head = repo.commit({"README.md": "2\n"})
    assert session.last.commits == 2
    session.undo()
    assert repo.git("rev-parse", "HEAD") == head
    assert repo.status() == [" M README.md"]


def test_private_files_come_back_private(repo, session):
    repo.write({"key": "secret"})
    for name in ("key", "Makefile"):
        (repo.root / name).chmod(0o600)
    before = repo.state()
    with session.turn():
        repo.write({"key": None, "Makefile": None})
    session.undo()
    assert repo.state() == before


def test_nothing_is_written_through_a_link(repo, session, tmp_path):
    (tmp_path / "outside").mkdir()
    with session.turn():
        shutil.rmtree(repo.root / "src")
    (repo.root / "src").symlink_to(tmp_path / "outside")
    assert refused(session, force=True) == ["src"]
    assert not any((tmp_path / "outside").iterdir())


def test_a_folder_with_other_files_is_not_replaced(repo, session):
    with session.turn():
        repo.write({"Makefile": None, "Makefile/a": "1"})
    repo.write({"Makefile/.env": "ignored"})
    assert refused(session) == ["Makefile/.env"]


@pytest.mark.parametrize("failing", range(7))
def test_a_failure_halfway_changes_nothing(repo, session, monkeypatch, failing):
    with session.turn():
        shutil.rmtree(repo.root / "src")
        repo.write({"README.md": "1", "Makefile": None, "Makefile/a": "1", "src": "a file"})
    before, rename, calls = repo.state(), Path.rename, iter(range(99))

    def flaky(self, target):
        if next(calls) == failing:
            raise OSError(28, "No space left on device")
        return rename(self, target)

    monkeypatch.setattr(Path, "rename", flaky)
    with pytest.raises(WorkspaceError, match="No space"):
        session.undo()
    assert repo.state() == before
    assert len(session.series) == 1


def scramble(repo, rng):
    for _ in range(rng.randint(1, 6)):
        names = rng.choices(["a", "b", "c d", os.fsdecode(b"\xff\n")], k=rng.randint(1, 3))
        path = repo.root.joinpath(*names)
        for parent in reversed(path.parents[: len(names) - 1]):
            if parent.is_symlink() or parent.is_file():
                parent.unlink()
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        path.unlink(missing_ok=True)
        if (kind := rng.random()) < 0.6:
            path.write_bytes(rng.choice([b"", b"x\r\n", b"y\n", rng.randbytes(9)]))
            path.chmod(0o755 if kind < 0.2 else 0o644)
        elif kind < 0.8:
            path.symlink_to(rng.choice(["..", "a", "nowhere"]))
    if rng.random() < 0.3:
        repo.commit()


@pytest.mark.parametrize("seed", range(4))
def test_any_turns_are_undone_and_redone_exactly(repo, session, seed):
    rng = random.Random(seed)
    scramble(repo, rng)
    states = []
    for _ in range(6):
        states.append(repo.state())
        with session.turn():
            scramble(repo, rng)
    end, back = repo.state(), rng.randint(1, 6)
    if session.undo(last=back).changes:
        assert repo.state() == states[-back]
        session.undo()
    assert repo.state() == end
