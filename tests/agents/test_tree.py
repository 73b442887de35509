import asyncio
import signal
import subprocess
import sys

import psutil
import pytest

from acphub.agents import link
from acphub.agents.process import AgentProcess, keeper_ids, stop_unclaimed
from tests.support.processes import alive, until

# Prints the pids of a plain child, one in its own group with no environment, one in its own
# session, and an orphan.
FAMILY = """
quiet = dict(stdin=subprocess.DEVNULL)
print(subprocess.Popen(['sleep', '600'], **quiet).pid)
print(subprocess.Popen(['/bin/sleep', '600'], process_group=0, env={}, **quiet).pid)
print(subprocess.Popen(['sleep', '600'], start_new_session=True, **quiet).pid)
subprocess.run('sleep 600 & echo $!', shell=True, start_new_session=True, **quiet)
sys.stdin.read()
"""


async def family(keepers):
    heard = await keepers.start(FAMILY)
    pids = [heard.process.pid, *map(int, await heard.lines(4))]
    assert all(map(alive, pids))
    return heard, pids


@pytest.mark.parametrize("end", ["stop", "agent killed", "keeper killed", "keeper terminated"])
async def test_the_whole_tree_ends_before_the_exit_is_reported(keepers, end):
    heard, pids = await family(keepers)
    _, bystanders = await family(keepers)
    keeper = heard.keeper
    match end:
        case "stop":
            await heard.process.stop()
        case "agent killed":
            psutil.Process(heard.process.pid).kill()
        case "keeper killed":
            keeper.kill()
        case "keeper terminated":
            keeper.terminate()
    exit = await heard.exit
    assert not any(map(alive, pids))
    assert all(map(alive, bystanders))
    assert ("keeper" in exit.describe()) == ("keeper" in end)
    heard.process.release()
    await until(lambda: not alive(keeper.pid))


# As Gemini CLI does, it leaves the work to a child, which answers once its command has ended.
WRAPPER = """
if os.fork():
    time.sleep(600)
command = subprocess.Popen(['sleep', '600'])
signal.signal(signal.SIGTERM, signal.SIG_IGN)
print('working')
command.wait()
print('done')
"""


@pytest.mark.parametrize("end", ["stop", "agent killed"])
async def test_a_command_that_the_keeper_ends_is_not_reported_as_done(keepers, end):
    heard = await keepers.start(WRAPPER)
    await heard.lines(1)
    if end == "stop":
        await heard.process.stop()
    else:
        psutil.Process(heard.process.pid).kill()
    await heard.exit
    assert heard.data == b"working\n"


async def test_the_next_hub_cleans_up_after_a_keeper_that_died_alone(keepers):
    heard, pids = await family(keepers)
    keeper = heard.keeper
    heard.process.detach()
    psutil.Process(heard.process.pid).suspend()
    keeper.kill()
    await until(lambda: not alive(keeper.pid))
    assert await keepers.adopt(heard.process.id, 0) is None
    assert not any(map(alive, pids))
    assert keeper_ids(keepers.directory) == []


async def test_a_hub_on_a_copy_of_the_home_leaves_the_original_alone(keepers, tmp_path):
    heard, pids = await family(keepers)
    subprocess.run(["cp", "-a", keepers.directory, tmp_path / "copy"], check=True)
    assert await AgentProcess.adopt(tmp_path / "copy", heard.process.id, 0, heard) is None
    assert all(map(alive, pids))


@pytest.fixture
def as_on_macos(monkeypatch):
    path, _, run = link._BOOT.partition("from ")
    force = "from acphub.system import platforms; platforms.IS_LINUX = False; "
    monkeypatch.setattr(link, "_BOOT", f"{path}{force}from {run}")


async def test_an_orphan_whose_environment_is_hidden_is_found_by_its_session(keepers, as_on_macos):
    heard = await keepers.start("""
        script = 'sleep 600 & env -i /bin/sleep 600 & echo $!; sleep 0.1'
        subprocess.run(script, shell=True, start_new_session=True, stdin=subprocess.DEVNULL)
    """)
    await heard.exit
    assert not alive(int(heard.data))


async def test_a_keeper_that_cannot_inherit_orphans_finds_them(keepers, as_on_macos):
    heard, pids = await family(keepers)
    assert psutil.Process(pids[-1]).parent() != heard.keeper
    await heard.process.stop()
    assert not any(map(alive, pids))


async def test_stop_unclaimed(keepers):
    heard, pids = await family(keepers)
    heard.process.detach()
    await stop_unclaimed(keepers.directory, heard.process.id)
    assert not any(map(alive, pids))


@pytest.mark.skipif(sys.platform != "linux", reason="only on Linux, which has subreapers")
async def test_a_daemon_that_hides_its_origin_is_found(keepers):
    heard = await keepers.start(
        "subprocess.run('/bin/sleep 600 & echo $!', shell=True, start_new_session=True, env={})"
    )
    await heard.exit
    assert not alive(int(heard.data))


@pytest.mark.slow
async def test_an_agent_that_ignores_stdin_and_sigterm_is_killed(keepers):
    heard = await keepers.start(
        "signal.signal(signal.SIGTERM, signal.SIG_IGN); print(); time.sleep(600)"
    )
    await heard.lines(1)
    await asyncio.gather(heard.process.stop(), heard.process.stop())
    assert heard.exit.result().signal == signal.SIGKILL


async def test_an_agent_that_closes_stdout_is_stopped(keepers):
    heard = await keepers.start("os.close(1); sys.stdin.read(); os._exit(4)")
    assert (await heard.exit).code == 4


async def test_a_hub_that_the_agent_started_is_spared(keepers):
    heard = await keepers.start("""
        command = [sys.executable, '-c', 'import time; time.sleep(600)']
        hub = subprocess.Popen([*command, 'acphub', 'serve', '--background'])
        print(hub.pid)
    """)
    await heard.exit
    hub = psutil.Process(int(heard.data))
    assert alive(hub.pid)
    hub.kill()
