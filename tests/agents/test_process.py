import asyncio
import os
import random
import signal
import sys
import time

import psutil
import pytest

from acphub.agents.keeper import wire
from acphub.agents.link import connect
from acphub.agents.process import Exit, keeper_ids
from acphub.agents.registry import AgentUnavailable, Launch
from acphub.protocol.limits import MAX_LINE_BYTES, MIB
from tests.support.processes import alive, until

ECHO = "for line in sys.stdin.buffer: sys.stdout.buffer.write(line)"


async def test_lines_pass_both_ways_and_the_exit_comes_last(keepers):
    heard = await keepers.start(ECHO + "\nprint('bye'); sys.exit('trouble')")
    large = b"x" * (3 * MIB) + b"\n"
    for line in ("héllo\n".encode(), large, b"\xff\n"):
        heard.process.send(line)
    await heard.lines(3)
    await heard.process.stop()
    assert heard.data == "héllo\n".encode() + large + b"\xff\nbye\n"
    assert heard.exit.result() == Exit(1, None, "trouble\n")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has this policy")
async def test_the_keeper_yields_to_others_and_the_agent_does_not(keepers):
    heard = await keepers.start("print(); input()")
    await heard.lines(1)
    keeper = psutil.Process(heard.process.pid).ppid()
    assert os.sched_getscheduler(keeper) == 3  # SCHED_BATCH, which not every build names.
    assert os.sched_getscheduler(heard.process.pid) == os.sched_getscheduler(0)


async def test_the_agent_gets_only_its_environment_folder_and_pipes(keepers):
    launch = Launch("sh", ["/bin/sh", "-c", "pwd -P; echo $A$HOME; yes | head -1"], {"A": "ä b"})
    heard = await keepers.launch(launch)
    assert await heard.exit == Exit(0, None, "")  # `yes` would complain if SIGPIPE were ignored.
    assert await heard.lines(3) == [bytes(keepers.cwd.resolve()), "ä b".encode(), b"y"]

    heard = await keepers.start("print(); input()", {"KEY": "hidden-value"})
    await heard.lines(1)
    assert psutil.Process(heard.process.pid).num_fds() == 3
    assert "hidden-value" not in f"{heard.keeper.cmdline()} {heard.keeper.environ()}"
    assert os.getsid(heard.keeper.pid) != os.getsid(0)


@pytest.mark.parametrize(
    ("argv", "folder", "cause"),
    [
        (["./nothing"], ".", "./nothing: No such file"),
        (["/etc/passwd"], ".", "/etc/passwd: Permission denied"),
        (["/bin/sh"], "gone", "gone: No such file"),
        (["/bin/sh", "a\0b"], ".", "not valid"),
    ],
)
async def test_a_failed_start_names_the_cause(keepers, argv, folder, cause):
    with pytest.raises(AgentUnavailable, match=f"Cannot start mine: .*{cause}"):
        await keepers.launch(Launch("mine", argv, {}), keepers.cwd / folder)
    assert keeper_ids(keepers.directory) == []


@pytest.mark.parametrize("turns", [1, 3, 10, 100, 1000])
async def test_a_cancelled_start_leaves_nothing(keepers, turns):
    starting = asyncio.create_task(keepers.start("sys.stdin.read()"))
    for _ in range(turns):
        await asyncio.sleep(0)
    if not starting.cancel():
        starting.result().process.release()
    await asyncio.wait([starting])
    del starting
    await asyncio.sleep(0.05)
    await until(lambda: not keeper_ids(keepers.directory))


async def test_secrets_are_masked_in_stderr_even_for_a_later_hub(keepers):
    env = {"MY_KEY": "sk-1", "DB": "pg://me:hunter2@db", "ODD": "some-long-value", "LOG": "debug"}
    code = """
        input()
        sys.exit('.' * 99999 + 'sk-1 hunter2 some-long-value debug /usr/bin mcp-pass\\x1b[2J')
    """
    first = await keepers.start(code, env)
    first.process.conceal("MCP", "mcp-pass")
    first.process.detach()
    heard = await keepers.adopt(first.process.id, 0)
    heard.process.send(b"\n")
    text = (await heard.exit).describe()
    assert text.startswith("exited with code 1. The end of its stderr:\n")
    assert text.endswith(r"[$MY_KEY] [$DB] [$ODD] debug /usr/bin [MCP]\x1b[2J")
    assert len(text) < 5000


async def test_a_killed_agent_is_described_by_its_signal(keepers):
    heard = await keepers.start("os.kill(os.getpid(), signal.SIGKILL)")
    assert (await heard.exit).describe() == "was killed by SIGKILL."


async def test_the_agent_waits_while_the_window_is_full(keepers):
    heard = await keepers.start("input()\nfor _ in range(20_000): print('x' * 999)")
    keeper = heard.keeper
    heard.acknowledges = False
    heard.process.send(b"\n")
    await until(lambda: len(heard.data) >= wire.WINDOW)
    await asyncio.sleep(0.2)
    assert len(heard.data) <= wire.WINDOW + MIB
    if sys.platform == "linux":
        assert keeper.memory_info().rss <= 15 * MIB
    heard.acknowledges = True
    heard.process.acknowledge(1000)
    assert (await heard.exit).code == 0
    assert len(heard.data) == 20_000_000


async def test_small_writes_survive_a_hub_that_stops_reading(keepers):
    heard = await keepers.start("""
        input()
        for n in range(5000):
            os.write(1, b'%99d\\n' % n)
            time.sleep(0.00001)
        open('done', 'w')
    """)
    heard.process.send(b"\n")
    await heard.lines(1)
    while not (keepers.cwd / "done").exists():
        time.sleep(0.01)  # Blocks the event loop, so that the socket fills.
    await heard.exit
    assert [int(line) for line in heard.data.splitlines()] == list(range(5000))


async def test_the_window_stretches_for_the_longest_line(keepers):
    heard = await keepers.start(f"print('a'); print('x' * {MAX_LINE_BYTES}); input()")
    await until(lambda: len(heard.data) == MAX_LINE_BYTES + 3)


async def test_an_idle_keeper_never_wakes(keepers):
    heard = await keepers.start("print(); input()")
    await heard.lines(1)
    await asyncio.sleep(0.1)
    before = heard.keeper.num_ctx_switches()
    await asyncio.sleep(0.5)
    assert heard.keeper.num_ctx_switches() == before


@pytest.mark.parametrize("seed", range(4))
async def test_any_series_of_hubs_gets_each_byte_once(keepers, seed):
    source = f"""
import random
sizes = random.Random({seed})
lines = [b'%d ' % n * int(6 ** sizes.uniform(0, 7)) + b'\\n' for n in range(150)]
"""
    expected = {}
    exec(source, expected)
    heard = await keepers.start(source + "sys.stdout.buffer.writelines(lines)")
    choose = random.Random(seed)
    journal = b""
    while True:
        heard.acknowledges = False
        await asyncio.sleep(choose.uniform(0, 0.01))
        if heard.exit.done():
            break
        journal += heard.data[: heard.data.rfind(b"\n", 0, choose.randrange(2 * MIB)) + 1]
        heard.process.acknowledge(choose.choice([heard.start, len(journal)]))
        heard.process.detach()
        heard = await keepers.adopt(heard.process.id, len(journal))
    assert journal + heard.data == b"".join(expected["lines"])


async def test_a_line_cut_short_never_reaches_the_agent(keepers):
    first = await keepers.start(ECHO)
    first.process.detach()
    [socket_path] = keepers.directory.iterdir()
    with connect(socket_path) as dying_hub:
        dying_hub.send(
            wire.frame(wire.INPUT, 7, b"whole\n") + wire.frame(wire.INPUT, 8, b"cut short\n")[:-3]
        )
    heard = await keepers.adopt(first.process.id, 0)
    assert (heard.process.delivered, heard.process.stopping) == (7, False)
    heard.process.send(b"next\n", 8)
    assert await heard.lines(2) == [b"whole", b"next"]


async def test_the_next_hub_learns_of_a_stop_under_way(keepers):
    first = await keepers.start("sys.stdin.read(); print(); time.sleep(600)")
    stopping = asyncio.create_task(first.process.stop())
    await first.lines(1)
    first.process.detach()
    await stopping
    heard = await keepers.adopt(first.process.id, 0)
    assert heard.process.stopping
    os.kill(heard.process.pid, signal.SIGKILL)


async def test_the_exit_is_kept_until_released(keepers):
    first = await keepers.start("print('one'); print('two'); sys.exit(3)")
    await first.exit
    first.process.detach()
    for offset, rest in [(4, b"two\n"), (8, b"")]:
        heard = await keepers.adopt(first.process.id, offset)
        assert ((await heard.exit).code, heard.data) == (3, rest)
        heard.process.release() if offset == 8 else heard.process.detach()
    await until(lambda: not keeper_ids(keepers.directory))
    assert await keepers.adopt(first.process.id, 8) is None


@pytest.mark.parametrize("cause", ["no hub claimed it", "told to terminate"])
async def test_a_keeper_without_a_hub_goes_but_loses_nothing(keepers, monkeypatch, cause):
    if "claimed" in cause:
        monkeypatch.setenv("ACPHUB_KEEPER_TIMEOUT", "0.1")
    first = await keepers.start("print('one'); sys.stdin.read(); print('two')")
    keeper = first.keeper
    await asyncio.sleep(0.2)
    assert alive(first.process.pid)
    first.process.detach()
    if "terminate" in cause:
        keeper.terminate()
    await until(lambda: not alive(keeper.pid))
    assert not alive(first.process.pid)

    heard = await keepers.adopt(first.process.id, 4)
    assert cause in (await heard.exit).describe()
    assert (heard.data, heard.exit.result().code) == (b"two\n", 0)
    heard.process.release()
    assert keeper_ids(keepers.directory) == []


async def test_a_keeper_that_cannot_fill_the_gap_is_ended(keepers):
    first = await keepers.start("input()")
    first.process.detach()
    assert await keepers.adopt(first.process.id, 999) is None
    assert not alive(first.process.pid)


async def test_an_agent_that_never_reads_is_stopped_at_the_input_limit(keepers):
    heard = await keepers.start("time.sleep(600)")
    for _ in range(5):
        heard.process.send(b"x" * (30 * MIB) + b"\n")
    exit = await heard.exit
    assert (exit.signal, exit.reason) == (signal.SIGTERM, "it left 128 MiB of input unread")


async def test_a_keepers_patience_leaves_out_the_machines_sleep(keepers, monkeypatch):
    monkeypatch.setenv("ACPHUB_KEEPER_TIMEOUT", "2")
    heard = await keepers.start("print(); sys.stdin.read()")
    await heard.lines(1)
    keeper = heard.keeper
    descriptors = keeper.num_fds()
    heard.process.detach()
    await until(lambda: keeper.num_fds() < descriptors)
    keeper.suspend()
    await asyncio.sleep(2.2)
    keeper.resume()
    adopted = await keepers.adopt(heard.process.id, 0)
    adopted.process.detach()
    assert not (await keepers.adopt(heard.process.id, 0)).process.stopping
