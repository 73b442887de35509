"""A session keeps its own environment, MCP servers and folder."""

import json
from pathlib import Path

import pytest

from tests.support.processes import alive, processes_under, until
from tests.support.raw import Failed
from tests.support.scripted_agent import steps

WHO = steps(["env", "WHO"])
DIE = steps(["exit", 1])
SERVERS = [{"name": "docs", "command": "/bin/true", "args": ["--key=mcp-secret"], "env": []}]


async def with_dead_agent(hub, folder):
    folder.mkdir()
    owner = await hub.connect({"env": {"WHO": "own-secret", "PWD": str(folder)}})
    session = await owner.new(cwd=str(folder), mcpServers=SERVERS)
    with pytest.raises(Failed):
        await owner.prompt(session, DIE)
    return session


@pytest.mark.slow
@pytest.mark.parametrize("interruption", ["restart", "kill"])
async def test_they_outlast_the_hub_and_enter_none_of_its_files(hub, tmp_path, interruption):
    session = await with_dead_agent(hub, tmp_path / "b")
    hub.restart() if interruption == "restart" else (hub.kill(), hub.start())
    other = await hub.connect({"env": {"WHO": "a", "PWD": str(tmp_path)}, "events": True})
    assert await other.prompt(session, steps(["env", "WHO"], ["say", "."])) == ["own-secret", "."]
    assert hub.received("session/resume")[0]["params"]["mcpServers"] == SERVERS
    assert other.events("noted") == []
    files = [file for file in hub.home.root.rglob("*") if file.is_file()]
    assert not [file for file in files if b"mcp-secret" in file.read_bytes()]


async def test_they_outlast_an_idle_stop_and_enter_no_export_or_backup(hub, tmp_path):
    hub.configure("limits.idle_seconds = 0.1")
    owner = await hub.connect({"env": {"WHO": "own-secret"}})
    session = await owner.new(mcpServers=SERVERS)
    await owner.call("session/set_mode", sessionId=session, modeId="plan")
    await owner.prompt(session, "hi")
    await until(lambda: not alive(hub.received("session/prompt")[0]["pid"]))
    page = await hub.connect({"events": True})
    before = len(hub.received())
    await page.prompt(session, steps(["shell", f"echo $WHO > {tmp_path}/who"]))
    _, resumed, mode, _ = (message["params"] for message in hub.received()[before:])
    assert (tmp_path / "who").read_text() == "own-secret\n"
    assert (resumed["mcpServers"], mode["modeId"], page.events("noted")) == (SERVERS, "plan", [])

    exported = hub.acphub("export", session, check=True).stdout
    assert "echo $WHO" in exported and "-secret" not in exported
    hub.acphub("backup", tmp_path / "backup", check=True)
    files = [file for file in (tmp_path / "backup").rglob("*") if file.is_file()]
    assert files and not [file for file in files if b"-secret" in file.read_bytes()]


@pytest.mark.slow
async def test_once_lost_the_stand_in_is_never_a_chance_shells(hub, tmp_path):
    session = await with_dead_agent(hub, tmp_path / "b")
    hub.stop()
    (Path(hub.environment["HOME"]) / ".profile").write_text("echo Welcome; export WHO=login\n")
    (elsewhere := tmp_path / "a").mkdir()

    def in_shell(who, *arguments, cwd=elsewhere):
        environment = hub.environment | {"WHO": who, "SHELL": "/bin/sh"}
        return hub.acphub(*arguments, env=environment, cwd=cwd).stdout

    try:
        said = in_shell("a", "send", session, WHO)
        assert "login" in said.split() and "your login shell's" in " ".join(said.split())
        in_shell("given", "up")
        in_shell("a", "close", session)
        assert in_shell("a", "send", "--answer", session, WHO).strip() == "given"
        in_shell("a", "close", session)
        assert in_shell("b", "send", "--answer", session, WHO, cwd=tmp_path / "b").strip() == "b"
    finally:
        hub.acphub("stop")
        await until(lambda: not processes_under(tmp_path))


@pytest.mark.slow
async def test_a_renamed_folder_is_named_and_the_session_moves(hub, tmp_path):
    (tmp_path / "old").mkdir()
    hub.acphub("run", "--name", "job", "--cwd", tmp_path / "old", "hi")
    (tmp_path / "old").rename(tmp_path / "new")
    assert "acphub set job --cwd PATH" in hub.acphub("send", "job", "hi").stderr
    assert "does not exist" in hub.acphub("set", "job", "--cwd", "nowhere").stderr
    assert hub.acphub("set", "job", "--cwd", "new").returncode == 0
    assert hub.acphub("send", "job", "--answer", steps(["cwd"])).stdout == f"{tmp_path}/new\n"
    assert hub.received("session/resume")[-1]["params"]["cwd"] == f"{tmp_path}/new"
    assert json.loads(hub.acphub("ls", "--json").stdout)["cwd"] == f"{tmp_path}/new"


async def test_a_session_opened_from_another_folder_says_where_it_works(hub, tmp_path):
    watcher, editor = await hub.connect({"events": True}), await hub.connect()
    session = await watcher.new(cwd=str(tmp_path))
    await editor.load(session)
    for text in ("one", "two"):
        await editor.prompt(session, text)
    await watcher.hear("two")
    [note] = watcher.events("noted")
    assert note["text"].startswith(f"This session works in {tmp_path}, though")


async def test_an_agent_that_keeps_to_its_folder_goes_on_from_a_brief_in_another(hub, tmp_path):
    client = await hub.connect({"env": {"AGENT_NAME": "OpenCode"}, "events": True})
    session = await client.new()
    await client.prompt(session, "The goal")
    fork = await client.call("session/fork", sessionId=session, cwd=str(tmp_path))
    await client.call("_acphub/configure", sessionId=session, cwd=str(tmp_path))
    for each in (session, fork["sessionId"]):
        [context] = await client.prompt(each, steps(["recall"]))
        assert "User: The goal" in json.loads(context)[0]
    assert not hub.received("session/resume") + hub.received("session/fork")
