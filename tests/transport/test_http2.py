"""What only HTTP/2 has: resets, GOAWAY, flow control and the preface."""

import asyncio

import pytest
from h2.errors import ErrorCodes
from h2.settings import SettingCodes

from acphub.protocol.limits import MIB
from acphub.transport.http import http2
from tests.support.processes import until
from tests.transport.toy_hub import BIG_SESSION, TOKEN, number_of, toy_server
from tests.transport.web_clients import Http2, Streamable, StreamReset, take


@pytest.fixture
def version():
    return Http2


async def test_the_preface_may_come_a_byte_at_a_time(toy):
    reader, writer = await asyncio.open_connection("127.0.0.1", toy.port)
    for byte in http2.PREFACE:
        writer.write(bytes([byte]))
        await asyncio.sleep(0.001)
    assert (await reader.readexactly(9))[3] == 0x4  # SETTINGS
    writer.close()


async def test_resets_at_every_stage_leave_the_connection_working(toy, http, acp):
    headers = {**acp.headers, "content-type": "application/json"}
    for _ in range(200):
        http.start("GET", "/acp", {**headers, "accept": "text/event-stream"}, end=True).drop()
        upload = http.start("POST", "/acp", headers)
        await http.upload(upload, b'{"id":1,"method":"ping"}')
        upload.drop()
    replay = await acp.stream(BIG_SESSION)
    await acp.send("session/load", {"sessionId": BIG_SESSION}, 2)
    await replay.read_some()
    replay.drop()
    await acp.send("ping", {}, 3)
    assert (await anext((await acp.stream()).messages()))["id"] == 3
    assert toy.connections[0].received == 3


async def test_after_the_clients_goaway_a_new_socket_resumes(toy, http, acp):
    stream = await acp.stream(BIG_SESSION)
    await acp.send("session/load", {"sessionId": BIG_SESSION}, 1)
    await take(stream.events(), 77)
    http.h2.close_connection()
    http.flush()
    async with Http2(toy.url) as acp.http:
        resumed = (await acp.stream(BIG_SESSION, after=77)).messages()
        assert [number_of(m) for m in await take(resumed, 1000)] == list(range(77, 1077))


async def test_a_protocol_error_gets_a_goaway(http, acp, caplog):
    http.writer.write(b"\x00\x00\x01\x00\x00\x00\x00\x00\x00x")  # DATA on stream 0.
    await http.reading
    assert http.goaway.error_code == ErrorCodes.PROTOCOL_ERROR
    assert "Closing HTTP/2" in caplog.text


async def test_stopping_and_idleness_send_a_goaway(monkeypatch):
    server = toy_server()
    toy = await server.__aenter__()
    async with Http2(toy.url) as busy:
        await (await Streamable(busy, TOKEN).initialize()).stream()
        monkeypatch.setattr(http2, "IDLE_SECONDS", 0.05)
        async with Http2(toy.url) as idle:
            await idle.reading
        await server.__aexit__(None, None, None)
        await busy.reading
    assert [(c.goaway.error_code, c.goaway.additional_data) for c in (idle, busy)] == [
        (ErrorCodes.NO_ERROR, b"idle"),
        (ErrorCodes.NO_ERROR, b"the hub is stopping"),
    ]


async def test_a_tiny_window_is_respected(http, acp):
    http.h2.update_settings({SettingCodes.INITIAL_WINDOW_SIZE: 7})
    stream = await acp.stream("10x100")
    await acp.send("session/load", {"sessionId": "10x100"}, 1)
    assert [number_of(m) for m in await take(stream.messages(), 10)] == list(range(10))


async def test_a_stream_that_stays_shut_is_reset_alone(caplog):
    async with toy_server(stall_seconds=0.3) as toy, Http2(toy.url) as http:
        acp = await Streamable(http, TOKEN).initialize()
        stream = await acp.stream(BIG_SESSION)
        await acp.send("session/load", {"sessionId": BIG_SESSION}, 1)
        await until(lambda: stream.stream_id not in http.h2.streams or stream_closed(http, stream))
        with pytest.raises(StreamReset, match="8"):
            await stream.body()
        await acp.send("ping", {}, 2)


def stream_closed(http, stream):
    return http.h2.streams[stream.stream_id].closed


async def test_a_length_may_be_given_twice(http):
    upload = http.start("POST", "/", {"content-length": "2", "Content-Length": "2"})
    http.h2.send_data(upload.stream_id, b"ab", end_stream=True)
    http.flush()
    assert (await upload.begun()).status == 200


async def test_a_stranger_gets_few_streams_at_once(http):
    uploads = [http.start("POST", "/", {}) for _ in range(129)]
    with pytest.raises(StreamReset, match="7"):
        await uploads[-1].begun()
    http.h2.end_stream(uploads[0].stream_id)
    http.flush()
    assert (await uploads[0].begun()).status == 200


@pytest.mark.slow
async def test_one_token_cannot_hold_unlimited_bodies(http, acp):
    headers = {**acp.headers, "content-type": "application/json"}
    uploads = [http.start("POST", "/acp", headers) for _ in range(5)]
    for upload in uploads:
        await http.upload(upload, bytes(52 * MIB))
    assert (await uploads[-1].begun()).status == 503
    await acp.send("ping", {}, 1)
