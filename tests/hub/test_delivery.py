"""The promises about readers."""

import base64
import json
import random

import pytest

from acphub.protocol.limits import MIB
from tests.support.raw import Failed
from tests.support.scripted_agent import steps


def numbers(client):
    return [int(text) for text in client.said()]


async def test_clients_that_join_mid_turn_get_every_update_once(hub):
    rng = random.Random(1)
    sender = await hub.connect()
    session = await sender.new()
    sender.validates = False
    turn = sender.start(session, steps(["count", 6000], ["say", "6000"]))
    joiners = []
    for milestone in sorted(rng.sample(range(6000), 4)):
        while len(sender.seen) < milestone:
            await sender.read()
        joiners.append(joiner := await hub.connect())
        joiner.validates = False
        joiner.send("session/load", sessionId=session, cwd="/", mcpServers=[])
    await sender.result(turn)
    assert numbers(sender) == [*range(6001)]
    for joiner in joiners:
        await joiner.take(lambda message: '"6000"}' in json.dumps(message))
        assert numbers(joiner) == [*range(6001)]


async def test_a_stalled_client_holds_up_nobody_and_loses_nothing(hub):
    sender, stalled = await hub.connect(), await hub.connect()
    session = await sender.new()
    await stalled.load(session)
    await sender.prompt(session, steps(["count", 300, 200_000]))
    resumed = stalled.send("session/resume", sessionId=session, cwd="/")
    await stalled.call("_acphub/ping")
    assert len(stalled.said()) < 299, "an unrelated response waited behind the backlog"
    await stalled.result(resumed)
    assert numbers(stalled) == [*range(300)]


async def test_an_update_passes_as_the_agents_own_bytes(hub):
    line = (
        b'{"method" : "session/update", "jsonrpc":"2.0", "params":{"update":'
        b'{"sessionUpdate":"novel",'
        b'"n":1.50e400,"t":"\\u00e9\xe2\x80\xa8","_meta":{"v":1}},"sessionId":"$SESSION"}}\n'
    )
    client = await hub.connect()
    session = await client.new()
    await client.incoming("session/update")
    client.start(session, steps(["raw", base64.b64encode(line).decode()]))
    assert await client.reader.readline() == line.replace(b"$SESSION", session.encode())


async def test_a_huge_update_goes_as_a_stand_in_and_is_read_whole_in_ranges(hub):
    client = await hub.connect()
    session = await client.new()
    await client.prompt(session, steps(["say", "before"], ["big", 20 * MIB], ["say", "after"]))
    [stand_in] = client.updates("tool_call_update")
    omitted = stand_in["_meta"]["acphub"]["omitted"]
    assert stand_in["content"][0]["content"]["text"].startswith("éxxx")
    assert client.said() == ["before", "after"]
    whole = b""
    while len(whole) < omitted["bytes"]:
        where = {"sessionId": session, "position": omitted["position"], "offset": len(whole)}
        whole += base64.b64decode((await client.call("_acphub/read", **where))["data"])
    text = json.loads(whole)["params"]["update"]["content"][0]["content"]["text"]
    assert text == "é" + "x" * 20 * MIB


@pytest.mark.slow
async def test_a_huge_prompt_reaches_the_agent_whole_and_others_as_a_stand_in(hub):
    sender, watcher = await hub.connect(), await hub.connect()
    session = await sender.new()
    image = {"type": "image", "mimeType": "image/png", "data": "A" * 20 * MIB}
    await sender.call("session/prompt", sessionId=session, prompt=[image])
    await watcher.load(session)
    assert hub.received("session/prompt")[0]["params"]["prompt"] == [image]
    assert "omitted" in watcher.updates("user_message_chunk")[0]["_meta"]["acphub"]


async def test_a_client_continues_from_the_position_of_its_last_packet(hub):
    first = await hub.connect({"packets": True})
    session = await first.new()
    script = steps(["say", "one"], ["gate", "g"], ["say", "two"])
    first.start(session, script, {"turn": "mine"})
    await first.hear("one")
    position = [m for m in first.seen if m.get("method") == "_acphub/packet"][-1]["params"][
        "position"
    ]
    first.close()
    hub.open_gate("g")
    second = await hub.connect({"packets": True})
    await second.load(session, {"position": position, "ownTurns": ["mine"]})
    assert await second.result(second.start(session, script, {"turn": "mine"}))
    assert second.said() == ["two"]
    assert len(hub.received("session/prompt")) == 1
    with pytest.raises(Failed, match="past the session's end"):
        await second.load(session, {"position": 999})


async def test_a_load_that_does_not_follow_ends_with_its_response(hub):
    sender, reader = await hub.connect(), await hub.connect()
    session = await sender.new()
    await sender.prompt(session, "one")
    await reader.load(session, {"follow": False})
    await sender.prompt(session, "two")
    await reader.call("_acphub/ping")
    assert reader.said() == ["one"]
