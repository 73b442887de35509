"""An editor's reopened, next and blank sessions."""

import asyncio
import itertools

from tests.support.processes import alive, until
from tests.support.scripted_agent import steps


async def editor(hub, **variables):
    return await hub.connect({"condensed": None, "env": hub.environment | variables})


def started(hub):
    return [message["pid"] for message in hub.received("initialize")]


async def listed(client, **ours):
    return [row["sessionId"] for row in (await client.call("session/list", ours))["sessions"]]


async def test_a_stock_client_gets_history_condensed_and_the_rest_exact(hub):
    sender = await hub.connect()
    session = await sender.new()
    turn = sender.start(session, steps(["count", 3], ["gate", "g"], ["count", 2]))
    await sender.hear("2")
    stock, exact = await editor(hub), await hub.connect({"condensed": None, "events": True})
    positioned = await editor(hub)
    await asyncio.gather(
        stock.load(session), exact.load(session), positioned.load(session, {"position": 0})
    )
    hub.open_gate("g")
    await sender.result(turn)
    for client in (stock, exact, positioned):
        await client.call("session/resume", sessionId=session, cwd="/")
    assert stock.said() == ["012", "0", "1"]
    assert exact.said() == positioned.said() == [*"01201"]


async def test_long_lines_keep_their_place_in_a_condensed_replay(hub):
    sender = await hub.connect()
    session = await sender.new()
    sizes = (0, 5_000_000, 16_000_000, 0)
    await sender.prompt(session, steps(*(["count", 2, size] for size in sizes)))
    stock = await editor(hub)
    await stock.load(session)
    assert "".join(stock.said()) == "".join(sender.said())


async def test_each_packet_of_a_condensed_replay_is_a_place_to_resume_from(hub):
    """A few lines here stand for more of a subagent's output than one packet takes."""
    capabilities = {"clientCapabilities": {"subagents": {}}}
    sender = await hub.connect(**capabilities)
    session = await sender.new()
    child = {"sessionUpdate": "subagent_update", "sessionId": "child", "title": "Explore"}
    script = [["update", child | {"state": {"state": "running"}}]]
    for number in range(8):
        script += [["say_as", "child", str(number), 1_000_000], ["count", 2]]
    await sender.prompt(session, steps(*script))
    whole = "".join(sender.said())

    first = await hub.connect({"condensed": True, "packets": True}, **capabilities)
    await first.load(session)
    assert "".join(first.said()) == whole
    seen = [*first.seen]
    headers = [at for at, message in enumerate(seen) if message.get("method") == "_acphub/packet"]
    assert len(headers) > 1
    for header, following in itertools.pairwise(headers):
        first.seen = seen[:following]
        second = await hub.connect(**capabilities)
        await second.load(session, {"position": seen[header]["params"]["position"]})
        assert "".join(first.said() + second.said()) == whole


async def test_the_next_session_gets_an_agent_that_was_started_for_it(hub):
    client = await editor(hub)
    await client.new()
    await until(lambda: len(hub.received("session/new")) == 1 and alive(started(hub)[-1]))
    await until(lambda: started(hub)[-1] != hub.received("session/new")[0]["pid"])
    ready = started(hub)[-1]
    await client.new()
    assert hub.received("session/new")[1]["pid"] == ready

    await until(lambda: started(hub)[-1] != ready)
    client.close()
    await until(lambda: not alive(started(hub)[-1]))
    assert alive(ready)


async def test_a_ready_agent_gives_way_and_ends_when_unused(hub):
    hub.configure("limits.max_agents = 3")
    first = await editor(hub)
    await first.new()
    await until(lambda: started(hub)[-1] != hub.received("session/new")[0]["pid"])
    ready = started(hub)[-1]
    other = await hub.connect()  # Before the greeting is stored, it would start an agent too.
    sessions = [await other.new(), await other.new()]
    assert (len(sessions), alive(ready)) == (2, False)

    hub.configure("limits.ready_seconds = 0.2")
    await first.new()
    await until(lambda: started(hub)[-1] != hub.received("session/new")[-1]["pid"])
    await until(lambda: not alive(started(hub)[-1]))


async def test_blank_sessions_that_an_editor_left_are_put_away(hub):
    hub.configure("limits.blank_seconds = 0.3")
    client, script = await editor(hub), await hub.connect()
    scripted = await script.new()
    used = await client.new()
    await client.prompt(used, "hello")
    earlier, latest = await client.new(), await client.new()
    pids = [message["pid"] for message in hub.received("session/new")]
    await until(lambda: not alive(pids[2]))
    assert {*await listed(script)} == {scripted, used, latest}

    client.close()
    await until(lambda: not alive(pids[3]))
    assert {*await listed(script)} == {scripted, used}
    assert (alive(pids[0]), alive(pids[1])) == (True, True)
    assert await script.prompt(earlier, "back") == ["back"]
    assert {*await listed(script)} == {scripted, used, earlier}


async def test_a_long_stored_session_is_replayed_whole(hub):
    sender = await hub.connect()
    session = await sender.new()
    await sender.prompt(session, steps(["count", 60, 100_000]))
    hub.restart()  # Which compresses it.
    stock = await editor(hub)
    await stock.load(session)
    assert "".join(stock.said()) == "".join(sender.said())
    assert len(stock.said()) < 40
