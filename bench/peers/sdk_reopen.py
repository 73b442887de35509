"""The Python SDK's client loads a session from a stdio agent.

Prints the seconds until it has handled the last update, and the characters of the agent's messages.
Arguments: SESSION FOLDER AGENT...
"""

import asyncio
import os
import sys
import time

import acp
from acp.schema import AgentMessageChunk

SESSION, FOLDER, *AGENT = sys.argv[1:]


class Counter:
    characters = 0
    last_at = 0.0

    async def session_update(self, session_id, update, **meta):
        if isinstance(update, AgentMessageChunk):
            self.characters += len(update.content.text)
            self.last_at = time.perf_counter()


async def main():
    counter = Counter()
    async with acp.spawn_agent_process(counter, *AGENT, env=dict(os.environ)) as (agent, _):
        await agent.initialize(protocol_version=1)
        start = time.perf_counter()
        await agent.load_session(cwd=FOLDER, session_id=SESSION, mcp_servers=[])
        answered_at, seen = time.perf_counter(), -1
        while seen != counter.characters:  # Its handlers may run after the response.
            seen = counter.characters
            await asyncio.sleep(0.2)
        print(max(answered_at, counter.last_at) - start, counter.characters)


asyncio.run(main())
