"""The Python SDK's server with its default limits, joined to a stdio agent.

Arguments: PORT AGENT...
"""

import asyncio
import sys

import acp
import uvicorn
from acp.http.asgi import create_asgi_app

PORT, *AGENT = sys.argv[1:]
PASSED_ON = (
    "new_session",
    "load_session",
    "list_sessions",
    "delete_session",
    "prompt",
    "ext_method",
)


class Relay:
    def __init__(self, client):
        self.client = client

    async def initialize(self, **fields):
        pipe = asyncio.subprocess.PIPE
        self.process = await asyncio.create_subprocess_exec(*AGENT, stdin=pipe, stdout=pipe)
        self.agent = acp.connect_to_agent(self.client, self.process.stdin, self.process.stdout)
        return await self.agent.initialize(**fields)


def passing_on(name):
    async def method(self, *args, **fields):
        return await getattr(self.agent, name)(*args, **fields)

    return method


for name in PASSED_ON:
    setattr(Relay, name, passing_on(name))

uvicorn.run(create_asgi_app(Relay), host="127.0.0.1", port=int(PORT), log_level="error")
