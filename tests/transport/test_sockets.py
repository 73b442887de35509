"""The two transports that give a connection a socket to itself: Unix and WebSocket."""

import asyncio
import json
import stat
from contextlib import asynccontextmanager

import pytest
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed, InvalidStatus

from acphub.protocol.limits import MAX_LINE_BYTES, MIB
from acphub.transport.outbox import CloseCode
from acphub.transport.unix import serve_unix
from acphub.transport.visitor import Refused
from tests.support.processes import until
from tests.transport.toy_hub import BIG_SESSION, TOKEN, ToyHub, number_of, toy_server
from tests.transport.web_clients import Http1, Streamable, encode

LOAD = encode("session/load", {"sessionId": BIG_SESSION}, 1)


def websocket(toy, **options):
    options.setdefault("additional_headers", {"Authorization": f"Bearer {TOKEN}"})
    url = toy.url.replace("http", "ws") + "/acp"
    return connect(url, max_size=None, proxy=None, close_timeout=0.1, **options)


class OverWebSocket:
    """A close comes out as the notice that the Unix socket has for it."""

    def __init__(self, socket):
        self.socket = socket

    async def send(self, message):
        await self.socket.send(message, text=True)

    async def receive(self):
        try:
            return json.loads(await self.socket.recv())
        except ConnectionClosed as closed:
            params = {"code": closed.rcvd.code, "reason": closed.rcvd.reason}
            return {"method": "_acphub/closed", "params": params}


class OverUnix:
    def __init__(self, reader, writer):
        self.reader, self.writer = reader, writer

    async def send(self, message):
        self.writer.write(message + b"\n")

    async def receive(self):
        return json.loads(await self.reader.readline())


@asynccontextmanager
async def unix_client(path):
    reader, writer = await asyncio.open_unix_connection(str(path), limit=3 * MIB)
    yield OverUnix(reader, writer)
    writer.transport.abort()


@pytest.fixture(params=["unix", "websocket"])
def connected(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # Keeps the client's path to the socket short.

    @asynccontextmanager
    async def connect_to_toy(stall_seconds=120):
        if request.param == "websocket":
            async with toy_server(stall_seconds=stall_seconds) as toy, websocket(toy) as socket:
                yield toy, OverWebSocket(socket)
        else:
            toy = ToyHub()
            async with serve_unix(tmp_path / "s", toy.accept, stall_seconds), unix_client("s") as c:
                await until(lambda: toy.connections)
                yield toy, c
        assert toy.connections[0].times_closed == 1

    return connect_to_toy


@pytest.mark.slow
async def test_a_response_does_not_wait_behind_a_replay(connected):
    async with connected() as (toy, client):
        await client.send(LOAD)
        seen = [await client.receive()]
        await client.send(encode("ping", {}, 2))
        await until(lambda: toy.connections[0].received == 2)
        seen += [await client.receive() for _ in range(20001)]
        ids = [message.get("id") for message in seen]
        assert ids.index(2) < 3000
        assert ids[-1] == 1
        assert [number_of(m) for m in seen if "method" in m] == list(range(20000))


async def test_a_client_without_progress_is_told_why_it_is_closed(connected, caplog):
    async with connected(stall_seconds=1) as (toy, client):
        await client.send(LOAD)
        await until(lambda: toy.connections[0].times_closed)
        assert "read nothing for 1 s" in caplog.text
        seen = 0
        while (message := await client.receive())["method"] == "session/update":
            seen += 1
        assert seen == toy.connections[0].replays[0].position < 3000
        assert message["params"] == {"code": 1008, "reason": "the client read nothing for 1 s"}


async def test_an_idle_client_is_left_alone(connected):
    async with connected(stall_seconds=0.3) as (_, client):
        await asyncio.sleep(0.8)
        await client.send(encode("ping", {}, 1))
        assert (await client.receive())["id"] == 1


async def test_progress_within_one_large_message_counts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    toy = ToyHub()
    async with serve_unix(tmp_path / "s", toy.accept, stall_seconds=0.8):
        reader, writer = await asyncio.open_unix_connection("s")
        writer.write(encode("ping", {"pad": 10 * MIB}, 1) + b"\n")
        for _ in range(40):
            await asyncio.sleep(0.05)
            await reader.readexactly(64 * 1024)
        assert toy.connections[0].outbox.closed is None
        writer.transport.abort()


async def test_requests_are_not_read_while_their_answers_are_not(connected):
    async with connected() as (toy, client):
        for request_id in range(60):
            await client.send(encode("ping", {"pad": 2 * MIB}, request_id))
        await until(lambda: toy.connections[0].outbox.full)
        assert toy.connections[0].received < 50
        assert [(await client.receive())["id"] for _ in range(60)] == list(range(60))


async def test_an_oversized_request_is_answered_and_the_connection_goes_on(connected):
    async with connected() as (_, client):
        await client.send(b'{"id":5,"method":"ping","params":"%b"}' % (b"." * MAX_LINE_BYTES))
        await client.send(encode("ping", {}, 6))
        refusal = await client.receive()
        assert (refusal["id"], refusal["error"]["data"]) == (5, {"acphub": {"reason": "limit"}})
        assert (await client.receive())["id"] == 6


async def test_queued_replies_go_out_before_the_close(connected):
    async with connected() as (toy, client):
        outbox = toy.connections[0].outbox
        outbox.send(b'{"id":1,"result":{}}\n')
        outbox.close(CloseCode.RESTART, "é" * 100)
        assert (await client.receive())["id"] == 1
        closed = (await client.receive())["params"]
        assert (closed["code"], set(closed["reason"])) == (1012, {"é"})


async def test_a_fault_in_the_hub_closes_with_1011(connected, caplog):
    async with connected() as (_, client):
        await client.send(encode("break", {}, 1))
        assert (await client.receive())["params"]["code"] == 1011
        assert "a fault in the hub" in caplog.text


async def test_the_unix_socket_is_private_and_its_path_may_be_long(tmp_path, monkeypatch):
    folder = tmp_path / ("long name " * 15)
    folder.mkdir()
    monkeypatch.chdir(folder)
    toy = ToyHub()
    async with serve_unix(folder / "s", toy.accept), unix_client("s") as client:
        assert stat.S_IMODE((folder / "s").stat().st_mode) == 0o600
        client.writer.write(encode("ping", {}, 1))  # With no line ending.
        client.writer.write_eof()
        assert (await client.receive())["id"] == 1
        assert toy.connections[0].visitor.local
    assert not (folder / "s").exists()


async def test_a_refused_local_client_is_told_why(tmp_path, monkeypatch):
    def refuse(visitor, outbox):
        raise Refused("full")

    monkeypatch.chdir(tmp_path)
    async with serve_unix(tmp_path / "s", refuse), unix_client("s") as client:
        assert (await client.receive())["params"] == {"code": 1013, "reason": "full"}


async def test_the_handshake(toy):
    async with websocket(toy) as socket:
        assert socket.response.headers["Acp-Connection-Id"]
        assert "Sec-WebSocket-Extensions" not in socket.response.headers
        await socket.send(encode("ping", {}, 1))  # Binary, and so ignored.
        await socket.send(encode("ping", {}, 2), text=True)
        assert json.loads(await socket.recv())["id"] == 2
        await (await socket.ping())


@pytest.mark.parametrize("key", ["", "short", "é"])
async def test_a_malformed_handshake_is_refused(toy, key):
    upgrade = {"connection": "upgrade", "upgrade": "websocket", "sec-websocket-version": "13"}
    async with Http1(toy.url) as http:
        reply = await Streamable(http, TOKEN, **upgrade, **{"sec-websocket-key": key}).get()
        assert reply.status == 400
    assert toy.connections == []


async def test_a_browser_sends_its_token_as_a_subprotocol(toy, caplog):
    async with websocket(toy, additional_headers={}, subprotocols=["acp", f"bearer.{TOKEN}"]) as ws:
        assert ws.subprotocol == "acp"
    for offer, status in ((["acp", "bearer.wrong"], 401), ([f"bearer.{TOKEN}"], 400)):
        with pytest.raises(InvalidStatus, match=str(status)):
            await websocket(toy, additional_headers={}, subprotocols=offer)
    assert TOKEN not in caplog.text


@pytest.mark.parametrize(
    ("frame", "code", "reason"),
    [(b"\x81\xff" + (1 << 40).to_bytes(8), 1009, "67,108,864"), (b"\xf1\x80", 1002, "protocol")],
)
async def test_a_frame_that_cannot_be_read_closes_with_a_reason(toy, caplog, frame, code, reason):
    async with websocket(toy) as socket:
        socket.transport.write(frame + bytes(4 * MIB))
        closed = (await OverWebSocket(socket).receive())["params"]
    assert closed["code"] == code
    assert reason in closed["reason"]
    assert reason in caplog.text


async def test_a_client_that_vanishes_in_a_replay_is_forgotten(toy):
    async with websocket(toy) as socket:
        await socket.send(LOAD, text=True)
        await socket.recv()
        socket.transport.abort()
    await until(lambda: toy.connections[0].times_closed)
