"""`show --at`, `rm --before`, and lists by folder and by file."""

import json
import subprocess

import pytest

from acphub.client import blocking
from acphub.protocol.events import TurnEnded, TurnStarted, now
from acphub.store.records import Record, RunState
from acphub.store.search import index
from acphub.store.search.touched import sessions_touching
from acphub.store.store import open_store
from tests.search.library import answer, call, fill, json_lines, prompt, result, update, used
from tests.support.processes import until


def numbered(word, count):
    return [answer(part) for n in range(count) for part in (word, f" {n}", "\n")]


@pytest.mark.slow
async def test_show_prints_around_a_hit(hub):
    output = "\n".join(f"row {n}" if n != 50 else "the needle" for n in range(100))
    before = [TurnStarted("t", "me"), prompt("Look"), *numbered("early", 3000), call("c")]
    after = [*numbered("late", 30_000), TurnEnded("t", "end_turn")]
    await fill(hub, {"id": "s", "entries": [*before, result("c", output), *after]})
    [hit] = json_lines(hub.acphub("search", "needle", "--json", "--wait"))

    def shown(position, *more):
        done = hub.acphub("show", "s", "--at", str(position), *more)
        assert done.returncode == 0, done.stderr
        return [line.strip() for line in done.stdout.splitlines()]

    lines = shown(hit["position"])
    assert any("the needle" in line for line in lines) and {"early 2990", "late 9"} <= {*lines}
    assert len(lines) <= 100 + 2 * 22
    assert shown(2 + 3 * 1000 + 1, "-n", "2") == [f"early {n}" for n in range(998, 1003)]
    assert len(shown(2 + 3 * 1000, "-n", "100")) in (201, 202)
    assert "› Look" in shown(0) and shown(len(before) + len(after))[-1].endswith("Done")
    updates = [json.loads(line)["update"] for line in shown(hit["position"], "--json", "-n", "1")]
    assert updates == [call("c"), result("c", output), answer("late")]
    assert "The last is 99004" in hub.acphub("show", "s", "--at", "99005").stderr


async def test_a_folder_matches_however_it_is_spelled(library, tmp_path):
    real, link = tmp_path / "réal", tmp_path / "link"
    (real / "sub").mkdir(parents=True)
    link.symlink_to(real)
    folders = {
        "real": str(real),
        "slash": f"{real}/",
        "linked": str(link),
        "below": f"{link}/sub",
        "deleted": f"{link}/gone/../gone",
        "neighbour": f"{real}2",
    }
    for name, cwd in folders.items():
        await library.add(name, prompt("word"), used(1, input=1), cwd=cwd)
    for folder in (real, link, f"{link}/", f"{tmp_path}/re\u0301al"):
        hits = library.search("word", folder=str(folder))
        assert {hit.session_id for hit in hits} == folders.keys() - {"neighbour"}
    assert library.usage(folder=f"{real}/sub").total.sessions == 1
    assert library.usage(folder="/").total.sessions == len(folders)


@pytest.mark.slow
async def test_rm_before_takes_only_what_is_old_throughout(hub):
    day = 86_400_000
    ages = {"old": 100, "old-child": 100, "new": 1, "child-of-new": 100, "orphan": 95}
    ages |= {"has-new-child": 100, "new-child": 1, "busy": 100, "theirs@peer": 100}
    more = {
        "old-child": {"parent": "old"},
        "child-of-new": {"parent": "new"},
        "orphan": {"parent": "gone"},
        "new-child": {"parent": "has-new-child"},
        "busy": {"status": "waiting"},
        "theirs@peer": {"peer": "peer"},
    }
    hub.stop()
    async with open_store(hub.home.database) as store:
        for name, age in ages.items():
            record = Record(id=name, cwd="/p", updated_at=now() - age * day, **more.get(name, {}))
            await store.create(record).commit()
    hub.start()

    def ids(*arguments):
        return [row["sessionId"] for row in json_lines(hub.acphub(*arguments, "--json"))]

    everything = set(ids("ls"))
    assert ids("rm", "--before", "90d", "--dry-run") == ["old", "orphan"]
    assert ids("rm", "new", "--dry-run") == ["new"]
    for wrong in ([], ["old", "--before", "1d"], ["--before", "90"], ["--before", ""]):
        assert hub.acphub("rm", *wrong).returncode == 2
    assert set(ids("ls")) == everything
    assert ids("rm", "--before", "90d", "--force") == ["old", "orphan"]
    assert set(ids("ls")) == everything - {"old", "old-child", "orphan"}
    assert "No session" in hub.acphub("rm", "--before", "90d", check=True).stderr


def listed(hub, *arguments):
    return {row["sessionId"] for row in json_lines(hub.acphub("ls", "--json", *arguments))}


def edit(call_id, path, kind="edit", status="completed"):
    return call(call_id, kind=kind, status=status, locations=[{"path": str(path)}])


@pytest.mark.slow
async def test_ls_by_folder_and_by_changed_file(hub, tmp_path):
    real, link = tmp_path / "app", tmp_path / "link"
    (real / "src").mkdir(parents=True)
    link.symlink_to(real)
    diff = {"type": "diff", "path": f"{link}/src/a.py", "newText": "new"}
    sessions = {
        "edits": (real, edit("1", real / "src/a.py")),
        "linked": (f"{link}/", call("1", content=[diff])),
        "relative": (real / "src", edit("1", "./a.py", "delete")),
        "reads": (real, edit("1", real / "src/a.py", "read")),
        "fails": (real, edit("1", real / "src/a.py", status="failed")),
        "sibling": (real, edit("1", real / "src/a.py.bak")),
        "elsewhere": (tmp_path / "app2", edit("1", tmp_path / "app2/src/a.py")),
    }
    await fill(
        hub, *({"id": n, "cwd": str(cwd), "entries": [it]} for n, (cwd, it) in sessions.items())
    )
    changers = {"edits", "linked", "relative"}
    assert listed(hub, "--touched", "app/src/a.py") == changers
    assert listed(hub, "--touched", f"{link}/src/a.py") == changers
    assert listed(hub, "--touched", "link/") == changers | {"sibling"}
    assert listed(hub, "--touched", "app/src/a.py", "--cwd", "link/src") == {"relative"}
    assert listed(hub, "--touched", "nothing") == set()
    assert listed(hub, "--cwd", "link") == sessions.keys() - {"elsewhere"}
    exact = hub.call("session/list", {"cwd": str(link)})["sessions"]
    assert {row["sessionId"] for row in exact} == sessions.keys() - {"elsewhere", "relative"}
    with blocking.connect(hub.url, token=hub.token) as client:
        assert {row.session_id for row in client.sessions(touched=link / "src/a.py")} == changers


async def test_a_change_counts_by_its_end_whenever_it_is_indexed(library):
    for status in ("completed", "failed"):
        await library.add(status, call("1", kind="edit", status="pending"))
        library.index()
        await library.add(status, update("1", locations=[{"path": "/p/x"}]))
        library.index()
        await library.add(status, update("1", status=status))
    library.index()
    with index.reading(library.store.path) as db:
        assert sessions_touching(db, "/p/x") == [library.store.open("completed").key]


async def test_info_gives_the_agent_s_own_resume_command(hub):
    hub.configure(tables='[agents.work]\nextends = "codex"\nenv = { CODEX_HOME = "/w", KEY = "k" }')
    prompted = {"entries": [prompt("hi")], "run": RunState(prompted=True)}
    await fill(
        hub,
        {"id": "a; rm", "agent": "claude", "cwd": "/my app", **prompted},
        {
            "id": "b",
            "agent": "work",
            "entries": [],
            "run": RunState(prompted=True, agent_session_id="own"),
        },
        {"id": "subagent", "agent": "claude", "parent": "b", **prompted},
        {"id": "unprompted", "agent": "claude", "entries": []},
        {"id": "other", "agent": "scripted", **prompted},
    )
    assert "cd '/my app' && claude --resume 'a; rm'\n" in hub.acphub("info", "a; rm").stdout
    [row] = json_lines(hub.acphub("info", "b", "--json"))
    assert row["resumeCommand"] == "cd /p && CODEX_HOME=/w codex resume own"
    for session in ("subagent", "unprompted", "other"):
        assert hub.call("_acphub/info", {"session": session})["resumeCommand"] is None


async def test_a_file_that_only_a_checkpoint_saw_change_counts(hub, tmp_path):
    (project := tmp_path / "project").mkdir()
    subprocess.run(["git", "init", "-q"], cwd=project, env=hub.environment, check=True)
    script = json.dumps([["say", "working"], ["gate", "go"]])
    hub.acphub("run", "--detach", "--name", "s", script, cwd=project, check=True)
    await until(lambda: hub.received("session/prompt"))
    (project / "made.txt").write_text("zqxwrittenvjk")
    hub.open_gate("go")
    hub.acphub("wait", "s", check=True)
    assert len(listed(hub, "--touched", "project/made.txt")) == 1
    assert listed(hub, "--touched", "project/other.txt") == set()
