"""One suite for stdio, WebSocket and both HTTP versions, against a real hub."""

import base64
import json
import random

import pytest

from tests.support.raw import Failed
from tests.support.scripted_agent import steps
from tests.transport.web_clients import VERSIONS, Streamable
from tests.transport.wires import TRANSPORTS, wired

ODD_TEXT = 'line\nreturn\r\u2028 "é" 😀 \\ data: x\n\nid: 9'


@pytest.fixture(params=TRANSPORTS)
def transport(request):
    return request.param


async def test_a_conversation(transport, hub):
    async with wired(transport, hub) as client:
        session = await client.new()
        assert await client.prompt(session, ODD_TEXT) == [ODD_TEXT]

        turn = client.start(session, steps(["ask"]))
        client.choose(await client.asked(), "yes")
        assert (await client.result(turn))["stopReason"] == "end_turn"
        assert client.said()[-1] == "yes"

        turn = client.start(session, steps(["say", "waiting"], ["gate", "never"]))
        await client.hear("waiting")
        client.notify("session/cancel", sessionId=session)
        assert (await client.result(turn))["stopReason"] == "cancelled"

        fork = await client.call("session/fork", sessionId=session, cwd="/", mcpServers=[])
        assert await client.prompt(fork["sessionId"], "forked") == ["forked"]
        await client.call("session/close", sessionId=session)
        await client.call("session/delete", sessionId=session)
        listed = (await client.call("session/list"))["sessions"]
        assert [row["sessionId"] for row in listed] == [fork["sessionId"]]


@pytest.mark.slow
async def test_a_load_ends_after_its_replay_and_then_follows(transport, hub):
    author = await hub.connect()
    author.validates = False
    session = await author.new()
    said = await author.prompt(session, steps(["count", 3000, 2000]))
    async with wired(transport, hub) as client:
        client.validates = False
        await client.load(session)
        assert "".join(client.said()) == "".join(said)
        await author.prompt(session, "live")
        await client.hear("live")
        assert "".join(client.said()) == "".join([*said, "live"])


@pytest.mark.slow
async def test_large_messages_both_ways(transport, hub):
    pictures = [base64.b64encode(random.Random(n).randbytes(5_000_000)).decode() for n in range(4)]
    blocks = [{"type": "image", "mimeType": "image/png", "data": data} for data in pictures]
    blocks.append({"type": "text", "text": steps(["big", 14_000_000], ["big", 16_000_000])})
    async with wired(transport, hub) as client:
        session = await client.new()
        await client.call("session/prompt", sessionId=session, prompt=blocks)
    assert hub.received("session/prompt")[0]["params"]["prompt"] == blocks
    whole, stand_in = client.updates("tool_call_update")
    assert whole["content"][0]["content"]["text"] == "é" + "x" * 14_000_000
    assert stand_in["_meta"]["acphub"]["omitted"]["reason"] == "too_large"


async def test_bad_input_is_answered_and_the_connection_goes_on(transport, hub):
    async with wired(transport, hub) as client:
        client.writer.write(b"{not json\n")
        assert (await client.take(lambda m: "error" in m))["error"]["code"] == -32700
        with pytest.raises(Failed, match="nowhere"):
            await client.load("nowhere")

        session = await client.new()
        # A carriage return is blank space to JSON, but ends a line of an event stream.
        update = (
            b'{"jsonrpc":"2.0",\r"method":"session/update","params":{"sessionId":"$SESSION","update":'
            b'{"sessionUpdate":"agent_message_chunk","content":{"type":"text","text":"\xff"}}}}\r\n'
        )
        said = await client.prompt(session, steps(["raw", base64.b64encode(update).decode()]))
        assert said == ["\ufffd"]


@pytest.mark.parametrize("transport", ["websocket", *VERSIONS])
async def test_revoking_closes_an_open_connection(transport, hub):
    token = hub.call("_acphub/tokens/create", {"name": "guest", "readOnly": True})["token"]
    async with wired(transport, hub, token=token) as guest:
        with pytest.raises(Failed, match="read-only"):
            await guest.new()
        hub.call("_acphub/tokens/revoke", {"name": "guest"})
        closed = await guest.incoming("_acphub/closed")
        assert closed["params"] == {"code": 1008, "reason": "the token was revoked"}
    assert token not in hub.log()


@pytest.mark.slow
@pytest.mark.parametrize("packets", [False, True])
async def test_a_live_stream_is_resumed_from_the_journal(version, hub, packets):
    async with version(hub.url) as http:
        acp = await Streamable(http, hub.token).initialize(_meta={"acphub": {"packets": packets}})
        await acp.send("session/new", {"cwd": "/", "mcpServers": []}, 1)
        session = (await anext((await acp.stream()).messages()))["result"]["sessionId"]
        prompt = [{"type": "text", "text": steps(["count", 2000, 1000])}]
        await acp.send("session/prompt", {"sessionId": session, "prompt": prompt}, 2)

        async def until_the_response(after):
            seen = []
            async for event in (await acp.stream(session, after)).events():
                seen.append(event)
                if json.loads(event[1].split(b"\n")[0]).get("id") == 2:
                    return seen
            return None

        live = await until_the_response(None)
        assert sum(data.count(b"agent_message_chunk") for _, data in live) == 2000
        for after in (0, len(live) // 3, len(live) - 1):
            assert await until_the_response(after) == live[after:]


@pytest.mark.slow
async def test_a_resume_is_answered_on_the_sessions_stream(version, hub):
    setup = {"sessionId": await (await hub.connect()).new(), "cwd": "/", "mcpServers": []}
    async with version(hub.url) as http:
        acp = await Streamable(http, hub.token).initialize()
        connection = (await acp.stream()).messages()
        await acp.send("session/load", setup, 1)
        while (await anext(connection)).get("id") != 1:
            pass
        session = (await acp.stream(setup["sessionId"])).messages()
        await acp.send("session/resume", setup, 2)
        await acp.send("session/set_title", setup | {"title": "x"}, 3)
        assert (await anext(it async for it in session if "id" in it))["id"] == 2
