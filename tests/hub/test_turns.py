"""The queue, cancelling, waiting, usage and the notify command."""

import json
import sys

import pytest

from acphub.hub.session.usage import disjoint
from acphub.protocol.rows import Tokens
from tests.support.processes import alive, until
from tests.support.raw import Failed
from tests.support.scripted_agent import steps

HELD = steps(["say", "on"], ["gate", "g"])
CANCELLED = {"stopReason": "cancelled"}


async def busy_session(client):
    session = await client.new()
    turn = client.start(session, HELD)
    await client.hear("on")
    return session, turn


async def test_prompts_queue_in_order_and_can_be_listed_and_withdrawn(hub):
    first, second = await hub.connect(), await hub.connect({"label": "script"})
    session, _ = await busy_session(first)
    turns = [second.start(session, text, {"turn": text}) for text in "abc"]
    queue = (await second.call("_acphub/queue", sessionId=session))["turns"]
    assert [(t["turn"], t["preview"], t["by"]) for t in queue] == [(x, x, "script") for x in "abc"]
    await first.call("_acphub/withdraw", sessionId=session, turn="b")
    assert await second.result(turns[1]) == CANCELLED
    hub.open_gate("g")
    await second.result(turns[2])
    await first.hear("c")
    assert first.said() == ["on", "a", "c"]
    with pytest.raises(Failed, match="No prompt 'a' is queued"):
        await first.call("_acphub/withdraw", sessionId=session, turn="a")


async def test_cancel_ends_the_turn_and_the_cancellers_own_queue_only(hub):
    editor, script = await hub.connect(), await hub.connect()
    session, running = await busy_session(editor)
    own = editor.start(session, "the editor's")
    blocks = [{"type": "text", "text": "the script's"}]
    await script.call("_acphub/submit", sessionId=session, prompt=blocks)
    editor.notify("session/cancel", sessionId=session)
    assert [await editor.result(running), await editor.result(own)] == [CANCELLED, CANCELLED]
    await editor.hear("the script's")
    assert editor.said() == ["on", "the script's"]


async def test_cancel_request_cancels_a_prompt_and_so_does_a_cancel_right_behind_it(hub):
    client = await hub.connect()
    session, running = await busy_session(client)
    client.notify("$/cancel_request", requestId=running)
    assert await client.result(running) == CANCELLED
    await client.call("session/close", sessionId=session)
    starting = client.start(session, HELD)
    client.notify("session/cancel", sessionId=session)
    assert await client.result(starting) == CANCELLED
    assert await client.prompt(session, "next") == ["next"]


async def test_an_agent_that_ignores_a_cancel_is_stopped(hub):
    hub.configure(tables="[limits]\ncancel_seconds = 0.2")
    client = await hub.connect({"events": True})
    session = await client.new()
    turn = client.start(session, steps(["say", "on"], ["hang"]))
    await client.hear("on")
    client.notify("session/cancel", sessionId=session)
    assert await client.result(turn) == CANCELLED
    assert "did not end a cancelled turn" in client.events("noted")[0]["text"]
    assert not alive(hub.received("session/prompt")[0]["pid"])


async def test_a_resent_prompt_runs_once_and_gets_the_same_answer(hub):
    client = await hub.connect()
    session = await client.new()
    failing = steps(["respond", {"error": {"code": 7, "message": "Out of credit"}}])
    for _ in range(2):
        for turn in [client.start(session, failing, {"turn": "once"}) for _ in range(2)]:
            with pytest.raises(Failed, match="Out of credit"):
                await client.result(turn)
    assert len(hub.received("session/prompt")) == 1
    assert await client.status(session) == "failed"


async def test_wait_returns_for_any_or_all(hub):
    client = await hub.connect()
    slow, _ = await busy_session(client)
    asking = await client.new()
    client.start(asking, steps(["gate", "h"], ["ask"]))
    for_any = client.send("_acphub/wait", sessionIds=[slow, asking], any=True)
    for_all = client.send("_acphub/wait", sessionIds=[slow, asking])
    hub.open_gate("h")
    [row] = (await client.result(for_any))["sessions"]
    assert (row["sessionId"], row["_meta"]["acphub"]["status"]) == (asking, "waiting")
    assert all(message.get("id") != for_all for message in client.seen)
    hub.open_gate("g")
    assert len((await client.result(for_all))["sessions"]) == 2


async def test_the_notify_command_hears_of_questions_and_ends(hub):
    log = hub.state / "notified"
    command = [sys.executable, "-c", "import sys; open(sys.argv[1], 'a').write(input() + '\\n')"]
    hub.configure(top=f"notify = {json.dumps([*command, str(log)])}")

    def heard():
        return [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []

    client = await hub.connect()
    session = await client.new()
    client.start(session, steps(["ask"]))
    [question] = await until(heard)
    client.choose(await client.asked(), "yes")
    [end] = await until(lambda: heard()[1:])
    assert (question["event"], question["session"]["status"]) == ("needs_person", "waiting")
    assert (end["event"], end["sessionId"], end["stopReason"]) == (
        "turn_ended",
        session,
        "end_turn",
    )


@pytest.mark.parametrize(
    ("total", "expected"),
    [
        (160, Tokens(100, 40, None, 20)),  # The cache is apart; thoughts are in the output.
        (165, Tokens(100, 40, None, 25)),  # All are apart.
        (120, Tokens(60, 40, None, 20)),  # The cache is in the input.
        (125, Tokens(60, 40, None, 25)),
    ],
)
def test_token_counts_come_out_disjoint(total, expected):
    usage = {"inputTokens": 100, "cachedReadTokens": 40, "outputTokens": 20, "thoughtTokens": 5}
    assert disjoint(usage | {"totalTokens": total}) == expected
