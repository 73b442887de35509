import asyncio
import subprocess
import sys
from pathlib import Path

import pytest

import acphub
from acphub.hub import services as supervision
from acphub.hub.services import Services
from tests.support.hub import TestHub
from tests.support.processes import until

FAILING_HUB = """
from acphub.cli.main import main
from acphub.history.costs import RowCosts

async def fail_once(self, run=RowCosts.run):
    RowCosts.run = run
    raise KeyError("a prompt's text")

RowCosts.run = fail_once
main()
"""


@pytest.mark.parametrize("fault", [ExceptionGroup("tasks", [KeyError()]), asyncio.CancelledError()])
async def test_a_service_that_raises_is_named_and_started_again(caplog, fault):
    services, runs, is_up = Services(), [], asyncio.Event()

    async def run():
        runs.append(None)
        if len(runs) == 1:
            raise fault
        is_up.set()
        await asyncio.Future()

    async with services.running("indexing", run):
        await is_up.wait()
    assert "The service `indexing` failed" in caplog.text
    assert services.failures["indexing"].count == 1


async def test_status_and_doctor_show_a_failed_service(tmp_path):
    hub = TestHub(tmp_path)
    command = [sys.executable, "-c", FAILING_HUB, "serve", "--port", "0"]
    with subprocess.Popen(command, env=hub.environment, stderr=subprocess.DEVNULL) as process:
        try:
            await until(lambda: hub.home.socket.exists() and "`costs` failed" in hub.log())
            for done in (hub.acphub("status"), hub.acphub("doctor", "scripted")):
                shown = " ".join((done.stdout + done.stderr).split())
                assert "The service `costs` has failed 1 time, last" in shown
                assert "with KeyError" in shown and "a prompt's text" not in shown
        finally:
            process.terminate()


@pytest.mark.parametrize("mends_itself", [False, True])
@pytest.mark.parametrize("steps", range(10))
async def test_one_cancel_ends_a_service_that_fails_at_that_moment(
    monkeypatch, steps, mends_itself
):
    monkeypatch.setattr(supervision, "_TIDYING_SECONDS", 0.01)
    before = asyncio.all_tasks()

    async def fail():
        raise OSError

    async def attempt():
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(fail())
            await asyncio.Future()

    async def persist():
        """As the fleet's link does."""
        try:
            await attempt()
        except ExceptionGroup:
            await asyncio.Future()

    task = asyncio.create_task(Services().supervise("link", persist if mends_itself else attempt))
    for _ in range(steps):
        await asyncio.sleep(0)
    task.cancel()
    await asyncio.wait([task], timeout=5)
    assert task.cancelled() and asyncio.all_tasks() == before


def test_nothing_waits_in_a_way_that_can_swallow_the_hubs_stop():
    """On Python 3.11 `wait_for` drops a cancel that comes together with its result."""
    sources = Path(acphub.__file__).parent.rglob("*.py")
    assert [path for path in sources if "asyncio.wait_for(" in path.read_text()] == []
