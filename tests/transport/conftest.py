import asyncio

import pytest
import uvloop

from tests.transport.toy_hub import TOKEN, toy_server
from tests.transport.web_clients import VERSIONS, Streamable


def pytest_asyncio_loop_factories(config, item):
    """The hub runs on uvloop, whose transports differ from asyncio's."""
    return {"uvloop": uvloop.new_event_loop}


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
