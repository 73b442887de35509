"""A connection that has a socket to itself: the Unix socket, or a WebSocket."""

import asyncio
from collections.abc import AsyncIterator, Callable

from acphub.protocol.framer import Oversized
from acphub.transport.connections import closing_on_failure, share_the_loop
from acphub.transport.link import ClientLink
from acphub.transport.outbox import CloseCode, Closed, Delivery, Outbox
from acphub.transport.visitor import Handler


async def converse(
    link: ClientLink,
    outbox: Outbox,
    handler: Handler,
    messages: AsyncIterator[bytes | Oversized],
    encode: Callable[[Delivery], bytes],
    heartbeat: bytes = b"",
) -> Closed:
    """Carry messages both ways until either side closes. The caller then tells the client why."""

    def close(why: Closed) -> None:
        outbox.close(why.code, why.reason)

    async def read() -> None:
        with closing_on_failure(close, link.address):
            async for message in messages:
                await outbox.room()
                if outbox.closed:
                    return
                handler.receive(message)
                del message  # It may be large, and the next may be long in coming.
            outbox.close(CloseCode.NORMAL, "the client left")

    async def write_one() -> int:
        data = encode(await outbox.take())
        link.write(data)
        return len(data)

    async def write() -> None:
        with closing_on_failure(close, link.address):
            while True:
                await link.room()
                await share_the_loop(await write_one())

    async def beat() -> None:
        while heartbeat:
            await asyncio.sleep(link.beat_seconds)
            if link.has_room:
                link.write(heartbeat)

    link.on_stall = close
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(work()) for work in (read, write, beat)]
        closed = await outbox.wait_closed()
        for task in tasks:
            task.cancel()
    if last_replies := outbox.take_queued():
        link.write(encode(Delivery(last_replies)))
    return closed
