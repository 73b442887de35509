"""The Python SDK's client on a stdio agent. Prints the seconds of one turn, and its thoughts.

Arguments: PROMPT AGENT...
"""

import asyncio
import sys
import time

import acp
from acp.schema import AgentThoughtChunk, TextContentBlock

PROMPT, *AGENT = sys.argv[1:]


class Counter:
    thoughts = 0

    async def session_update(self, session_id, update, **meta):
        self.thoughts += isinstance(update, AgentThoughtChunk)


async def main():
    counter = Counter()
    async with acp.spawn_agent_process(counter, *AGENT) as (agent, _):
        await agent.initialize(protocol_version=1)
        session_id = (await agent.new_session(cwd="/")).session_id
        await agent.prompt(
            session_id=session_id, prompt=[TextContentBlock(type="text", text=f"/prepare {PROMPT}")]
        )
        start = time.perf_counter()
        await agent.prompt(
            session_id=session_id, prompt=[TextContentBlock(type="text", text=PROMPT)]
        )
        print(time.perf_counter() - start, counter.thoughts)


asyncio.run(main())
