"""Checkpoints, undo and worktrees through a real hub, its commands and its client."""

import asyncio
import json
import os
import shutil
from pathlib import Path

import pytest

from acphub.client import connect
from acphub.protocol.changes import Totals
from acphub.protocol.events import Noted
from acphub.protocol.jsonrpc import RpcError
from tests.support.hub import TestHub
from tests.support.processes import until
from tests.support.repository import Repo
from tests.support.scripted_agent import steps

COMMIT = "git add -A && git -c user.name=A -c user.email=a@example.invalid commit -qm Work"


def shell(command, *more):
    return steps(["shell", command], *more)


@pytest.fixture
async def client(hub):
    async with connect(home=hub.home.root) as client:
        yield client


async def run(session, command):
    """Run a turn, and return the hub's notes."""
    turn = session.prompt(shell(command), events=True)
    return [item.text async for item in turn if isinstance(item, Noted)]


async def refusal(call):
    with pytest.raises(RpcError) as caught:
        await call
    return caught.value


def rows(hub, *arguments):
    listed = hub.acphub("ls", "--json", *arguments).stdout.splitlines()
    return {row["name"]: row for row in map(json.loads, listed)}


async def test_diff_and_undo_from_the_command_line(hub, repo, tmp_path):
    before, copy = repo.state(), Repo(shutil.copytree(repo.root, tmp_path / "copy"))
    first = hub.acphub(
        "run", "--name", "s", shell("rm Makefile; echo 3 >> README.md"), cwd=repo.root
    )
    assert "2 files +1 −1" in first.stdout
    repo.write({"mine": "the user's"})
    hub.acphub("send", "s", shell("printf 'a\\033[2Jb\\n' > new"))
    assert rows(hub)["s"]["changes"] == {"files": 3, "added": 2, "removed": 1}
    assert "3 files +2 −1" in hub.acphub("ls").stdout
    assert list(rows(hub, "--touched", str(repo.root / "Makefile"))) == ["s"]
    stat = hub.acphub("diff", "s", "--turn", "1", "--stat").stdout
    assert stat == "D +0 −1  Makefile\nM +1 −0  README.md\n2 files +1 −1\n"
    assert json.loads(hub.acphub("diff", "s", "new", "--json").stdout)["status"] == "added"
    copy.git("apply", feed=hub.acphub("diff", "s").stdout.encode())
    repo.write({"mine": None})
    assert copy.state() == repo.state()

    repo.write({"README.md": "edited since"})
    refused = hub.acphub("undo", "s", "--turn", "1")
    assert refused.returncode == 1 and "changed since:\n  README.md\n" in refused.stderr
    assert hub.acphub("undo", "s", "--turn", "1", "--force").returncode == 0
    assert repo.state() == before
    assert hub.acphub("undo", "s").stdout == "Makefile\nREADME.md\nnew\n"
    assert repo.read("README.md") == "edited since"
    assert "no turn 3" in hub.acphub("diff", "s", "--turn", "3").stderr


async def test_the_agent_is_told_of_an_undo_once_and_commits_are_named(hub, repo, client):
    session = await client.new_session(repo.root / "src")
    await run(session, f"rm app.py; {COMMIT}")
    undone = await session.undo()
    assert (undone.paths, undone.commits) == (["src/app.py"], 1) and "1 commit" in undone.summary
    for _ in range(2):
        await session.prompt("next").text()
    told, later = (m["params"]["prompt"] for m in hub.received("session/prompt")[-2:])
    assert "undid" in told[0]["text"] and "src/app.py" in told[0]["text"]
    assert len(later) == 1
    assert (await session.undo()).summary.startswith("Nothing to undo")
    assert (await session.changes()).totals == Totals()


async def test_two_sessions_in_one_folder(hub, repo, client):
    one, two = [await client.new_session(repo.root, name=name) for name in ("one", "two")]
    await run(two, "true")
    slow = one.prompt(shell("echo 1 > early", ["gate", "go"]))
    await until((repo.root / "early").exists)
    assert (await refusal(one.undo())).reason == "busy"
    assert "session one" in (await refusal(two.undo())).message
    assert "session one" in (await run(two, "echo 2 > theirs"))[0]
    hub.open_gate("go")
    await slow.text()
    changes = await one.changes()
    assert changes.others == [two.id] and "session two" in changes.remarks[0]
    assert (await refusal(one.undo())).data["acphub"]["paths"] == ["theirs"]
    assert "not among" in (await refusal(one.undo("early", "typo"))).message
    await one.undo("./early")
    assert repo.status() == ["?? theirs"]
    await run(two, "true")
    assert (await two.changes(turn=3)).others == []


async def test_a_turn_that_spans_a_crash_of_the_hub_has_its_checkpoint(hub, repo, client):
    session = await client.new_session(repo.root)
    turn = session.prompt(shell("rm Makefile", ["gate", "go"], ["shell", "touch late"]))
    await until(lambda: not (repo.root / "Makefile").exists())
    hub.kill()
    hub.start()
    hub.open_gate("go")
    await turn.text()
    repo.prune()
    assert (await session.undo()).paths == ["Makefile", "late"]
    assert repo.status() == []


async def test_undo_spares_what_the_user_did_while_no_hub_ran(hub, repo, client):
    session = await client.new_session(repo.root, name="s")
    session.prompt(shell("echo 2 > src/app.py", ["say", "edited"], ["gate", "go"]))
    await until(lambda: "edited\n" in hub.acphub("show", "s", "--answer").stdout)
    hub.kill()
    hub.open_gate("go")
    repo.write({"README.md": "a day's work", "Makefile": None})
    hub.start()
    hub.acphub("wait", "s", check=True)
    assert "may be yours: Makefile, README.md." in hub.acphub("diff", "s").stderr
    assert "may be yours:\n  Makefile\n  README.md\n" in hub.acphub("undo", "s").stderr
    assert hub.acphub("undo", "s", "src").stdout == "src/app.py\n"
    assert repo.status() == [" D Makefile", " M README.md"]


async def test_a_turn_that_fails_can_be_undone(repo, client):
    session = await client.new_session(repo.root)
    await refusal(session.prompt(shell("rm Makefile", ["exit", 1])).text())
    assert (await session.undo()).paths == ["Makefile"]


@pytest.mark.slow
async def test_checkpoints_travel_in_a_backup_and_go_with_rm(hub, repo, client, tmp_path):
    session = await client.new_session(repo.root, name="s", worktree=True)
    await run(session, "echo secret > new")
    (tmp_path / "second").mkdir()
    hub.acphub("backup", tmp_path / "second/hub", check=True)
    copy = TestHub(tmp_path / "second")
    copy.start()
    try:
        assert "+secret" in copy.acphub("diff", "s").stdout
        copy.acphub("rm", "--force", "s", check=True)
    finally:
        copy.stop()
    assert Repo(session.cwd).read("new") == "secret\n"
    await session.delete(force=True)
    assert [*hub.home.checkpoints.iterdir(), *hub.home.trackers.iterdir()] == []


async def test_a_backup_in_an_open_folder_keeps_its_checkpoints_private(
    hub, repo, client, tmp_path
):
    await run(await client.new_session(repo.root), "echo secret > new")
    (backup := tmp_path / "backup").mkdir(mode=0o755)
    hub.acphub("backup", backup, check=True)
    assert (backup / "checkpoints").is_dir()
    assert [path.name for path in backup.iterdir() if path.stat().st_mode & 0o077] == []


@pytest.mark.slow
@pytest.mark.parametrize("work", ["merged", "stashed", "on a branch"])
async def test_rm_keeps_commits_that_only_a_worktrees_submodule_has(repo, client, tmp_path, work):
    Repo.create(tmp_path / "library", {"lib.c": "int a;\n"})
    repo.git("submodule", "add", "-q", tmp_path / "library", "lib")
    repo.commit()
    session = await client.new_session(repo.root, name="s", worktree=True)
    tree, library = Repo(session.cwd), Repo(Path(session.cwd, "lib"))
    library.write({"lib.c": "int b;\n"})
    if work == "stashed":
        library.git("stash")
        source = "refs/stash"
    elif work == "on a branch":
        library.git("switch", "-c", source := "idea")
        library.commit()
        library.git("switch", "--detach", "HEAD~")
    else:
        source = library.commit()
        tree.commit()
        repo.git("merge", "acphub/s")
    assert (await refusal(session.delete())).data["acphub"]["paths"] == ["lib"]
    Repo(repo.root / "lib").git("fetch", library.root, f"{source}:refs/heads/kept")
    await session.delete()
    assert not tree.root.exists()


async def test_rm_after_apply_does_not_ask_for_a_submodules_commits(repo, client, tmp_path):
    Repo.create(tmp_path / "library", {"lib.c": "int a;\n"})
    repo.git("submodule", "add", "-q", tmp_path / "library", "lib")
    repo.commit()
    session = await client.new_session(repo.root, worktree=True)
    await run(session, f"cd lib; git switch -c idea; echo b > lib.c; {COMMIT}; cd ..; {COMMIT}")
    await session.apply()
    await session.delete()
    assert repo.read("lib/lib.c") == "b\n"


async def test_a_snapshot_that_fails_is_no_snapshot(repo, client):
    session = await client.new_session(repo.root)
    await run(session, "echo 1 > first")
    config = repo.read(".git/config")
    repo.write({".git/config": "[broken"})
    assert "no checkpoint" in (await run(session, "echo 2 > second"))[0]
    repo.write({".git/config": config})
    assert "turn 2 has no checkpoint" in (await refusal(session.undo())).message
    await run(session, "echo 3 > third")
    changes = await session.changes()
    assert ([file.path for file in changes.files], changes.missing) == (["first", "third"], [2])
    assert [file.path for file in (await session.changes(turn=3)).files] == ["third"]


async def test_a_checkpoint_that_a_power_cut_emptied_costs_only_its_turn(hub, repo, client):
    session = await client.new_session(repo.root)
    for name in ("first", "second"):
        await run(session, f"echo 1 > {name}")
    next(hub.home.checkpoints.glob("*/2.checkpoint")).write_bytes(b"")
    assert "turn 2 has no checkpoint" in (await refusal(session.undo())).message
    assert await run(session, "echo 1 > third") == []
    changes = await session.changes()
    assert ([file.path for file in changes.files], changes.missing) == (["first", "third"], [2])
    assert (await session.undo()).paths == ["third"]


async def test_a_snapshot_that_hangs_holds_up_one_turn_only(hub, repo, client):
    hub.configure(tables="[checkpoints]\nseconds = 0.2")
    (repo.root / ".git/config").unlink()
    os.mkfifo(repo.root / ".git/config")
    session = await client.new_session(repo.root)
    assert "took over 0.2 s" in (await run(session, "touch a"))[0]
    assert "paused" in (await run(session, "touch b"))[0]
    assert (repo.root / "b").exists()


async def test_a_withdrawn_prompt_leaves_no_open_turn(hub, repo, client):
    one, two = [await client.new_session(repo.root) for _ in range(2)]
    await run(two, "touch a")
    await one.submit("never")
    await one.cancel()
    await client.wait(one.id)
    assert (await two.undo()).paths == ["a"]


async def test_the_oldest_checkpoints_go_at_the_limit(hub, repo, client):
    hub.configure(tables="[checkpoints]\ntotal_mb = 1")
    session = await client.new_session(repo.root)
    for number in range(4):
        await run(session, f"head -c 300000 /dev/urandom > {number}")
    await until(lambda: not any(hub.home.checkpoints.glob("*/objects/pack/1-*")))
    assert "expired" in (await refusal(session.diff(turn=1))).message
    assert (await session.undo()).paths == ["3"]


async def test_checkpoints_expire(hub, repo, client):
    session = await client.new_session(repo.root)
    await run(session, "touch old")
    for pack in hub.home.checkpoints.glob("*/objects/pack/*"):
        os.utime(pack, (0, 0))
    await run(session, "touch new")
    await until(lambda: not any(hub.home.checkpoints.glob("*/objects/pack/1-*")))
    assert (await session.changes()).missing == [1]


async def test_nothing_is_taken_of_a_home_folder_or_outside_a_repository(hub, client, tmp_path):
    plain = await client.new_session(tmp_path)
    assert await run(plain, "touch a") == []
    assert "needs a git" in (await refusal(client.new_session(tmp_path, worktree=True))).message
    Repo.create(hub.environment["HOME"])
    assert await run(plain, "touch b") == []
    assert "no checkpoints" in (await refusal(plain.diff())).message
    assert not hub.home.trackers.exists() and not hub.home.checkpoints.exists()


async def test_a_patch_of_many_pages(repo, client, tmp_path):
    copy = Repo(shutil.copytree(repo.root, tmp_path / "copy"))
    session = await client.new_session(repo.root)
    await run(session, "yes $(seq -s- 30) | head -c 9000000 > big; seq 9 > a; seq 8 > z")
    copy.git("apply", feed=await session.diff())
    assert copy.state() == repo.state()


async def test_a_read_only_token_may_look_and_no_more(hub, repo, client):
    session = await client.new_session(repo.root, worktree=True)
    await run(session, "echo 1 > new")
    token = hub.call("_acphub/tokens/create", {"name": "r", "readOnly": True})["token"]
    async with connect(hub.url, token=token) as reader:
        seen = await reader.load_session(session.id)
        assert b"+1" in await seen.diff()
        assert await seen.diff("README.md", "../../hub/token", "/etc") == b""
        assert [(await refusal(c)).reason for c in (seen.undo(), seen.apply())] == ["read_only"] * 2


@pytest.mark.slow
async def test_worktrees_from_the_command_line(hub, repo):
    hub.configure(tables='[worktrees]\nsetup = ["sh", "-c", "echo $MARK > .env"]')
    for name in ("a", "b"):
        prompt = shell(f"echo {name} > README.md; cp .env {name}.txt")
        options = {"cwd": repo.root, "env": hub.environment | {"MARK": "set up"}}
        hub.acphub("run", "--worktree", "--name", name, prompt, check=True, **options)
    assert repo.status() == []
    listed = rows(hub, "--cwd", str(repo.root))
    assert {(row["project"], row["branch"]) for row in listed.values()} == {
        (str(repo.root), "acphub/a"),
        (str(repo.root), "acphub/b"),
    }
    assert list(rows(hub, "--cwd", listed["a"]["cwd"])) == ["a"]
    assert list(rows(hub, "--touched", str(repo.root / "a.txt"))) == ["a"]
    assert "b.txt" in hub.acphub("search", "--folder", str(repo.root), "README").stdout

    refused = hub.acphub("rm", "a")
    assert refused.returncode == 1 and "README.md\n  a.txt" in refused.stderr
    assert hub.acphub("apply", "a").stdout == "README.md\na.txt\n"
    assert repo.read("a.txt") == "set up\n"
    conflict = hub.acphub("apply", "b")
    assert conflict.returncode == 1 and "  README.md\n" in conflict.stderr
    assert not (repo.root / "b.txt").exists()
    hub.acphub("rm", "a", check=True)
    hub.acphub("rm", "--force", "b", check=True)
    assert not any(Path(row["cwd"]).exists() for row in listed.values())
    assert repo.git("branch") == "* main"


async def test_a_session_that_cannot_start_leaves_no_worktree(hub, repo, client):
    assert (
        "nobody"
        in (await refusal(client.new_session(repo.root, agent="nobody", worktree=True))).message
    )
    project = f"[worktrees.projects.{json.dumps(str(repo.root))}]"
    hub.configure(tables=f'{project}\nsetup = ["sh", "-c", "echo no luck; false"]')
    assert "no luck" in (await refusal(client.new_session(repo.root, worktree=True))).message
    hub.configure(tables='[worktrees]\nsetup = ["sleep", "60"]\nsetup_seconds = 0.1')
    assert "took over" in (await refusal(client.new_session(repo.root, worktree=True))).message
    assert (repo.git("branch"), len(repo.git("worktree", "list").splitlines())) == ("* main", 1)
    assert [path.name for path in hub.home.worktrees.rglob("*")] == [".records"]


async def test_forks_and_worktrees(hub, repo, client):
    parent = await client.new_session(repo.root / "src", worktree=True)
    await run(parent, "echo 1 > one")
    beside, apart = await parent.fork(), await parent.fork(worktree=True)
    assert beside.cwd == parent.cwd != apart.cwd and apart.cwd.endswith("/src")
    await run(apart, "echo 2 >> one")
    assert apart.cwd in hub.received("session/prompt")[-1]["params"]["prompt"][0]["text"]
    assert (Repo(parent.cwd).read("one"), Repo(apart.cwd).read("one")) == ("1\n", "1\n2\n")
    assert [(each.turn, each.totals.added) for each in (await apart.changes()).turns] == [(2, 1)]
    assert f"See session {parent.id}" in (await apart.changes()).remarks[0]
    await parent.delete()
    assert (await refusal(beside.delete())).reason == "conflict"
    await apart.apply()
    assert repo.read("src/one") == "1\n2\n"


async def test_a_fork_from_an_earlier_turn_starts_from_its_files_and_its_commit(repo, client):
    start = repo.git("rev-parse", "HEAD")
    parent = await client.new_session(repo.root)
    await run(parent, "echo 1 > one")
    await run(parent, f"echo 2 > one; echo 2 > two; rm Makefile; {COMMIT}")
    fork = Repo((await parent.fork(turn=1, worktree=True)).cwd)
    assert (fork.git("rev-parse", "HEAD"), fork.status()) == (start, ["?? one"])
    assert (fork.read("one"), repo.read("one")) == ("1\n", "2\n")


async def test_worktrees_made_at_once(repo, client):
    made = await asyncio.gather(*(client.new_session(repo.root, worktree=True) for _ in range(4)))
    assert len(repo.git("worktree", "list").splitlines()) == 5
    await asyncio.gather(*(session.delete() for session in made))
    assert (repo.git("branch"), len(repo.git("worktree", "list").splitlines())) == ("* main", 1)


async def test_a_worktree_that_a_crash_left_half_made_is_removed(hub, repo, client, tmp_path):
    kept = await client.new_session(repo.root, name="kept", worktree=True)
    waiting = ["sh", "-c", f"touch {tmp_path}/began; while [ -e .git ]; do sleep 0.05; done"]
    hub.configure(tables=f"[worktrees]\nsetup = {json.dumps(waiting)}")
    raw = await hub.connect()
    params = {"cwd": str(repo.root), "mcpServers": []}
    making = asyncio.create_task(raw.call("session/new", {"worktree": True}, **params))
    await until((tmp_path / "began").exists)
    making.cancel()
    hub.kill()
    hub.start()
    await until(lambda: repo.git("branch") == "+ acphub/kept\n* main")
    assert Repo(kept.cwd).status() == []
