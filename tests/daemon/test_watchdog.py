"""A background hub that dies comes back, and one that is told to stop does."""

import json
import resource
import shutil
import socket
import subprocess
from contextlib import ExitStack

import psutil
import pytest

from acphub.daemon import watchdog
from acphub.home import INSTALLATION, short_socket_path
from acphub.stress.scratch import ACPHUB
from tests.support.hub import TestHub
from tests.support.processes import alive, command_of, kill, processes_under, until
from tests.support.scripted_agent import steps


@pytest.fixture
def hub(tmp_path):
    """Not started: a command starts it in the background."""
    hub = TestHub(tmp_path)
    hub.configure(top="network.port = 0")
    hub.environment[watchdog.PAUSE_VARIABLE] = "0.1"
    yield hub
    while left := processes_under(tmp_path):
        for process in left:
            kill(process)


def watchdogs(folder):
    return [each for each in processes_under(folder) if watchdog.TITLE in command_of(each)]


def kill_hub(hub):
    kill(psutil.Process(hub.call("_acphub/status")["pid"]))


def begin_turn(hub):
    """Returns the agent's pid."""
    script = steps(["gate", "go"], ["say", "done"])
    assert hub.acphub("run", "--name", "a", "--detach", script).returncode == 0
    return hub.received("session/new")[0]["pid"]


async def test_a_killed_hub_comes_back_and_ends_the_turn(hub, tmp_path):
    del hub.environment[watchdog.PAUSE_VARIABLE]
    begin_turn(hub)
    kill_hub(hub)
    hub.open_gate("go")
    await until(lambda: hub.log().count("listens on") == 2, 15)
    assert hub.acphub("wait", "a").returncode == 0
    assert "done" in hub.acphub("show", "a").stdout
    assert "The last hub died" in hub.log()
    assert hub.acphub("stop").returncode == 0
    assert watchdogs(tmp_path) == []


@pytest.mark.parametrize("change", ["stop", "home deleted", "another hub"])
async def test_it_stays_away_when_it_is_no_longer_wanted(hub, tmp_path, change):
    hub.environment[watchdog.PAUSE_VARIABLE] = "20"
    hub.acphub("up")
    [waiting] = watchdogs(tmp_path)
    kill_hub(hub)
    match change:
        case "stop":
            hub.acphub("stop")
        case "home deleted":
            shutil.rmtree(hub.home.root)
        case "another hub":
            hub.acphub("up")
    await until(lambda: not alive(waiting.pid), 15)
    assert hub.acphub("status").returncode == (change != "another hub")


async def test_a_hub_that_keeps_dying_is_given_up(hub, tmp_path):
    hub.environment[watchdog.DEATHS_VARIABLE] = "4"
    hub.acphub("up")
    kill_hub(hub)
    await until(lambda: hub.log().count("listens on") == 2)
    kill_hub(hub)
    await until(lambda: not processes_under(tmp_path))
    assert "died 6 times in a row" in hub.log()


async def test_a_foreground_hub_and_a_refused_start_leave_no_watchdog(hub, tmp_path):
    hub.start()
    assert watchdogs(tmp_path) == []
    hub.stop()
    hub.configure(top="colour = 1")
    assert hub.acphub("up").returncode == 1
    assert watchdogs(tmp_path) == []


async def test_stop_with_no_socket(hub, tmp_path):
    agent = begin_turn(hub)
    hub.home.socket.unlink()
    assert hub.acphub("stop").stdout == "The hub has stopped.\n"
    assert not alive(agent)
    await until(lambda: not processes_under(tmp_path))


@pytest.mark.slow
async def test_stop_with_no_descriptor_left(hub, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))

    up = [*ACPHUB, "up", "--json"]
    status = json.loads(subprocess.check_output(up, env=hub.environment, preexec_fn=limit))
    agent = begin_turn(hub)
    with ExitStack() as stack:
        for _ in range(80):
            connection = stack.enter_context(socket.socket(socket.AF_UNIX))
            with short_socket_path(hub.home.socket) as path:
                connection.connect(path)
        await until(lambda: psutil.Process(status["pid"]).num_fds() >= 63)
        assert hub.acphub("stop").stdout == "The hub has stopped.\n"
    assert not alive(agent)
    await until(lambda: not processes_under(tmp_path))


@pytest.mark.parametrize("command", ["ls", "status"])
async def test_a_command_gets_a_deleted_socket_back(hub, command):
    pid = json.loads(hub.acphub("up", "--json").stdout)["pid"]
    hub.home.socket.unlink()
    assert hub.acphub(command).returncode == 0
    assert hub.call("_acphub/status")["pid"] == pid


@pytest.mark.slow
async def test_doctor_notices_that_the_installation_has_moved(hub, tmp_path):
    def finding():
        lines = map(json.loads, hub.acphub("doctor", "--json", "scripted").stdout.splitlines())
        return next(f"{it['status']}: {it['detail']}" for it in lines if it["check"] == "hub")

    shutil.copytree(INSTALLATION, tmp_path / "old/acphub")
    hub.acphub("up", env=hub.environment | {"PYTHONPATH": str(tmp_path / "old")})
    assert finding().startswith(f"warning: It runs from the installation at {tmp_path}/old")
    (tmp_path / "old").rename(tmp_path / "new")
    assert finding().startswith("failed: The installation that the hub runs from was moved")
    assert hub.acphub("restart").returncode == 0
    assert finding().startswith("ok")
