"""A checkpoint is exact, leaves the user's repository alone, and stays within its limits."""

import os
import random
import shutil
import time

import pytest

from acphub.workspace.files import disk_usage
from acphub.workspace.git import find_root
from tests.support.repository import Repo, state_of

ODD_NAMES = ["a b", "new\nline", "-rf", ":(top)x", "*", 'q"uote\\', "ü/😀.txt", " "]


def age(repo):
    """Git distrusts files as recent as its index, which would hide what these tests look for."""
    for path in repo.git("ls-files", "-z").split("\0")[:-1]:
        if (repo.root / path).exists():
            os.utime(repo.root / path, (1e9, 1e9))
    repo.git("update-index", "-q", "--refresh")


def test_a_turn_is_shown_as_a_patch_that_git_applies(repo, session, tmp_path):
    repo.commit({"old.txt": "line\n" * 30, "logo.png": b"\0\1\2"})
    copy = Repo(shutil.copytree(repo.root, tmp_path / "copy"))
    with session.turn():
        repo.write({"README.md": "one\n2\n3", "Makefile": None, "logo.png": b"\0\3", "empty": ""})
        repo.write(dict.fromkeys(ODD_NAMES, b"caf\xe9\r\n"))
        (repo.root / "old.txt").rename(repo.root / "src/new.txt")
        (repo.root / "src/app.py").chmod(0o755)
        (repo.root / "link").symlink_to("nowhere")
    counts = {c.path: (c.old_path, c.added, c.removed) for c in session.last.counts}
    assert counts[b"README.md"] == (None, 2, 1)
    assert counts[b"Makefile"] == (None, 0, 1)
    assert counts[b"logo.png"] == (None, None, None)
    assert counts[b"src/new.txt"] == (b"old.txt", 0, 0)
    copy.git("apply", feed=session.patch())
    assert copy.state() == repo.state()


@pytest.mark.parametrize("settled", [False, True])
@pytest.mark.parametrize(
    "attributes",
    [
        "eol=crlf",
        "text=auto",
        "ident",
        "filter=rot13",
        "working-tree-encoding=UTF-16LE",
        "autocrlf",
    ],
)
def test_bytes_are_exact_where_git_converts(repo, session, attributes, settled, monkeypatch):
    rot13 = "tr a-zA-Z n-za-mN-ZA-M"
    repo.git("config", "filter.rot13.clean", rot13)
    repo.git("config", "filter.rot13.smudge", rot13)
    repo.git("config", "core.autocrlf", str(attributes == "autocrlf"))
    text = "$Id: 1 $\r\nsecret\r\n".encode("utf-16-le" if "UTF" in attributes else "utf-8")
    repo.commit({".gitattributes": f"*.txt {attributes}\n", "a.txt": text, "b.txt": text})
    age(repo)
    if settled:
        monkeypatch.setattr("acphub.workspace.snapshots.seed.is_unsettled", lambda found: False)
    before = repo.state()
    with session.turn():
        repo.write({"a.txt": "other", "b.txt": None})
    session.undo()
    assert repo.state() == before


def test_the_users_repository_is_not_written_and_none_of_its_programs_run(
    repo, session, tmp_path, monkeypatch
):
    ran = tmp_path / "ran"
    repo.commit({".gitattributes": "* filter=lfs diff=spy\n"})
    repo.write({"README.md": "stashed"})
    repo.git("stash", "-q")
    repo.write({"staged": "1"})
    repo.git("add", "staged")
    repo.git("update-index", "--split-index")
    spy = repo.root / ".git/hooks/post-index-change"
    spy.write_text(f"#!/bin/sh\necho $0 >> {ran}\ncat\n")
    spy.chmod(0o755)
    for key in ("filter.lfs.clean", "filter.lfs.smudge", "diff.spy.textconv", "core.fsmonitor"):
        repo.git("config", key, spy)
    (tmp_path / "gitconfig").write_text(f"[filter 'lfs']\nclean = {spy}\n".replace("'", '"'))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    monkeypatch.setenv("GIT_INDEX_FILE", str(repo.root / ".git/index"))
    monkeypatch.setenv("GIT_OBJECT_DIRECTORY", str(repo.root / ".git/objects"))
    before = state_of(repo.root / ".git")
    with session.turn():
        repo.write({"README.md": "changed", "new": "file", "staged": "2"})
    assert b"+changed" in session.patch()
    session.undo()
    assert state_of(repo.root / ".git") == before
    assert not ran.exists()


def test_a_blob_that_was_only_staged_survives_a_gc_during_the_turn(repo, session):
    repo.write({"README.md": "only staged\n"})
    repo.git("add", "README.md")
    age(repo)
    with session.turn():
        repo.git("reset", "-q", "--hard")
        repo.prune()
    session.undo()
    assert repo.read("README.md") == "only staged\n"


def test_a_blob_that_left_head_between_turns_survives_a_gc(repo, session):
    repo.commit({"README.md": "was committed\n"})
    session.snapshot()
    repo.git("reset", "-q", "HEAD~")
    with session.turn():
        repo.write({"README.md": "agent"})
        repo.prune()
    session.undo()
    assert repo.read("README.md") == "was committed\n"


def test_a_turn_that_rewrites_history_can_be_undone(repo, session):
    before = repo.state()
    with session.turn():
        repo.write({"src/app.py": "rewritten\n"})
        repo.git("commit", "-qa", "--amend", "-m", "Again")
        repo.git("gc", "-q", "--prune=now")
    repo.prune()
    session.undo()
    assert repo.state() == before


def test_a_turn_that_purges_the_commit_it_began_with_names_what_is_lost(repo, session):
    with session.turn():
        repo.write({"Makefile": "purged\n"})
        repo.git("commit", "-qa", "--amend", "-m", "Again")
        repo.write({"new": "1"})
        repo.prune()
    assert (session.changed(), session.skipped()) == (["new"], {"Makefile": "pruned"})


def test_a_checkpoint_needs_neither_the_repository_nor_the_tracker(repo, session):
    before = repo.state()
    with session.turn():
        repo.write({"README.md": "changed\n", "Makefile": None})
    shutil.rmtree(repo.root / ".git")
    shutil.rmtree(session.home / "trackers")
    assert b"-two\n+changed" in session.patch()
    session.undo()
    assert repo.state() == before


def test_an_edit_that_keeps_size_and_mtime_is_seen(repo, session):
    age(repo)
    for text in ("ONE\ntwo\n", "one\nTWO\n"):
        with session.turn():
            repo.write({"README.md": text})
            os.utime(repo.root / "README.md", (1e9, 1e9))
        assert session.changed() == ["README.md"]


@pytest.mark.parametrize("flag", ["--assume-unchanged", "--skip-worktree"])
def test_files_that_git_was_told_to_overlook_are_seen(repo, session, flag):
    repo.git("update-index", flag, "README.md")
    repo.write({"README.md": "ONE\ntwo\n"})
    with session.turn():
        repo.write({"README.md": "agent\n"})
    session.undo()
    assert repo.read("README.md") == "ONE\ntwo\n"


def test_a_sparse_checkout(repo, session):
    repo.commit({"far/away.txt": "x\n"})
    repo.git("sparse-checkout", "set", "--sparse-index", "src")
    with session.turn():
        repo.write({"src/app.py": "new\n"})
    assert session.changed() == ["src/app.py"]
    session.undo()
    assert not (repo.root / "far").exists()


def test_a_repository_without_commits_or_with_sha256_or_in_a_merge(tmp_path, recorder):
    repo = Repo.create(tmp_path / "new", None, "--object-format=sha256")
    session = recorder(repo)
    with session.turn():
        repo.commit({"a": "base\n"})
    assert (session.changed(), session.last.commits) == (["a"], 1)
    repo.git("checkout", "-qb", "side")
    repo.commit({"a": "side\n"})
    repo.git("checkout", "-q", "main")
    repo.commit({"a": "main\n"})
    with pytest.raises(AssertionError):
        repo.git("merge", "side")
    shutil.rmtree(session.home / "trackers")
    with session.turn():
        repo.write({"a": "solved\n"})
    session.undo()
    assert repo.read("a").startswith("<<<<<<<")


def test_ignored_files_are_left_out_unless_tracked(repo, session, tmp_path):
    (tmp_path / "ignore").write_text("*.global\n")
    repo.git("config", "core.excludesFile", tmp_path / "ignore")
    repo.write({".git/info/exclude": "*.local\n", "build/kept": "1"})
    session.snapshot()
    repo.git("add", "-f", "build/kept")
    with session.turn():
        repo.write(dict.fromkeys([".env", "a.global", "a.local", "build/out", "build/kept"], "2"))
    assert (session.changed(), session.skipped()) == (["build/kept"], {})


def test_a_file_that_became_ignored_is_no_longer_kept(repo, session):
    with session.turn():
        repo.write({"secret": "1"})
    repo.write({".gitignore": "secret\n"})
    session.snapshot()
    with session.turn():
        repo.write({"secret": "2"})
    assert (session.changed(), session.skipped()) == ([], {})


def test_a_nested_repository_without_commits_does_not_make_the_snapshot_stale(repo, session):
    inner = Repo.create(repo.root / "vendor/inner")
    inner.write({"a": "1\n"})
    with session.turn():
        repo.write({"README.md": "new\n", "vendor/inner/a": "2\n"})
        Repo.create(repo.root / "cloned", {"b": "1\n"})
    assert session.changed() == ["README.md", "vendor/inner/a"]
    assert session.skipped() == {"cloned": "repository"}
    session.undo()
    assert (inner.read("a"), repo.read("cloned/b")) == ("1\n", "1\n")
    assert (inner.root / ".git").is_dir()


def test_changes_in_a_submodule(repo, session, tmp_path):
    Repo.create(tmp_path / "library", {"lib.c": "int a;\n"})
    repo.git("submodule", "add", "-q", tmp_path / "library", "lib")
    repo.commit()
    with session.turn():
        repo.write({"lib/lib.c": "int b;\n"})
    assert session.changed() == ["lib/lib.c"]
    session.undo()
    assert repo.status() == []


def test_a_stale_lock_or_a_damaged_tracker_is_mended(repo, session):
    for name, content in (("index.lock", b""), ("index", b"junk"), ("state", b"junk")):
        session.snapshot()
        (tracker,) = session.home.glob("trackers/*/*/state")
        tracker.with_name(name).write_bytes(content)
        with session.turn():
            repo.write({name: "new"})
        assert session.changed() == [name]


def test_a_large_file_is_named_when_it_changes_and_never_stored(repo, recorder):
    session = recorder(repo, file_mb=0.1)
    noise = random.Random(1).randbytes
    repo.commit({"tracked.bin": noise(300_000)})
    repo.write({"data.bin": noise(300_000)})
    with session.turn():
        repo.write({"README.md": "new\n"})
        os.utime(repo.root / "tracked.bin")
    assert session.skipped() == {}
    with session.turn():
        repo.write({"data.bin": "small now", "tracked.bin": None, "Makefile": noise(300_000)})
    assert session.skipped() == dict.fromkeys(["data.bin", "tracked.bin", "Makefile"], "too_large")
    assert session.changed() == []
    assert disk_usage(session.home) < 300_000


def test_a_flood_of_files_is_cut_at_the_limit_with_the_small_ones_kept(repo, recorder):
    session = recorder(repo, turn_mb=1)
    with session.turn():
        repo.write({f"out/{n}": f"{n:9}" * 9 for n in range(300)} | {"README.md": "new\n"})
    assert len(session.changed()) == 244 and "README.md" in session.changed()
    assert list(session.skipped().values()) == ["too_many"] * 57
    with session.turn():
        pass
    assert (session.changed(), session.skipped()) == ([], {})


def test_disk_grows_with_the_change_not_with_the_repository(repo, session):
    noise = random.Random(1).randbytes
    repo.commit({f"d{n % 5}/{n}": noise(20_000) for n in range(250)})
    with session.turn():
        for path in repo.root.glob("d*/*"):
            os.utime(path, (time.time() + 5,) * 2)
        repo.write({"README.md": "new\n"})
    assert session.changed() == ["README.md"]
    assert disk_usage(session.home) < 250_000


def test_a_trackers_old_objects_go(repo, recorder):
    session = recorder(repo, turn_mb=0.2)
    noise = random.Random(1).randbytes
    for _ in range(12):
        repo.write({"log": noise(90_000)})
        session.snapshot(alone=True)
    assert disk_usage(session.home) < 600_000


def test_the_hubs_own_folder_is_left_out(repo, session):
    session.home = repo.root / "hub"
    session.series.__init__(session.home / "checkpoints")
    with session.turn():
        repo.write({"hub/token": "secret", "a": "1"})
    assert session.changed() == ["a"]


def test_finding_the_work_tree(repo, tmp_path):
    (tmp_path / "link").symlink_to(repo.root / "src")
    assert find_root(tmp_path / "link") == repo.root
    assert find_root(tmp_path) is None
