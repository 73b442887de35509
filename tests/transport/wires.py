"""`RawClient` on each transport of a real hub."""

import asyncio
import json
from contextlib import asynccontextmanager, suppress

from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed

from acphub.stress.scratch import ACPHUB
from tests.support.raw import MAX_MESSAGE_BYTES, RawClient
from tests.transport.web_clients import VERSIONS, Streamable, encode

TRANSPORTS = ["stdio", "websocket", *VERSIONS]


class _Lines:
    """Stands in for the pipe that `RawClient` writes to."""

    def __init__(self):
        self.queue = asyncio.Queue()
        self.write = self.queue.put_nowait
        self.reader = asyncio.StreamReader(MAX_MESSAGE_BYTES)


@asynccontextmanager
async def wired(transport, hub, url=None, token=None, tls=None):
    """An initialized client. A close by the hub reaches it as `_acphub/closed`."""
    url, token = url or hub.url, token or hub.token
    if transport == "stdio":
        wire = _stdio(hub)
    else:
        wire = _carried(
            _websocket if transport == "websocket" else _http, transport, url, token, tls
        )
    async with wire as client:
        await client.call("initialize", protocolVersion=1)
        yield client


@asynccontextmanager
async def _stdio(hub):
    pipe = asyncio.subprocess.PIPE
    relay = await asyncio.create_subprocess_exec(
        *ACPHUB, "acp", env=hub.environment, stdin=pipe, stdout=pipe, limit=MAX_MESSAGE_BYTES
    )
    try:
        yield RawClient(relay.stdout, relay.stdin)
    finally:
        relay.terminate()
        await relay.communicate()


@asynccontextmanager
async def _carried(carry, *arguments):
    lines = _Lines()
    async with asyncio.TaskGroup() as group:
        carrying = group.create_task(carry(lines, *arguments))
        yield RawClient(lines.reader, lines)
        carrying.cancel()


async def _websocket(lines, _transport, url, token, tls):
    async def send():
        while True:
            await socket.send((await lines.queue.get()).rstrip(), text=True)

    address = url.replace("http", "ws", 1) + "/acp"
    options = {"ssl": tls, "max_size": MAX_MESSAGE_BYTES, "proxy": None, "close_timeout": 0.1}
    async with (
        connect(
            address, additional_headers={"Authorization": f"Bearer {token}"}, **options
        ) as socket,
        asyncio.TaskGroup() as group,
    ):
        group.create_task(send())
        with suppress(ConnectionClosed):
            while True:
                lines.reader.feed_data(await socket.recv(decode=False) + b"\n")
        why = {"code": socket.close_code, "reason": socket.close_reason}
        lines.reader.feed_data(encode("_acphub/closed", why) + b"\n")


async def _http(lines, version, url, token, tls):
    """Opens a session's stream before it posts to it, as the TypeScript SDK does."""

    async def receive(stream):
        async for _, data in stream.events():
            if b'"_acphub/receipt"' in data[:200]:
                lines.write(json.dumps({"id": json.loads(data)["id"], "result": {}}).encode())
            else:
                lines.reader.feed_data(data + b"\n")

    async with VERSIONS[version](url, tls) as http, asyncio.TaskGroup() as group:
        acp = Streamable(http, token, **{"sec-fetch-mode": "cors"})
        greeting = await acp.post(await lines.queue.get())
        acp.headers["acp-connection-id"] = greeting.headers["acp-connection-id"]
        lines.reader.feed_data(await greeting.body())
        streams = set()
        while True:
            line, session = await lines.queue.get(), None
            with suppress(ValueError, KeyError):
                session = json.loads(line)["params"]["sessionId"]
            for lane in {None, session} - streams:
                streams.add(lane)
                group.create_task(receive(await acp.stream(lane)))
            reply = await acp.post(line, session)
            body = await reply.body()
            if reply.status != 202:
                assert reply.headers["content-type"] == "application/json", body
                lines.reader.feed_data(body)
