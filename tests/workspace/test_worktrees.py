"""Making worktrees, applying them, and removing them without loss."""

import os
import shutil
from pathlib import Path

import pytest

from acphub.workspace.checkpoints.series import Series
from acphub.workspace.errors import Conflict, WorkspaceError
from acphub.workspace.worktrees import making
from acphub.workspace.worktrees.applying import apply
from acphub.workspace.worktrees.removing import remove, unsaved
from acphub.workspace.worktrees.worktree import worktree_at
from tests.support.repository import Repo

POEM = "".join(f"line {n}\n" for n in range(20))


@pytest.fixture
def make(repo, tmp_path):
    def make(name="fix", source=repo, with_files=False):
        inheritance = making.Inheritance(Series(tmp_path / "none")) if with_files else None
        worktree = making.create(tmp_path / "worktrees", source.root, name, inheritance)
        return worktree, Repo(worktree.root)

    return make


def edit(repo, old, new):
    repo.write({"poem": repo.read("poem").replace(f"line {old}\n", f"{new}\n")})


def test_a_worktree_has_its_own_branch_and_the_included_files(repo, make, tmp_path):
    repo.commit({".worktreeinclude": ".env\nbuild/keep/\nloose\n"})
    repo.write({".env": "1", "src/.env": "2", "build/keep/a": "3", "build/b": "4", "loose": "5"})
    (repo.root / ".env").chmod(0o600)
    hook = repo.root / ".git/hooks/post-checkout"
    hook.write_text(f"#!/bin/sh\ntouch {tmp_path}/ran\n")
    hook.chmod(0o755)
    worktree, tree = make("Fix: the ../login")
    assert tree.git("branch", "--show-current") == worktree.branch == "acphub/Fix-the-login"
    assert repo.state().keys() - tree.state().keys() == {"build/b", "loose"}
    assert tree.state()[".env"] == ("0o600", b"1")
    assert "locked" in repo.git("worktree", "list")
    assert not (tmp_path / "ran").exists()
    assert worktree_at(tmp_path / "worktrees", tree.root / "src") == worktree
    assert worktree_at(tmp_path / "backup/worktrees", tree.root) is None


@pytest.mark.parametrize("end", ["\r\n", "\r"])
def test_the_include_file_as_editors_save_it(repo, make, end):
    repo.commit({".worktreeinclude": f"\ufeff.env{end}# and{end}build/a"})
    repo.write({".env": "1", "build/a": "2", "build/b": "3"})
    assert repo.state().keys() - make()[1].state().keys() == {"build/b"}


def test_names_that_are_taken(repo, make):
    repo.git("branch", "acphub/old")
    assert len({make(name)[0].branch for name in ("fix", "fix", "old", None, "...")}) == 5
    assert repo.git("rev-parse", "acphub/old") == repo.git("rev-parse", "main")


def test_a_repository_without_a_commit_is_refused(tmp_path, make):
    with pytest.raises(WorkspaceError, match="no commit"):
        make(source=Repo.create(tmp_path / "empty"))


def test_submodules_are_filled_offline_and_applied(repo, make, tmp_path):
    Repo.create(tmp_path / "library", {"lib.c": "int a;\n"})
    repo.git("submodule", "add", "-q", tmp_path / "library", "lib")
    repo.commit()
    shutil.rmtree(tmp_path / "library")
    worktree, tree = make()
    assert (tree.read("lib/lib.c"), tree.status(), unsaved(worktree)) == ("int a;\n", [], [])
    Repo(tree.root / "lib").commit({"lib.c": "int b;\n"})
    assert unsaved(worktree) == [b"lib/lib.c"]
    apply(worktree)
    remove(worktree)
    assert Repo(repo.root / "lib").status() == [" M lib.c"]


def test_apply_brings_commits_and_loose_changes_as_uncommitted_ones(repo, make):
    worktree, tree = make()
    tree.commit({"committed": "1", "Makefile": None})
    tree.write({"README.md": b"\0bin", "new/loose": "2", "build/ignored": "3"})
    (tree.root / "link").symlink_to("README.md")
    (tree.root / "src/app.py").chmod(0o755)
    head, index = repo.git("rev-parse", "HEAD"), (repo.root / ".git/index").read_bytes()
    apply(worktree)
    assert (repo.root / ".git/index").read_bytes() == index
    assert repo.git("rev-parse", "HEAD") == head
    tree.write({"build/ignored": None})
    assert repo.state() == tree.state()
    assert apply(worktree).writes == {}


def test_apply_merges_with_the_checkouts_own_changes_again_and_again(repo, make):
    repo.commit({".gitattributes": "poem eol=crlf\n", "poem": POEM.replace("\n", "\r\n")})
    worktree, tree = make()

    def replace(side, old, new):
        side.write({"poem": side.read("poem").replace(old, new)})

    replace(tree, "line 2\r", "agent\r")
    replace(repo, "line 15", "user")
    apply(worktree)
    replace(tree, "agent", "agent again")
    repo.commit()
    apply(worktree)
    wanted = POEM.replace("line 2\n", "agent again\n").replace("line 15", "user")
    assert repo.read("poem") == wanted.replace("\n", "\r\n")


def test_apply_brings_back_what_the_user_threw_away_and_takes_back_what_the_agent_did(repo, make):
    worktree, tree = make()
    tree.write({"README.md": "agent\n", "new": "1"})
    apply(worktree)
    repo.git("checkout", ".")
    repo.write({"new": None})
    assert sorted(apply(worktree).writes) == [b"README.md", b"new"]
    tree.git("checkout", ".")
    tree.write({"new": None})
    apply(worktree)
    assert repo.status() == []


def test_a_conflict_applies_nothing(repo, make):
    repo.commit({"poem": POEM})
    worktree, tree = make()
    edit(tree, 3, "agent")
    edit(repo, 3, "user")
    tree.write({"fine": "1", "Makefile": None, "both": "a", "dir/a": "1", ".gitignore": ""})
    tree.write({".env": "agent"})
    repo.write({"Makefile": "edited", "both": "b", "dir": "a file", ".env": "user"})
    before = repo.state()
    with pytest.raises(Conflict) as caught:
        apply(worktree)
    assert caught.value.paths == [b".env", b"Makefile", b"both", b"dir", b"poem"]
    assert repo.state() == before


def test_apply_after_the_worktree_merged_the_main_branch(repo, make):
    repo.commit({"poem": POEM})
    worktree, tree = make()
    tree.commit({"new": "1"})
    edit(repo, 3, "first")
    repo.commit()
    tree.git("merge", "-q", "main")
    repo.commit({"poem": repo.read("poem").replace("first", "second")})
    assert list(apply(worktree).writes) == [b"new"]


def test_a_forks_worktree_starts_from_its_parents_files(repo, make):
    repo.write({"README.md": "the user's\n"})
    _, first = make("first", with_files=True)
    first.commit({"committed": "1"})
    first.write({"loose": "2", "Makefile": None})
    worktree, second = make("second", source=first, with_files=True)
    assert second.state() == first.state()
    assert (Path(worktree.checkout), Path(worktree.project)) == (repo.root, repo.root)
    repo.write({"README.md": "the user's, later\n"})
    assert sorted(apply(worktree).writes) == [b"Makefile", b"committed", b"loose"]


def test_work_that_is_nowhere_else_is_known(repo, make):
    repo.commit({".worktreeinclude": ".env\n"})
    repo.write({".env": "1"})
    worktree, tree = make()
    tree.write({"build/cache": "ignored"})
    repo.write({".env": "changed in the checkout"})
    assert unsaved(worktree) == []
    tree.write({"loose": "1"})
    assert unsaved(worktree) == [b"loose"]
    tree.commit()
    assert unsaved(worktree) == [b"loose"]
    repo.git("branch", "elsewhere", worktree.branch)
    assert unsaved(worktree) == []
    tree.write({"more": "1", ".env": "changed here"})
    os.utime(tree.root / ".env", (2e9, 2e9))
    apply(worktree)
    assert unsaved(worktree) == [b".env"]


def test_removing_keeps_a_branch_only_for_commits_of_its_own(repo, make):
    (plain, _), (committed, tree) = make("plain"), make("committed")
    tree.commit({"new": "1"})
    for worktree in (plain, committed):
        remove(worktree)
        assert not worktree.root.exists() and not worktree.notes.exists()
    assert repo.git("branch", "--format=%(refname:short)").split() == ["acphub/committed", "main"]
    assert len(repo.git("worktree", "list").splitlines()) == 1


def test_a_worktree_that_was_deleted_by_hand(repo, make):
    worktree, _ = make()
    shutil.rmtree(worktree.root)
    assert unsaved(worktree) == []
    with pytest.raises(WorkspaceError, match="is gone"):
        apply(worktree)
    remove(worktree)
    assert len(repo.git("worktree", "list").splitlines()) == 1


def test_a_failed_set_up_says_why(make):
    worktree, _ = make()
    with pytest.raises(WorkspaceError, match=r"exit code 3\.\n.*project$"):
        making.set_up(worktree, ["sh", "-c", "echo $ACPHUB_CHECKOUT; exit 3"], os.environ)
