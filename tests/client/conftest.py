import asyncio
import subprocess
from contextlib import suppress

import pytest

from acphub.stress.scratch import ACPHUB
from tests.client.network import Network
from tests.support.raw import MAX_MESSAGE_BYTES, RawClient


@pytest.fixture
async def network(hub):
    async with Network(hub.url) as network:
        yield network


@pytest.fixture
async def editor(hub):
    """Starts `acphub acp`, and returns a `RawClient` on its stdio, with its `process`."""
    processes = []

    async def start(*arguments, initialize=True, stderr=None, **environment):
        process = await asyncio.create_subprocess_exec(
            *ACPHUB,
            "acp",
            *arguments,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=stderr,
            env=hub.environment | {"ACPHUB_TOKEN": hub.token} | environment,
            limit=MAX_MESSAGE_BYTES,
        )
        processes.append(process)
        client = RawClient(process.stdout, process.stdin)
        client.process = process
        if initialize:
            client.greeting = await client.call("initialize", protocolVersion=1)
        return client

    yield start
    for process in processes:
        with suppress(ProcessLookupError):
            process.kill()
        await process.communicate()
