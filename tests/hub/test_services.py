import asyncio
from pathlib import Path

import msgspec

import acphub
from acphub.cli.terminal.wording import service_failure
from acphub.hub.services import Services


async def test_a_service_that_raises_is_named_and_started_again(caplog):
    services, runs, is_up = Services(), [], asyncio.Event()

    async def run():
        runs.append(None)
        if len(runs) == 1:
            raise ExceptionGroup("tasks", [KeyError("a prompt's text")])
        is_up.set()
        await asyncio.Future()

    async with services.running("indexing", run):
        await is_up.wait()
    assert "The service `indexing` failed" in caplog.text
    shown = service_failure(msgspec.to_builtins(services.failures["indexing"]))
    assert shown.startswith("The service `indexing` has failed 1 time, last")
    assert "with KeyError" in shown


def test_nothing_waits_in_a_way_that_can_swallow_the_hubs_stop():
    """On Python 3.11 `wait_for` drops a cancel that comes together with its result."""
    sources = Path(acphub.__file__).parent.rglob("*.py")
    assert [path for path in sources if "asyncio.wait_for(" in path.read_text()] == []
