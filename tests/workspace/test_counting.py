"""A session's counts are git's own, though git is asked only about what is new."""

import random

import pytest

from acphub.workspace.checkpoints import patches, reports
from acphub.workspace.checkpoints.series import combined


def counted_anew(session):
    checkpoints = session.series.read()
    with session.series.reading(checkpoints[-1]) as git:
        return patches.count(git, combined(checkpoints))


@pytest.mark.parametrize("seed", range(2))
def test_counts_through_edits_deletions_and_renames_in_different_turns(repo, session, seed):
    chance = random.Random(seed)
    names = ["README.md", "Makefile", "src/app.py", "src.txt", "src/new", "z"]
    texts = ["one\ntwo\n", "all:\n", "print(1)\n", "print(1)\nprint(2)\n", "\0", None, None]
    for _ in range(6):
        with session.turn():
            for name in chance.sample(names, 2):
                if (text := chance.choice(texts)) or (repo.root / name).exists():
                    repo.write({name: text})
        assert reports.report(session.series).counts == counted_anew(session)


def test_a_file_added_in_one_turn_and_its_original_deleted_in_the_next_is_a_rename(repo, session):
    for change in ({"moved.md": "one\ntwo\n"}, {"README.md": None}):
        with session.turn():
            repo.write(change)
        counts = reports.report(session.series).counts
    assert [counted.paths for counted in counts] == [[b"README.md", b"moved.md"]]


def test_git_compares_only_the_files_of_the_last_turn(repo, session, monkeypatch):
    for number, name in enumerate(["README.md", "README.md", "Makefile", "Makefile"]):
        with session.turn():
            repo.write({name: f"{number}\n"})
        if number < 3:
            reports.report(session.series)
    asked, count = [], patches.count
    monkeypatch.setattr(patches, "count", lambda git, it: asked.extend(it) or count(git, it))
    assert reports.report(session.series).totals.files == 2
    assert [change.path for change in asked] == [b"Makefile"]
