import json
import os
import signal
import socket
import subprocess

import pytest

from acphub.stress.scratch import ACPHUB
from tests.support.hub import TestHub
from tests.support.processes import alive, until


@pytest.fixture
def unstarted(tmp_path):
    folder = tmp_path / ("a long name with spaces " * 6)
    folder.mkdir()
    hub = TestHub(folder)
    yield hub
    hub.acphub("stop")


@pytest.mark.slow
def test_racing_commands_get_one_hub_in_a_long_path(unstarted):
    commands = [
        subprocess.Popen(
            [*ACPHUB, "run", "--detach", "hi"], env=unstarted.environment, stdin=subprocess.DEVNULL
        )
        for _ in range(3)
    ]
    assert [command.wait() for command in commands] == [0, 0, 0]
    assert unstarted.log().count("listens on") == 1
    assert json.loads(unstarted.acphub("status", "--json").stdout)["sessions"] == 3
    home = unstarted.home
    assert home.root.stat().st_mode & 0o777 == 0o700
    assert home.token.stat().st_mode & 0o777 == 0o600


def test_a_start_that_fails_says_why(unstarted):
    unstarted.configure(top="colour = 1")
    failed = unstarted.acphub("ls")
    assert (failed.returncode, "`colour`" in failed.stderr) == (1, True)
    unstarted.configure()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        failed = unstarted.acphub("serve", "--port", port)
    assert (failed.returncode, port in failed.stderr) == (1, True)


async def test_a_second_serve_is_refused(hub):
    failed = hub.acphub("serve")
    assert (failed.returncode, "running already" in failed.stderr) == (1, True)


@pytest.mark.parametrize(("number", "survives"), [(signal.SIGTERM, False), (signal.SIGHUP, True)])
async def test_only_a_hang_up_leaves_the_agents_running(hub, number, survives):
    client = await hub.connect()
    await client.prompt(await client.new(), "hi")
    os.kill(hub.pid, number)
    await until(lambda: not alive(hub.pid))
    assert alive(hub.received("session/prompt")[0]["pid"]) == survives
    assert hub.home.stopped.exists() != survives
