"""Tokens, Host, Origin, TLS and the limits on connections."""

import asyncio
import json
import logging
import socket
import ssl

import msgspec
import pytest
import trustme
from websockets.asyncio.client import connect
from websockets.exceptions import InvalidStatus

from acphub.transport import front, server
from acphub.transport.http import http1
from acphub.transport.settings import NetworkError, NetworkSettings
from tests.support.processes import until
from tests.transport.toy_hub import BIG_SESSION, TOKEN, number_of, toy_server
from tests.transport.web_clients import Http2, Streamable, encode, take

BEARER = {"authorization": f"Bearer {TOKEN}"}
INITIALIZE = encode("initialize", {}, 0)


async def raw_post(toy, *headers):
    reader, writer = await asyncio.open_connection("127.0.0.1", toy.port)
    lines = ["POST /acp HTTP/1.1", "Host: localhost", "Content-Type: application/json", *headers]
    writer.write("\r\n".join([*lines, "", ""]).encode())
    return reader, writer


@pytest.mark.parametrize(
    ("path", "headers"),
    [
        ("/acp", {}),
        ("/acp", {"authorization": "Bearer wrong"}),
        ("/acp", {"authorization": "Bearer é"}),
        ("/acp", {"authorization": f"Basic {TOKEN}"}),
        (f"/acp?token={TOKEN}", {}),
        (f"/acp?access_token={TOKEN}", BEARER),
    ],
)
async def test_no_way_in_without_a_token(toy, http, caplog, path, headers):
    caplog.set_level(logging.DEBUG)
    for method in ("POST", "GET", "DELETE"):
        reply = await http.request(method, path, headers, INITIALIZE)
        assert (reply.status, reply.headers["www-authenticate"][:6]) == (401, "Bearer")
        assert "acphub token" in await reply.text()
    assert toy.connections == []
    assert caplog.text.count("with 401") >= 1
    assert TOKEN not in caplog.text


@pytest.mark.parametrize(("token", "status"), [("wrong", 401), (TOKEN, 413)])
async def test_a_request_is_refused_before_its_body_is_sent(toy, token, status):
    length = 10**9
    reader, writer = await raw_post(
        toy, f"Authorization: Bearer {token}", f"Content-Length: {length}", "Expect: 100-continue"
    )
    assert int((await reader.readline()).split()[1]) == status
    writer.close()
    headers = {"authorization": f"Bearer {token}", "content-type": "application/json"}
    async with Http2(toy.url) as http:
        reply = http.start("POST", "/acp", {**headers, "content-length": str(length)})
        assert (await reply.begun()).status == status


async def test_a_token_revoked_during_the_upload_opens_nothing(toy):
    reader, writer = await raw_post(
        toy,
        f"Authorization: Bearer {TOKEN}",
        f"Content-Length: {len(INITIALIZE)}",
        "Expect: 100-continue",
    )
    assert await reader.readuntil(b"\r\n\r\n") == b"HTTP/1.1 100 Continue\r\n\r\n"
    toy.revoke(TOKEN)
    writer.write(INITIALIZE)
    assert b" 401 " in await reader.readline()
    assert toy.connections == []
    writer.close()


async def test_a_body_that_never_comes_times_out():
    async with toy_server(stall_seconds=0.3) as toy:
        reader, writer = await raw_post(toy, f"Authorization: Bearer {TOKEN}", "Content-Length: 9")
        assert b" 408 " in await reader.readline()
        writer.close()


async def test_malformed_http_is_logged_without_its_text(toy, caplog):
    reader, writer = await raw_post(toy, f"Authorization : Bearer {TOKEN}")
    assert b" 400 " in await reader.readline()
    assert "malformed HTTP" in caplog.text
    assert TOKEN not in caplog.text
    writer.close()


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"host": "localhost:9999"}, 200),  # Through ssh -L.
        ({"host": "[::1]:1"}, 200),
        ({"host": "hub.example"}, 200),
        ({"host": "evil.example"}, 403),
        ({"host": "127.0.0.1.evil.example"}, 403),
        ({"host": "evil.example@localhost"}, 400),
        ({"host": "localhost:port"}, 400),
        ({"host": "localhost:1", "origin": "http://localhost:1"}, 200),
        ({"origin": "https://hub.example"}, 200),
        ({"host": "localhost:1", "origin": "http://localhost:2"}, 403),
        ({"host": "hub.example", "origin": "http://hub.example"}, 403),
        ({"origin": "http://evil.example"}, 403),
        ({"origin": "null"}, 403),
    ],
)
async def test_host_and_origin(version, headers, status):
    async with toy_server(public_url="https://Hub.example:443/") as toy, version(toy.url) as http:
        assert (await http.request("GET", "/", headers)).status == status
        assert (await Streamable(http, TOKEN, **headers).post(INITIALIZE)).status == status


async def test_a_foreign_page_gets_no_websocket_even_with_a_token(toy):
    url = f"ws://127.0.0.1:{toy.port}/acp"
    with pytest.raises(InvalidStatus, match="403"):
        await connect(url, additional_headers=BEARER, origin="http://evil.example", proxy=None)


async def test_a_listed_origin_may_call_acp_but_no_page(version):
    site = {"origin": "https://app.example"}
    async with toy_server(origins=("https://app.example",)) as toy, version(toy.url) as http:
        asked = await http.request(
            "OPTIONS", "/acp", {**site, "access-control-request-method": "POST"}
        )
        assert asked.status == 204
        assert "Authorization" in asked.headers["access-control-allow-headers"]
        for reply in (asked, await Streamable(http, TOKEN, **site).post(INITIALIZE)):
            assert reply.headers["access-control-allow-origin"] == site["origin"]
        assert (await http.request("GET", "/", site)).status == 403


async def test_pages(http):
    reply = await http.request("POST", "/a%20b?c=d%26", {}, b"body")
    assert json.loads(await reply.body()) == ["POST", "/a b", {"c": "d&"}, "body"]
    head = await http.request("HEAD", "/", {})
    assert (head.headers["content-length"], await head.body()) == ("20", b"")
    assert (await http.request("POST", "/", {}, bytes(70_000))).status == 413
    assert (await http.request("GET", "/broken", {})).status == 500


async def test_the_limit_on_connections_covers_every_transport(version):
    async with toy_server(max_connections=1) as toy, version(toy.url) as http:
        first = await Streamable(http, TOKEN).initialize()
        refusal = await Streamable(http, TOKEN).post(INITIALIZE)
        assert refusal.status == 503
        assert "max_connections" in await refusal.text()
        with pytest.raises(InvalidStatus, match="503"):
            await connect(f"ws://127.0.0.1:{toy.port}/acp", additional_headers=BEARER, proxy=None)
        await first.delete()
        await until(lambda: toy.connections[0].times_closed)
        await Streamable(http, TOKEN).initialize()


async def test_idle_strangers_make_way_for_newcomers(toy, acp, version, monkeypatch):
    monkeypatch.setattr(front, "MAX_SOCKETS_WITHOUT_TOKEN", 3)
    stream = await acp.stream()
    strangers = [await asyncio.open_connection("127.0.0.1", toy.port) for _ in range(6)]
    assert [await reader.read() for reader, _ in strangers[:3]] == [b""] * 3
    async with version(toy.url) as http:
        await Streamable(http, TOKEN).initialize()
    await acp.send("ping", {}, 1)
    assert (await anext(stream.messages()))["id"] == 1
    for _, writer in strangers:
        writer.close()


async def test_a_socket_that_says_nothing_is_closed():
    async with toy_server(stall_seconds=0.2) as toy:
        reader, writer = await asyncio.open_connection("127.0.0.1", toy.port)
        assert await reader.read() == b""
        writer.close()


async def test_a_request_that_never_ends_its_headers_is_closed(monkeypatch):
    monkeypatch.setattr(http1, "IDLE_SECONDS", 0.05)
    async with toy_server() as toy:
        reader, writer = await asyncio.open_connection("127.0.0.1", toy.port)
        writer.write(b"GET / HTTP/1.1\r\nHost: local")
        assert await reader.read() == b""
        writer.close()


@pytest.fixture
def tls(tmp_path):
    """The server's settings, and a client's context that trusts it."""
    authority, context = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(context)
    certificate = authority.issue_cert("127.0.0.1")
    certificate.cert_chain_pems[0].write_to_path(tmp_path / "cert.pem")
    certificate.private_key_pem.write_to_path(tmp_path / "key.pem")
    return {"tls_cert": str(tmp_path / "cert.pem"), "tls_key": str(tmp_path / "key.pem")}, context


async def test_tls_carries_both_versions_with_backpressure(tls, version):
    settings, context = tls
    async with toy_server(**settings) as toy, version(toy.url, context) as http:
        acp = await Streamable(http, TOKEN).initialize()
        if version is Http2:
            assert http.writer.get_extra_info("ssl_object").selected_alpn_protocol() == "h2"
        stream = (await acp.stream(BIG_SESSION)).messages()
        await acp.send("session/load", {"sessionId": BIG_SESSION}, 1)
        assert [number_of(m) for m in await take(stream, 2000)] == list(range(2000))
        assert toy.connections[0].replays[0].position < 8000
        toy.revoke(TOKEN)
        assert [message async for message in stream][-1]["params"]["code"] == 1008


async def test_tls_carries_websockets_and_their_close_frames(tls, caplog):
    settings, context = tls
    async with toy_server(**settings, stall_seconds=1) as toy:
        url = f"wss://127.0.0.1:{toy.port}/acp"
        async with connect(url, ssl=context, additional_headers=BEARER, proxy=None) as websocket:
            await websocket.send(encode("session/load", {"sessionId": BIG_SESSION}, 1), text=True)
            await until(lambda: "read nothing" in caplog.text)
            for _ in range(toy.connections[0].replays[0].position):
                await websocket.recv()
            await websocket.wait_closed()
            assert websocket.close_code == 1008


@pytest.mark.parametrize(
    ("table", "named"),
    [
        ({"host": "0.0.0.0"}, "tls_cert"),
        ({"host": "hub.example"}, "public_url"),
        ({"tls_key": "/k"}, "tls_cert"),
        ({"tls_cert": "relative.pem"}, "tls_cert"),
        ({"public_url": "hub.example"}, "public_url"),
        ({"public_url": "https://hub.example/sub"}, "public_url"),
        ({"origins": ["*"]}, "origins"),
        ({"port": 70000}, "port"),
        ({"prot": 1}, "prot"),
    ],
)
def test_a_bad_setting_is_named(table, named):
    with pytest.raises(msgspec.ValidationError, match=named):
        msgspec.convert(table, NetworkSettings)


async def test_a_bad_certificate_says_what_to_do(tls):
    for wrong in ({"tls_key": tls[0]["tls_cert"]}, {"tls_cert": "/no/such.pem"}):
        with pytest.raises(NetworkError, match="matching PEM files"):
            await toy_server(**tls[0] | wrong).__aenter__()


async def test_only_a_port_that_was_asked_for_must_be_free(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as other:
        taken = other.getsockname()[1]
        monkeypatch.setattr(server, "DEFAULT_PORT", taken)
        async with server.serve_network(NetworkSettings(), None, taken, None, None, None) as found:
            assert found.port != taken
        with pytest.raises(NetworkError, match="in use"):
            await server.serve_network(
                NetworkSettings(), taken, None, None, None, None
            ).__aenter__()
