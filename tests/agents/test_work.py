"""What an agent has left running, as against its own parts."""

import asyncio

import pytest

from acphub.system import platforms

# It starts a helper at once, and runs each line of its input.
AGENT = """
from subprocess import DEVNULL, PIPE, Popen, run
helper = Popen(['sleep', '600'], stdin=DEVNULL)
print()
for line in sys.stdin:
    exec(line)
    print()
"""
SERVER = "mcp = Popen(['sh', '-c', 'cat; true'], stdin=PIPE, stdout=PIPE, process_group=0)"


async def after(keepers, line):
    heard = await keepers.start(AGENT)
    await heard.lines(1)
    await asyncio.sleep(0.03)  # Start times are as coarse as this.
    assert await heard.process.own_work() == []
    heard.process.send(f"{line}\n".encode(), mark=1)
    await heard.lines(2)
    return heard


@pytest.mark.parametrize(
    ("line", "work"),
    [
        ("run(['true'])", []),
        (SERVER, []),
        ("Popen(['sleep', '600'])", ["sleep"]),
        ("Popen(['sleep', '600'], stdin=DEVNULL, stdout=PIPE)", ["sleep"]),
        ("p = Popen(['cat'], stdin=PIPE, stdout=PIPE, start_new_session=True)", ["cat"]),
    ],
)
async def test_only_what_a_turn_left_running_is_work(keepers, line, work):
    if work == ["sleep"] and not platforms.IS_LINUX:
        pytest.skip("only on Linux, which shows a process's pipes")
    heard = await after(keepers, line)
    assert await heard.process.own_work() == work


async def test_the_next_hub_finds_a_server_whose_shell_has_gone(keepers):
    heard = await after(keepers, "run('sleep 600 & sleep 0.1', shell=True, start_new_session=True)")
    heard.process.detach()
    adopted = await keepers.adopt(heard.process.id, 0)
    assert await adopted.process.own_work() == ["sleep"]


async def test_on_macos_the_session_decides(keepers, monkeypatch):
    monkeypatch.setattr(platforms, "standard_streams", lambda pid: None)
    heard = await after(keepers, f"{SERVER}; Popen(['sleep', '600'], start_new_session=True)")
    assert await heard.process.own_work() == ["sleep"]
