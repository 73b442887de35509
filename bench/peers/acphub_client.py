"""Our client, used as the SDKs' are. Prints the seconds of one turn, and its thoughts.

Arguments: PROMPT AGENT... With no agent it uses the hub of $ACPHUB_URL.
"""

import asyncio
import sys
import time

from acphub.client import connect
from acphub.protocol.updates import AgentThoughtChunk

PROMPT, *AGENT = sys.argv[1:]


async def main():
    async with connect(command=AGENT or None) as client:
        session = await client.new_session("/")
        async for _ in session.prompt(f"/prepare {PROMPT}"):
            pass
        thoughts = 0
        start = time.perf_counter()
        async for update in session.prompt(PROMPT):
            thoughts += isinstance(update, AgentThoughtChunk)
        print(time.perf_counter() - start, thoughts)


asyncio.run(main())
