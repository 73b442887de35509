import asyncio

import pytest

from acphub.client import connect
from acphub.client.racing import all_of


@pytest.mark.parametrize("steps", range(8))
async def test_a_cancellation_wins_over_an_error_at_the_same_moment(steps):
    async def fail():
        raise OSError

    async def persist():
        while True:
            try:
                await all_of(fail(), asyncio.Event().wait())
            except OSError:
                continue

    task = asyncio.create_task(persist())
    for _ in range(steps):
        await asyncio.sleep(0)
    task.cancel()
    await asyncio.wait([task], timeout=10)
    assert task.cancelled()


@pytest.mark.parametrize("steps", range(1, 5))
async def test_a_client_closes_while_it_learns_that_the_hub_is_gone(hub, steps):
    async with asyncio.timeout(20), connect(home=hub.home.root):
        hub.kill()
        hub.start()
        for _ in range(steps):
            await asyncio.sleep(0)
    assert hub.call("_acphub/status")["pid"] == hub.pid
