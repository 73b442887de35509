"""The network front: HTTP/2 above all, and HTTP/1.1 and WebSocket, which share its port.

An input is what a client writes, in reads that `PAUSE` separates. Whatever it is, the front must
log no error, leave no task behind, and tell the hub once that each connection is over.
"""

import asyncio
import logging
import socket
from contextlib import suppress

import uvloop
from hyperframe import frame

from acphub.protocol import jsonrpc
from acphub.protocol.framer import Oversized
from acphub.transport.front import Front
from acphub.transport.http.http2 import PREFACE
from acphub.transport.outbox import Outbox
from acphub.transport.pages import PageRequest, Response
from acphub.transport.settings import NetworkSettings
from acphub.transport.streaming import streamable
from acphub.transport.visitor import Grant, Visitor

PAUSE = b"<pause>"
#: Stands for the id of the connection that the input has opened, and has the same length.
CONNECTION = "<the-connection-id-22>"

_PASSES_A_READ = 12
_loop = uvloop.new_event_loop()
streamable._UNKNOWN_SESSION_SECONDS = 0


class _Errors(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.ERROR)
        self.records: list[logging.LogRecord] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.records.append(record)


class _Echo:
    def __init__(self, outbox: Outbox) -> None:
        self.times_closed = 0
        self._outbox = outbox

    def receive(self, message: bytes | Oversized) -> None:
        request = jsonrpc.decode_envelope(message)
        if isinstance(request, jsonrpc.Envelope) and isinstance(request.id, int):
            self._outbox.send(jsonrpc.response(request.id, {"padding": "." * 300}))

    def knows(self, session_id: str) -> bool:
        return session_id == "known"

    def closed(self) -> None:
        self.times_closed += 1


async def _page(request: PageRequest) -> Response:
    return Response(200, {}, request.body)


async def _converse(data: bytes) -> None:
    handlers: list[_Echo] = []

    def accept(visitor: Visitor, outbox: Outbox) -> _Echo:
        handlers.append(_Echo(outbox))
        return handlers[-1]

    front = Front(NetworkSettings(), accept, {"secret": Grant("owner")}.get, _page)
    client, served = socket.socketpair()
    client.setblocking(False)
    await _loop.connect_accepted_socket(front.new_link, served)
    answers = b""
    with client, suppress(ConnectionError):
        for read in data.split(PAUSE)[:40]:
            opened = answers.partition(b'"connectionId":"')[2][: len(CONNECTION)]
            client.send(read.replace(CONNECTION.encode(), opened or CONNECTION.encode()))
            for _ in range(_PASSES_A_READ):
                await asyncio.sleep(0)
            with suppress(BlockingIOError):
                answers += client.recv(1 << 20)
    await front.close()
    for _ in range(_PASSES_A_READ):
        await asyncio.sleep(0)
    assert all(handler.times_closed == 1 for handler in handlers)
    assert asyncio.all_tasks() == {asyncio.current_task()}


def check(data: bytes) -> None:
    errors = _Errors()
    logging.root.addHandler(errors)
    try:
        _loop.run_until_complete(_converse(data))
    finally:
        logging.root.removeHandler(errors)
    assert not errors.records, errors.format(errors.records[0])


def _request(stream: int, method: str, extra: dict[str, str], body: bytes = b"") -> bytes:
    fields = {":method": method, ":scheme": "http", ":path": "/acp", ":authority": "localhost"}
    fields |= {"authorization": "Bearer secret", "content-type": "application/json"} | extra
    # HPACK's plain literals, which a mutation can change without spoiling the block.
    block = b"".join(
        b"\0%c%b%c%b" % (len(name), name.encode(), len(value), value.encode())
        for name, value in fields.items()
    )
    flags = ["END_HEADERS"] if body else ["END_HEADERS", "END_STREAM"]
    frames: list[frame.Frame] = [frame.HeadersFrame(stream, block, flags=flags)]
    if body:
        frames.append(frame.DataFrame(stream, body, flags=["END_STREAM"]))
    return b"".join(each.serialize() for each in frames)


_INITIALIZE = jsonrpc.request(0, "initialize", {})
_START = PREFACE + frame.SettingsFrame().serialize()
_OPENED = _START + _request(1, "POST", {}, _INITIALIZE)
_ON = {"acp-connection-id": CONNECTION}
_STREAM = _ON | {"accept": "text/event-stream"}
_SESSION = {"acp-session-id": "known"}
_HTTP1 = b"/acp?agent=a HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer secret\r\n"

SEEDS = [
    PAUSE.join(reads)
    for reads in [
        [
            _OPENED,
            _request(3, "GET", _STREAM) + _request(5, "GET", _STREAM | _SESSION),
            _request(7, "POST", _ON | _SESSION, jsonrpc.request(1, "x", {"sessionId": "known"})),
            _request(9, "POST", _ON | _SESSION, jsonrpc.request(2, "session/load", {})),
            frame.RstStreamFrame(5, 8).serialize() + frame.PingFrame(0, bytes(8)).serialize(),
            _request(11, "GET", _STREAM | {"last-event-id": "0"}),
            _request(13, "DELETE", _ON),
        ],
        [
            _OPENED,
            frame.SettingsFrame(settings={4: 10}).serialize() + _request(3, "GET", _STREAM),
            _request(5, "POST", _ON, jsonrpc.request(1, "x", {})),
            frame.WindowUpdateFrame(3, 20).serialize(),
            frame.SettingsFrame(settings={4: 0, 5: 20000}).serialize(),
            frame.GoAwayFrame().serialize(),
        ],
        [
            _START + _request(1, "HEAD", {":path": "/a%20b?c=d", "origin": "http://localhost"}),
            _request(
                3, "POST", {":path": "/", "expect": "100-continue", "content-length": "1"}, b"x"
            ),
            _request(5, "OPTIONS", {"access-control-request-method": "POST", "cookie": "a=b"}),
        ],
        [
            b"POST %bContent-Type: application/json\r\nTransfer-Encoding: chunked\r\n\r\n" % _HTTP1,
            b"%x\r\n%b\r\n0\r\n\r\n" % (len(_INITIALIZE), _INITIALIZE),
            b"GET %bAccept: text/event-stream\r\n" % _HTTP1,
            b"Acp-Connection-Id: %b\r\n\r\n" % CONNECTION.encode(),
        ],
        [
            b"GET %bConnection: Upgrade\r\nUpgrade: websocket\r\n" % _HTTP1,
            b"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: %b==\r\n\r\n" % (b"A" * 22),
            b"\x81%c\0\0\0\0%b" % (0x80 | len(_INITIALIZE), _INITIALIZE),
            b"\x89\x80\0\0\0\0\x88\x82\0\0\0\0\x03\xe8",
        ],
    ]
]
