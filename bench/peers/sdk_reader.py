"""The Python SDK's reader and schema, with no dispatch. Prints the seconds of each pass.

Arguments: FILE COUNT PASSES
"""

import asyncio
import sys
import time
from pathlib import Path

from acp._transport import NdjsonTransport
from acp.schema import SessionNotification

FILE, COUNT, PASSES = sys.argv[1:]
DATA = Path(FILE).read_bytes()
READS = [DATA[start : start + 65536] for start in range(0, len(DATA), 65536)]


async def feed(reader):
    for data in READS:
        reader.feed_data(data)
        await asyncio.sleep(0)
    reader.feed_eof()


async def one_pass():
    reader = asyncio.StreamReader()
    transport = NdjsonTransport(reader, None)
    start = time.perf_counter()
    feeding = asyncio.create_task(feed(reader))
    messages = []
    while message := await transport.receive():
        messages.append(SessionNotification.model_validate(message["params"]))
    print(time.perf_counter() - start)
    await feeding
    assert len(messages) == int(COUNT)


async def main():
    for _ in range(int(PASSES)):
        await one_pass()


asyncio.run(main())
