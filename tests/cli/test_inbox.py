"""The list of sessions as an inbox."""

import json
import signal
import subprocess

import pytest

from acphub.client import blocking
from acphub.stress.scratch import ACPHUB
from tests.support.processes import until
from tests.support.scripted_agent import steps


def names(hub, *options):
    listed = hub.acphub("ls", "--json", *options, check=True).stdout
    return [json.loads(line)["name"] for line in listed.splitlines()]


@pytest.mark.slow
def test_an_end_is_unread_until_a_person_has_seen_it(hub):
    hub.acphub("run", "--name", "a", "hello", check=True)
    hub.acphub("run", "--name", "b", steps(["exit", 1]))
    hub.acphub("run", "--name", "c", "hello", check=True)
    listed = hub.acphub("ls").stdout
    assert (listed.count("● done"), listed.count("● failed")) == (2, 1)

    for script in (
        ["show", "a", "--json"],
        ["show", "a", "--answer"],
        ["wait", "a"],
        ["info", "a"],
    ):
        hub.acphub(*script, check=True)
    hub.restart()
    assert names(hub, "--unread") == ["c", "b", "a"]
    hub.acphub("show", "a", "--tail", "3", check=True)
    hub.acphub("seen", "b", check=True)
    assert names(hub, "--unread") == ["c"]
    assert names(hub) == ["c", "b", "a"]
    hub.acphub("seen", "--all", check=True)
    assert names(hub, "--unread") == []


def test_seeing_one_turn_leaves_a_later_one_unread(hub):
    with blocking.connect(home=hub.home.root) as client:
        session = client.new_session()
        first, second = session.submit("one"), session.submit("two")
        client.wait(session.id)
        client.mark_seen(session.id, first)
        assert client.info(session.id).row.unread
        client.mark_seen(session.id, second)
        assert not [*client.sessions(unread=True)]


async def test_an_editor_sees_the_turns_that_it_waits_for_or_loads(hub, tmp_path):
    editor = await hub.connect()
    made = await editor.call("session/new", cwd=str(tmp_path), mcpServers=[])
    session = {"sessionId": made["sessionId"]}
    await editor.call("session/prompt", prompt=[{"type": "text", "text": "hi"}], **session)
    await until(lambda: not names(hub, "--unread"))
    hub.acphub("send", made["sessionId"], "again", check=True)
    assert names(hub, "--unread") == [None]
    await editor.call("session/load", cwd=str(tmp_path), mcpServers=[], **session)
    await until(lambda: not names(hub, "--unread"))


@pytest.mark.slow
def test_an_archived_session_is_hidden_until_it_is_prompted(hub):
    for name in "ab":
        hub.acphub("run", "--name", name, "hello", check=True)
    hub.acphub("run", "--name", "busy", "-d", steps(["gate", "never"]), check=True)
    assert hub.acphub("archive", "a", "nobody").returncode == 1
    assert "would be forgotten" in hub.acphub("archive", "busy").stderr
    assert len(names(hub)) == 3

    hub.acphub("archive", "a", "b", "a", check=True)
    assert (names(hub), names(hub, "--unread")) == (["busy"], [])
    assert (names(hub, "--archived"), len(names(hub, "--all"))) == (["b", "a"], 3)
    assert len(hub.call("session/list", {})["sessions"]) == 1
    hub.acphub("send", "a", "again", check=True)
    hub.acphub("archive", "--undo", "b", check=True)
    assert names(hub, "--archived") == []


def test_sessions_are_grouped_by_project(hub, tmp_path):
    for name, folder in (("a", "one"), ("b", "two"), ("c", "one")):
        (tmp_path / folder).mkdir(exist_ok=True)
        hub.acphub("run", "--name", name, "--cwd", folder, "hello", check=True)
    assert names(hub, "--by-project") == ["c", "a", "b"]
    listed = hub.acphub("ls", "--by-project").stdout
    assert (listed.count("/one"), listed.count("/two")) == (1, 1)


def test_watch_prints_each_change_through_a_restart(hub):
    hub.acphub("run", "--name", "a", "-d", steps(["gate", "go"]), check=True)
    command = [*ACPHUB, "ls", "--watch", "--json"]
    with subprocess.Popen(command, env=hub.environment, stdout=subprocess.PIPE) as watcher:
        try:
            rows = map(json.loads, watcher.stdout)
            assert next(rows)["status"] == "running"
            hub.acphub("restart", check=True)
            hub.open_gate("go")
            assert next(row for row in rows if row["status"] == "idle")["unread"]
            hub.acphub("rm", "a", check=True)
            assert any(row.get("removed") for row in rows)
        finally:
            watcher.send_signal(signal.SIGINT)
    assert watcher.returncode == 0


async def test_notify_gets_the_sessions_url(hub, tmp_path):
    told = tmp_path / "told"
    hub.configure(top=f'notify = ["sh", "-c", "cat > {told}.new; mv {told}.new {told}"]')
    hub.acphub("run", "hello", check=True)
    await until(told.exists)
    message = json.loads(told.read_text())
    assert message["url"] == f"{hub.url}/#/s/{message['sessionId']}"


def test_watch_does_not_undo_a_stop(hub):
    hub.acphub("run", "-d", steps(["gate", "never"]), check=True)
    command = [*ACPHUB, "ls", "--watch"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=hub.environment, text=True, **pipes) as watcher:
        try:
            assert watcher.stdout.readline().startswith("ID")
            hub.acphub("stop", check=True)
            assert "The hub was stopped" in watcher.communicate(timeout=60)[1]
        finally:
            watcher.kill()
    assert hub.acphub("status").returncode == 1
