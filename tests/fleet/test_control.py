"""Working in a peer's session."""

import json
import random

import pytest

from tests.support.processes import until
from tests.support.raw import Failed
from tests.support.scripted_agent import steps

pytestmark = pytest.mark.lane


async def test_a_stock_client_works_as_in_a_local_session(fleet):
    ada, bob = fleet.pair("control")
    guest, watcher = await bob.connect(), await bob.connect()
    servers = [{"name": "m", "command": "/bin/true", "args": [], "env": []}]
    mirror = await guest.new({"peer": "ada"}, mcpServers=servers, _meta={"program": "sh"})
    session = mirror.removesuffix("@ada")
    assert ada.received("session/new")[-1]["params"] == {"cwd": "/", "mcpServers": []}
    await watcher.load(mirror)

    assert await guest.prompt(mirror, steps(["count", 500])) == [str(n) for n in range(500)]
    assert guest.updates("user_message_chunk") == []
    await watcher.hear("499")
    assert len(watcher.updates("user_message_chunk")) == 1
    assert {m["params"]["sessionId"] for m in watcher.seen if "method" in m} == {mirror}
    assert (await ada.history(session)).events("turn_started")[0]["by"].endswith("@bob")

    # A permission goes to both clients, and to `pending`; the first answer wins.
    turn = guest.start(mirror, steps(["say", "before"], ["ask"]))
    request = await watcher.asked()
    assert watcher.said()[-1] == "before"
    assert (await guest.asked())["id"] == request["id"]
    [pending] = bob.call("_acphub/pending")["asks"]
    assert (pending["sessionId"], bob.row(mirror)["status"]) == (mirror, "waiting")
    watcher.choose(request, "yes")
    assert (await guest.result(turn))["stopReason"] == "end_turn"
    assert guest.said()[-1] == "yes"
    assert bob.call("_acphub/pending")["asks"] == []

    await guest.call("session/set_mode", sessionId=mirror, modeId="plan")
    assert (await watcher.load(mirror, {"lastBytes": 0}))["modes"]["currentModeId"] == "plan"

    fork = (await guest.call("session/fork", sessionId=mirror, cwd="/"))["sessionId"]
    assert fork.removesuffix("@ada") in set(ada.rows()) - {session}
    with pytest.raises(Failed, match="belongs to ada"):
        await guest.call("session/delete", sessionId=mirror)
    with pytest.raises(Failed, match="No other hub is named"):
        await guest.new({"peer": "eve"})


async def test_cancelling_queueing_and_waiting(fleet):
    ada, bob = fleet.pair("control")
    guest = await bob.connect()
    mirror = await guest.new({"peer": "ada"})

    def blocks(*actions):
        return [{"type": "text", "text": steps(*actions)}]

    running = guest.start(mirror, steps(["say", "one"], ["gate", "never"]))
    await guest.hear("one")
    queued = guest.start(mirror, "withdrawn")
    await until(lambda: bob.call("_acphub/queue", {"sessionId": mirror})["turns"])
    guest.notify("session/cancel", sessionId=mirror)
    for turn in (running, queued):
        assert (await guest.result(turn))["stopReason"] == "cancelled"

    running = guest.start(mirror, steps(["say", "two"], ["gate", "never"]))
    await guest.hear("two")
    guest.notify("$/cancel_request", requestId=running)
    assert (await guest.result(running))["stopReason"] == "cancelled"

    # A client that leaves cancels nothing.
    leaver = await bob.connect()
    leaver.start(mirror, steps(["say", "three"], ["gate", "first"], ["say", "went on"]))
    await leaver.hear("three")
    leaver.close()
    await guest.call("_acphub/submit", sessionId=mirror, prompt=blocks(["count", 2000]))
    assert bob.row(mirror)["status"] == "running"
    waiting = guest.send("_acphub/wait", sessionIds=[mirror])
    ada.open_gate("first")
    await guest.result(waiting)
    assert bob.length(mirror) == ada.length(mirror.removesuffix("@ada"))
    history = await bob.history(mirror)
    assert [e["stopReason"] for e in history.events("turn_ended")][-2:] == ["end_turn"] * 2
    assert "withdrawn" not in history.said()


async def test_large_messages_cross_the_payload_limit(fleet):
    ada, bob = fleet.pair("control")
    guest = await bob.connect()
    mirror = await guest.new({"peer": "ada"})
    noise = random.Random(1).randbytes(2_500_000).hex()  # It compresses to 2.5 MB.
    assert await guest.prompt(mirror, noise) == [noise]

    await guest.prompt(mirror, steps(["big", 20_000_000]))
    omitted = guest.updates("tool_call_update")[-1]["_meta"]["acphub"]["omitted"]
    whole = await guest.call("_acphub/read", sessionId=mirror, position=omitted["position"])
    assert whole["bytes"] == omitted["bytes"] > 20_000_000

    # A question too large for a row is cut, and can still be answered.
    tool = {"toolCallId": "t", "rawInput": {"text": noise}}
    options = [{"optionId": "yes", "name": "Yes", "kind": "allow_once"}]
    ask = ["request", "session/request_permission", {"toolCall": tool, "options": options}]
    turn = guest.start(mirror, steps(ask))
    request = await guest.asked()
    assert request["params"]["toolCall"]["rawInput"]["text"].startswith(noise[:1000])
    guest.choose(request, "yes")
    await guest.result(turn)
    assert json.loads(guest.said()[-1])["result"]["outcome"]["optionId"] == "yes"
    assert ada.problem is None


async def test_run_on_a_peer(fleet):
    ada, bob = fleet.pair("control")
    done = bob.acphub("run", "--on", "ada", "--name", "remote", "hello there")
    assert (done.returncode, done.stdout.splitlines()[0]) == (0, "hello there"), done.stderr
    assert [row["name"] for row in ada.rows().values()] == ["remote"]
    assert "hello there" in bob.acphub("show", "remote@ada").stdout
