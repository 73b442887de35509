import asyncio

import pytest
import uvloop

from acphub.transport import link
from acphub.transport.streaming import event_stream, split_outbox, streamable
from tests.transport.toy_hub import TOKEN, toy_server
from tests.transport.web_clients import VERSIONS, Streamable


def pytest_asyncio_loop_factories(config, item):
    """The hub runs on uvloop, whose transports differ from asyncio's."""
    return {"uvloop": uvloop.new_event_loop}


@pytest.fixture(autouse=True)
async def steady_clock(monkeypatch):
    """The server's clock stands still while this process does, so load cannot fake a stall."""
    now = 0.0

    async def tick():
        nonlocal now
        while True:
            await asyncio.sleep(0.01)
            now += 0.01

    for module in (event_stream, link, split_outbox, streamable):
        monkeypatch.setattr(module, "monotonic", lambda: now)
    ticking = asyncio.create_task(tick())
    yield
    ticking.cancel()
    await asyncio.wait([ticking])


@pytest.fixture(params=VERSIONS)
def version(request):
    """The client class for one HTTP version."""
    return VERSIONS[request.param]


@pytest.fixture
async def toy():
    faults = []
    asyncio.get_running_loop().set_exception_handler(lambda _, fault: faults.append(fault))
    async with toy_server() as hub:
        yield hub
    assert [connection.times_closed for connection in hub.connections] == [1] * len(hub.connections)
    assert faults == []


@pytest.fixture
async def http(toy, version):
    async with version(toy.url) as client:
        yield client


@pytest.fixture
async def acp(http):
    return await Streamable(http, TOKEN).initialize()
