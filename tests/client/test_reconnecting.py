"""An editor behind `acphub acp` misses nothing, whatever happens to the link or the hub."""

import random
import subprocess

import pytest

from acphub.client import Refused, Unreachable, connect
from acphub.client.delivery import pulse
from acphub.client.links import http
from tests.support.processes import until
from tests.support.raw import Failed
from tests.support.scripted_agent import steps

ASK = "session/request_permission"
schemes = pytest.mark.parametrize("scheme", ["ws", "http"])


def numbers(count):
    return [str(number) for number in range(count)]


def asks_seen(client):
    return [message for message in client.seen if message.get("method") == ASK]


@pytest.mark.parametrize("ending", ["kill", "restart"])
async def test_a_turn_outlives_the_hub(hub, editor, ending):
    client = await editor()
    session = await client.new()
    turn = client.start(session, steps(["count", 3], ["ask"], ["say", "after"]))
    ask = await client.asked()
    hub.kill() if ending == "kill" else hub.acphub("restart", check=True)
    assert (await client.call("_acphub/status"))["pid"] != hub.pid
    client.choose(ask, "yes")
    assert await client.result(turn) == {"stopReason": "end_turn"}
    assert client.said() == [*numbers(3), "yes", "after"]
    assert client.said("user_message_chunk") == []
    assert len(asks_seen(client)) == len(hub.received("session/prompt")) == 1


@pytest.mark.slow
@schemes
async def test_cuts_at_random_bytes_lose_and_repeat_nothing(hub, editor, network, scheme):
    chance, cuts, left = random.Random(7), [], 100_000

    def cut_within(data):
        nonlocal left
        if left >= len(data):
            left -= len(data)
            return None
        cuts.append(left)
        # At times more than the largest packet, and always less than the session.
        left = chance.randrange(2_000_000)
        return cuts[-1]

    client = await editor("--hub", network.url(scheme))
    client.validates = False
    session = await client.new()
    network.cut_within = cut_within
    live = await client.prompt(session, steps(["count", 3000, 1000]))
    assert [text.strip() for text in live] == numbers(3000)
    live_cuts = len(cuts)
    await client.load(session)
    assert "".join(client.said()) == "".join(live + live)
    assert 0 < live_cuts < len(cuts)
    assert len(hub.received("session/prompt")) == 1


@pytest.mark.slow
@schemes
async def test_requests_whose_responses_were_lost_take_effect_once(hub, editor, network, scheme):
    client = await editor("--hub", network.url(scheme))
    network.losing = {"down"}
    making = client.send("session/new", cwd="/", mcpServers=[])
    await until(lambda: b"sessionId" in network.lost)
    network.cut()
    session = (await client.result(making))["sessionId"]
    await client.prompt(session, "first")
    network.losing = {"down"}
    turn = client.start(session, "once")
    await until(lambda: b"stopReason" in network.lost)
    network.cut()
    await client.result(turn)
    assert client.said() == ["first", "once"]
    assert client.said("user_message_chunk") == []
    assert len(client.updates("available_commands_update")) == 1
    assert hub.call("_acphub/status")["sessions"] == 1
    assert len(hub.received("session/prompt")) == 2


async def test_a_request_that_must_not_run_twice_fails_and_others_go_on(hub, editor, network):
    client, other = await editor("--hub", network.url("ws")), await hub.connect()
    session = await client.new()
    network.losing = {"down"}
    closing = client.send("session/close", sessionId=session)
    listing = client.send("session/list")
    await until(lambda: network.lost.count(b'"result"') == 2)
    reopened = other.start(session, steps(["say", "working"], ["gate", "go"]))
    await other.hear("working")
    network.cut()
    with pytest.raises(Failed, match="lost during session/close"):
        await client.result(closing)
    assert len((await client.result(listing))["sessions"]) == 1
    hub.open_gate("go")
    assert await other.result(reopened) == {"stopReason": "end_turn"}


@pytest.mark.slow
@schemes
@pytest.mark.parametrize("whose", ["own", "another's"])
async def test_a_lost_cancel_is_sent_again(hub, editor, network, scheme, whose):
    client = await editor("--hub", network.url(scheme))
    session = await client.new()
    prompter = client if whose == "own" else await hub.connect()
    turn = prompter.start(session, steps(["say", "working"], ["gate", "never"]))
    await client.hear("working")
    network.losing = {"up"}
    client.notify("session/cancel", sessionId=session)
    await until(lambda: network.lost)
    network.cut()
    assert await prompter.result(turn) == {"stopReason": "cancelled"}


@pytest.mark.slow
@pytest.mark.parametrize("whose", ["own", "another's"])
async def test_a_cancel_that_arrived_does_not_hit_the_next_turn(hub, editor, network, whose):
    client, other = await editor("--hub", network.url("ws")), await hub.connect()
    session = await client.new()
    prompter = client if whose == "own" else other
    turn = prompter.start(session, steps(["say", "working"], ["gate", "never"]))
    await client.hear("working")
    following = other.start(session, steps(["say", "next"], ["gate", "go"]))
    network.losing = {"down"}
    client.notify("session/cancel", sessionId=session)
    await other.hear("next")
    network.cut()
    assert await prompter.result(turn) == {"stopReason": "cancelled"}
    await client.hear("next")
    await client.call("_acphub/ping")
    hub.open_gate("go")
    assert await other.result(following) == {"stopReason": "end_turn"}


async def test_a_cancel_made_during_the_gap_does_not_hit_the_next_turn(hub, editor, network):
    client = await editor("--hub", network.url("ws"), stderr=subprocess.PIPE)
    other, session = await hub.connect(), await client.new()
    turn = client.start(session, steps(["say", "working"], ["gate", "first"]))
    await client.hear("working")
    network.is_down = True
    network.cut()
    assert b"Reconnecting" in await client.process.stderr.readline()
    client.notify("session/cancel", sessionId=session)
    hub.open_gate("first")
    following = other.start(session, steps(["say", "next"], ["gate", "go"]))
    await other.hear("next")
    network.is_down = False
    assert await client.result(turn) == {"stopReason": "end_turn"}
    await client.call("_acphub/ping")
    hub.open_gate("go")
    assert await other.result(following) == {"stopReason": "end_turn"}


@pytest.mark.slow
@schemes
async def test_a_lost_answer_is_sent_again_without_asking_again(editor, network, scheme):
    client = await editor("--hub", network.url(scheme))
    turn = client.start(await client.new(), steps(["ask"]))
    ask = await client.asked()
    network.losing = {"up"}
    client.choose(ask, "no")
    await until(lambda: network.lost)
    network.cut()
    await client.result(turn)
    assert client.said() == ["no"]
    assert len(asks_seen(client)) == 1


async def test_an_ask_settled_during_the_gap_is_withdrawn(hub, editor, network):
    client = await editor("--hub", network.url("ws"))
    client.start(await client.new(), steps(["ask"], ["gate", "never"]))
    ask = await client.asked()
    network.is_down = True
    network.cut()
    hub.acphub("allow", check=True)
    network.is_down = False
    assert (await client.incoming("$/cancel_request"))["params"] == {"requestId": ask["id"]}


async def test_a_session_deleted_during_the_gap_costs_no_other(hub, editor, network):
    client = await editor("--hub", network.url("ws"))
    gone, kept = await client.new(), await client.new()
    network.is_down = True
    network.cut()
    hub.call("session/delete", {"sessionId": gone})
    network.is_down = False
    assert await client.prompt(kept, "still here") == ["still here"]


@schemes
async def test_a_half_open_link_is_found_by_pings(hub, network, scheme, monkeypatch):
    monkeypatch.setattr(pulse, "QUIET_SECONDS", 0.3)
    async with connect(network.url(scheme), token=hub.token) as client:
        turn = (await client.new_session()).prompt(steps(["gate", "go"], ["say", "done"]))
        await until(lambda: hub.received("session/prompt"))
        network.go_silent()
        hub.open_gate("go")
        assert await turn.text() == "done"


async def test_one_silent_event_stream_is_found(hub, network, monkeypatch):
    monkeypatch.setattr(http, "HUB_SILENCE_SECONDS", 0.5)
    async with connect(network.url("http"), token=hub.token) as client:
        turn = (await client.new_session()).prompt(steps(["gate", "go"], ["say", "done"]))
        await until(lambda: hub.received("session/prompt"))
        network.go_silent(after=b"text/event-stream\r\nAcp-Session-Id")
        hub.open_gate("go")
        assert await turn.text() == "done"


async def test_patience_ends_and_the_next_call_tries_again(hub, network):
    async with connect(network.url("ws"), token=hub.token, reconnect=0.1) as client:
        session = await client.new_session()
        turn = session.prompt(steps(["gate", "go"]))
        await until(lambda: hub.received("session/prompt"))
        network.is_down = True
        network.cut()
        with pytest.raises(Unreachable, match=network.url("ws")):
            await turn.text()
        network.is_down = False
        hub.open_gate("go")
        assert await session.prompt("again").text() == "again"


@schemes
async def test_a_revoked_token_is_not_retried(hub, scheme):
    token = hub.call("_acphub/tokens/create", {"name": "guest"})["token"]
    async with connect(hub.url.replace("http", scheme), token=token) as client:
        turn = (await client.new_session()).prompt(steps(["gate", "never"]))
        await until(lambda: hub.received("session/prompt"))
        hub.call("_acphub/tokens/revoke", {"name": "guest"})
        with pytest.raises(Refused, match="401"):
            await turn.text()
