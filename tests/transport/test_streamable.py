"""Streamable HTTP against the transport proposal, over both HTTP versions."""

import asyncio
import json
import random

import pytest

from acphub.protocol.limits import MAX_LINE_BYTES, MIB
from acphub.transport.streaming import split_outbox
from tests.support.processes import until
from tests.transport.toy_hub import BIG_SESSION, OTHER_TOKEN, TOKEN, Replay, number_of, toy_server
from tests.transport.web_clients import Streamable, encode, take

PING = encode("ping", {}, 1)


async def test_initialize_names_the_connection_in_header_and_body(acp):
    assert acp.result["connectionId"] == acp.headers["acp-connection-id"]


async def test_a_notification_during_initialize_waits_for_the_stream(http):
    acp = await Streamable(http, TOKEN).initialize(notice="_early")
    assert acp.result["protocolVersion"] == 1
    assert (await anext((await acp.stream()).messages()))["method"] == "_early"


async def test_the_query_chooses_the_agent(toy, http):
    headers = {"authorization": f"Bearer {TOKEN}", "content-type": "application/json"}
    await http.request("POST", "/acp?agent=my%20own", headers, encode("initialize", {}, 0))
    visitor = toy.connections[0].visitor
    assert (visitor.agent, visitor.local, visitor.address) == ("my own", False, "127.0.0.1")


async def test_every_status_code_and_the_connection_goes_on(http, acp):
    fresh = Streamable(http, TOKEN)
    unknown = Streamable(http, TOKEN, **{"acp-connection-id": "nope"})
    thief = Streamable(http, OTHER_TOKEN, **{"acp-connection-id": acp.result["connectionId"]})
    prompt = encode("session/prompt", {"sessionId": "1x1"}, 1)
    stream = await acp.stream()
    cases = {
        "POST without a connection": (fresh.post(PING), 400),
        "GET without a connection": (fresh.get(), 400),
        "DELETE without a connection": (fresh.delete(), 400),
        "POST to an unknown connection": (unknown.post(PING), 404),
        "GET of an unknown connection": (unknown.get(), 404),
        "DELETE of an unknown connection": (unknown.delete(), 404),
        "another token's connection": (thief.post(PING), 404),
        "an unknown session": (acp.get("nope"), 404),
        "no session header": (acp.post(prompt), 400),
        "another session's header": (acp.post(prompt, "2x2"), 400),
        "initialize again": (acp.post(encode("initialize", {}, 1)), 400),
        "initialize as a notification": (fresh.post(encode("initialize")), 400),
        "the wrong type": (acp.post(PING, **{"content-type": "text/plain"}), 415),
        "a compressed body": (acp.post(PING, **{"content-encoding": "gzip"}), 415),
        "the wrong Accept": (acp.get(accept="application/json"), 406),
        "a batch": (acp.post(b" [%b]" % PING), 501),
        "a second receiver": (acp.get(), 409),
        "an event from the future": (acp.get(after=99), 400),
        "an event id that is no number": (acp.get(after="x"), 400),
        "PUT": (http.request("PUT", "/acp", acp.headers), 405),
    }
    for name, (request, status) in cases.items():
        reply = await request
        assert (name, reply.status) == (name, status)
        assert len(await reply.text()) > 20
    await acp.send("ping", {}, 7)
    assert (await anext(stream.messages()))["id"] == 7


@pytest.mark.parametrize(
    ("body", "code"), [(b"{nope", -32700), (b" ", -32700), (b"7", -32600), (b"{}", -32600)]
)
async def test_a_malformed_message_is_answered_in_json_rpc(acp, body, code):
    reply = await acp.post(body)
    assert (reply.status, json.loads(await reply.body())["error"]["code"]) == (400, code)


async def test_a_body_saved_by_a_windows_editor(acp):
    body = b'\xef\xbb\xbf{\r\n "id": 1,\r\n "method": "ping"\r\n}\r\n'
    reply = await acp.post(body, **{"content-type": "Application/JSON; charset=utf-8"})
    assert reply.status == 202
    assert (await anext((await acp.stream()).messages()))["id"] == 1


async def test_an_oversized_body_of_unknown_length_is_refused(acp):
    reply = await acp.post(b" " * (MAX_LINE_BYTES + 1))
    assert reply.status == 413
    assert "67,108,864" in await reply.text()
    await acp.send("ping", {}, 1)


async def test_responses_go_where_their_request_belongs(acp):
    await acp.send("session/set_mode", {"sessionId": "1x1"}, 1)
    await acp.send("session/list", {}, 2)
    await acp.send("session/resume", {"sessionId": "unknown"}, 3)
    assert (await anext((await acp.stream("1x1")).messages()))["id"] == 1
    assert [m["id"] for m in await take((await acp.stream()).messages(), 2)] == [2, 3]


async def test_load_as_the_proposal_draws_it(acp):
    connection, session = await acp.stream(), await acp.stream("300x100")
    await acp.send("session/load", {"sessionId": "300x100"}, 1)
    assert await anext(connection.messages()) == {"jsonrpc": "2.0", "id": 1, "result": {}}
    await acp.delete()
    assert [number_of(m) async for m in session.messages()] == list(range(300))


async def test_load_with_no_session_stream_uses_the_connections(acp):
    connection = (await acp.stream()).messages()
    await acp.send("session/load", {"sessionId": "300x100"}, 1)
    *replay, response = await take(connection, 301)
    assert [number_of(m) for m in replay] == list(range(300))
    assert response["id"] == 1


@pytest.mark.parametrize("answers", [True, False])
async def test_a_fetch_clients_load_waits_for_its_receipt(toy, acp, monkeypatch, answers):
    monkeypatch.setattr(split_outbox, "_RECEIPT_SECONDS", 600 if answers else 0.01)
    acp.headers["sec-fetch-mode"] = "cors"
    connection, session = (await acp.stream()).messages(), await acp.stream("300x100")
    await acp.send("session/load", {"sessionId": "300x100"}, 1)
    *replay, receipt = await take(session.messages(), 301)
    assert [number_of(m) for m in replay] == list(range(300))
    if answers:
        await acp.send("ping", {}, 2)
        assert (await anext(connection))["id"] == 2
        received = toy.connections[0].received
        refusal = {"id": receipt["id"], "error": {"code": -32601, "message": "Method not found"}}
        assert (await acp.post(json.dumps(refusal).encode(), "300x100")).status == 202
        assert toy.connections[0].received == received
    assert (await anext(connection))["id"] == 1


async def test_a_fetch_client_may_open_any_sessions_stream_up_to_the_limit(acp, monkeypatch):
    monkeypatch.setattr(split_outbox, "MAX_SESSION_STREAMS", 2)
    acp.headers["sec-fetch-mode"] = "cors"
    assert [(await acp.get(name)).status for name in "abc"] == [200, 200, 429]


@pytest.mark.slow
async def test_a_stalled_stream_holds_up_no_other_and_is_not_read_ahead(toy, acp):
    connection, stalled = (await acp.stream()).messages(), await acp.stream(BIG_SESSION)
    await acp.send("session/load", {"sessionId": BIG_SESSION}, 1)
    other = await acp.stream("3000x5000")
    await acp.send("session/load", {"sessionId": "3000x5000"}, 2)
    assert [number_of(m) for m in await take(other.messages(), 3000)] == list(range(3000))
    assert (await anext(connection))["id"] == 2
    assert toy.connections[0].replays[0].position < 3000
    assert [number_of(m) for m in await take(stalled.messages(), 20000)] == list(range(20000))
    assert (await anext(connection))["id"] == 1


async def test_news_in_every_session_costs_one_look_at_each():
    looks = []

    class Quiet(Replay):
        ready = property(lambda self: looks.append(self), lambda *_: None)

    outbox = split_outbox.SplitOutbox(0)
    for count in range(100):
        outbox.add(Quiet(f"{count}x1", b""))
    for _ in range(100):
        outbox.wake()
    await asyncio.sleep(0)
    assert 100 <= len(looks) <= 200


async def test_resuming_at_random_points_has_no_gap_or_repeat(acp):
    chance, seen = random.Random(1), []
    stream = await acp.stream("3000x2000")
    await acp.send("session/load", {"sessionId": "3000x2000"}, 1)
    while len(seen) < 3000:
        seen += await take(stream.events(), min(chance.randrange(300), 3000 - len(seen)))
        if chance.random() < 0.5:  # Otherwise the old request lingers, as on a half-open link.
            stream.drop()
        stream = await acp.stream("3000x2000", after=seen[-1][0] if seen else 0)
    assert [event_id for event_id, _ in seen] == list(range(1, 3001))
    assert [number_of(json.loads(data)) for _, data in seen] == list(range(3000))


async def test_responses_are_resumed_too_until_they_are_too_old(acp):
    events = (await acp.stream()).events()
    for request_id in range(1, 7):
        await acp.send("ping", {"pad": MIB}, request_id)
        await anext(events)
    assert (await acp.get(after=0)).status == 410
    resumed = (await acp.stream(after=4)).messages()
    assert [m["id"] for m in await take(resumed, 2)] == [5, 6]


async def test_posts_wait_while_their_answers_are_unread(toy, acp):
    await acp.send("ping", {"pad": 5 * MIB}, 1)
    waiting = asyncio.create_task(acp.send("ping", {}, 2))
    await acp.send("ping", {"sessionId": "1x1"}, 3)
    assert not waiting.done()
    assert [m["id"] for m in await take((await acp.stream()).messages(), 2)] == [1, 2]
    await waiting


async def test_delete_ends_the_streams_and_the_connection(toy, acp):
    streams = [await acp.stream(), await acp.stream("1x1")]
    assert (await acp.delete()).status == 202
    assert [event for stream in streams async for event in stream.events()] == []
    assert (await acp.post(PING)).status == 404
    await until(lambda: toy.connections[0].times_closed)


async def test_revoking_ends_the_streams_with_the_reason(toy, acp):
    streams = [await acp.stream(), await acp.stream("1x1")]
    toy.revoke(TOKEN)
    for stream in streams:
        [notice] = [message async for message in stream.messages()]
        assert notice["method"] == "_acphub/closed"
        assert notice["params"] == {"code": 1008, "reason": "the token was revoked"}
    assert (await acp.post(PING)).status == 401


async def test_only_an_abandoned_connection_expires(version, caplog):
    async with toy_server(abandon_seconds=0.5) as toy, version(toy.url) as http:
        attended = await Streamable(http, TOKEN).initialize()
        stream = await attended.stream("1x1")
        abandoned = await Streamable(http, TOKEN).initialize()
        await until(lambda: toy.connections[1].times_closed)
        assert (await abandoned.post(PING)).status == 404
        assert "no request and no open stream" in caplog.text
        await attended.send("ping", {}, 1)
        stream.drop()
        await until(lambda: toy.connections[0].times_closed)


async def test_a_stream_starts_with_a_comment_so_that_proxies_pass_its_headers_on(acp):
    assert await (await acp.stream()).read_some() == b":\n\n"


async def test_an_idle_stream_gets_comments(version):
    async with toy_server(stall_seconds=0.8) as toy, version(toy.url) as http:
        stream = await (await Streamable(http, TOKEN).initialize()).stream()
        for _ in range(3):
            assert (await stream.read_some()).startswith(b":\n\n")


async def test_a_stream_without_progress_ends_with_a_reason_and_can_be_resumed(version, caplog):
    async with toy_server(stall_seconds=1) as toy, version(toy.url) as http:
        acp = await Streamable(http, TOKEN).initialize()
        stream = await acp.stream(BIG_SESSION)
        await acp.send("session/load", {"sessionId": BIG_SESSION}, 1)
        await until(lambda: "read nothing for 1 s" in caplog.text)
        *seen, (notice_id, notice) = [event async for event in stream.events()]
        assert (notice_id, json.loads(notice)["params"]["code"]) == (None, 1008)
        resumed = await acp.stream(BIG_SESSION, after=seen[-1][0])
        assert number_of(await anext(resumed.messages())) == len(seen)


async def test_stopping_the_server_says_so(version):
    server = toy_server()
    toy = await server.__aenter__()
    async with version(toy.url) as http:
        stream = await (await Streamable(http, TOKEN).initialize()).stream()
        await server.__aexit__(None, None, None)
        assert [m["params"]["code"] async for m in stream.messages()] == [1001]
