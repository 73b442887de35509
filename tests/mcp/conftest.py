import json
from contextlib import asynccontextmanager

import pytest

from acphub.stress.scratch import ACPHUB


class Tools:
    """`acphub mcp` through the official SDK's client."""

    def __init__(self, client):
        self.client = client

    async def text(self, tool, fails=False, **arguments):
        result = await self.client.call_tool(tool, arguments)
        [content] = result.content
        assert result.is_error == fails, content.text
        return content.text

    async def json(self, tool, **arguments):
        return json.loads(await self.text(tool, **arguments))


@pytest.fixture
def tools(hub):
    from mcp import Client, StdioServerParameters

    @asynccontextmanager
    async def connect(*arguments, **options):
        command = StdioServerParameters(
            command=ACPHUB[0],
            args=[*ACPHUB[1:], "mcp", *arguments],
            env=hub.environment,
            cwd=hub.home.root.parent,
        )
        async with Client(command, **options) as client:
            yield Tools(client)

    return connect
