"""Permissions and elicitations among many clients."""

import json

import pytest

from acphub.store import catalogue
from acphub.store.database import open_reader
from tests.support.processes import until
from tests.support.raw import Failed
from tests.support.scripted_agent import steps

ASK = "session/request_permission"


def asks_seen(client):
    return [message for message in client.seen if message.get("method") == ASK]


async def test_the_first_valid_answer_wins_and_the_rest_are_withdrawn(hub):
    one, two = await hub.connect({"events": True}), await hub.connect({"label": "phone"})
    silent = await hub.connect({"asks": False})
    session = await one.new()
    await two.load(session)
    await silent.load(session)
    turn = one.start(session, steps(["ask"]))
    first, second = await one.asked(), await two.asked()
    one.write({"id": first["id"], "error": {"code": -32603, "message": "No dialog"}})
    one.choose(first, "not offered")
    assert await one.status(session) == "waiting"
    two.choose(second, "no")
    assert (await one.incoming("$/cancel_request"))["params"] == {"requestId": first["id"]}
    one.choose(first, "yes")
    await one.result(turn)
    await silent.hear("no")
    assert (one.said(), asks_seen(silent)) == (["no"], [])
    assert [event["by"] for event in one.events("answered")] == ["phone"]
    assert len([message for message in hub.received() if "result" in message]) == 1


async def test_with_nobody_attached_it_waits_and_follows_the_next_load(hub):
    gone = await hub.connect()
    session = await gone.new()
    gone.start(session, steps(["say", "first"], ["ask"]))
    await gone.asked()
    gone.close()
    client = await hub.connect()
    await client.load(session)
    assert (client.said(), asks_seen(client)) == (["first"], [])
    request = await client.asked()
    [pending] = (await client.call("_acphub/pending"))["asks"]
    assert (pending["ask"], pending["params"]) == (request["id"], request["params"])
    client.choose(request, "yes")
    await client.hear("yes")
    later = await hub.connect()
    await later.load(session)
    await later.call("_acphub/ping")
    assert asks_seen(later) == []
    with pytest.raises(Failed, match="is not open"):
        await later.call("_acphub/answer", ask=request["id"], result={})


@pytest.mark.slow
async def test_a_client_that_is_behind_is_not_asked_what_is_settled(hub):
    quick, slow = await hub.connect(), await hub.connect()
    session = await quick.new()
    await slow.load(session)
    turn = quick.start(session, steps(["count", 300, 200_000], ["ask"]))
    quick.choose(await quick.asked(), "yes")
    await quick.result(turn)
    await slow.call("session/resume", sessionId=session, cwd="/")
    assert {message.get("method") for message in slow.seen} == {None, "session/update"}


async def test_cancel_and_the_agent_itself_settle_a_question(hub):
    client = await hub.connect({"events": True, "label": "me"})
    session = await client.new()
    turn = client.start(session, steps(["ask_and_withdraw", "g"], ["ask"]))
    await client.asked()
    hub.open_gate("g")
    await client.incoming("$/cancel_request")
    await client.asked()
    client.notify("session/cancel", sessionId=session)
    assert await client.result(turn) == {"stopReason": "cancelled"}
    assert [event["by"] for event in client.events("answered")] == ["agent", "me"]
    assert await client.call("_acphub/pending") == {"asks": []}


@pytest.mark.parametrize(
    ("policy", "answers"),
    [("allow-all", ["yes", "yes"]), ("deny-all", ["no", "no"]), ("allow-reads", ["yes", "always"])],
)
async def test_a_policy_answers_and_is_journaled(hub, policy, answers):
    hub.configure(tables=f'policy = "{policy}"')
    client = await hub.connect({"events": True, "label": "me"})
    turn = client.start(await client.new(), steps(["ask", "read"], ["ask", "edit"]))
    if policy == "allow-reads":
        client.choose(await client.asked(), "always")
    await client.result(turn)
    assert client.said() == answers
    deciders = ["me" if answer == "always" else f"policy:{policy}" for answer in answers]
    assert [event["by"] for event in client.events("answered")] == deciders


async def test_a_new_policy_settles_what_is_open(hub):
    client = await hub.connect()
    session = await client.new()
    client.start(session, steps(["ask"]))
    await client.asked()
    await client.call("_acphub/configure", sessionId=session, policy="deny-all")
    await client.hear("no")


async def test_an_elicitation_goes_only_to_clients_that_can_show_it(hub):
    able = await hub.connect(clientCapabilities={"elicitation": {"form": {}}})
    unable = await hub.connect()
    session = await able.new()
    form = {"mode": "form", "message": "Name?", "requestedSchema": {"type": "object"}}
    turn = unable.start(session, steps(["request", "elicitation/create", form]))
    request = await able.incoming("elicitation/create")
    answer = {"action": "accept", "content": {"name": "Ada"}}
    able.write({"id": request["id"], "result": answer})
    await unable.result(turn)
    assert json.loads(unable.said()[0]) == {"result": answer}
    assert all(message.get("method") != "elicitation/create" for message in unable.seen)
    told = await until(lambda: hub.received("initialize"))
    assert told[-1]["params"]["clientCapabilities"]["elicitation"] == {"form": {}}


async def test_answers_that_the_agent_has_leave_the_record(hub):
    client = await hub.connect()
    session = await client.new({"policy": "allow-all"})
    await client.prompt(session, steps(*[["ask"]] * 30))
    assert client.said() == ["yes"] * 30
    record = catalogue.read(open_reader(hub.home.database), 1)
    assert [each.mark for each in record.run.process.outgoing] == [31]
