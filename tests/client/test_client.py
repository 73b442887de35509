"""The Python client, against a hub on each link and against a bare agent."""

import asyncio
import base64
import re
import subprocess
import sys
import tracemalloc

import pytest

from acphub.client import PermissionRequest, Refused, RpcError, Unreachable, blocking, connect
from acphub.protocol import events
from acphub.protocol.limits import MIB
from acphub.protocol.updates import AgentMessageChunk, UnknownUpdate, UserMessageChunk
from acphub.stress.demo.commands import BigList
from tests.support.hub import SCRIPTED_AGENT
from tests.support.kit import CHECKOUT
from tests.support.processes import processes_under, until
from tests.support.scripted_agent import steps


def bare_agent(folder, quirks=""):
    env = {"AGENT_STATE": str(folder), "AGENT_QUIRKS": quirks, "HOME": str(folder)}
    return {"command": SCRIPTED_AGENT, "env": env}


async def said(stream):
    return [it.content.text async for it in stream if isinstance(it, AgentMessageChunk)]


async def check_a_whole_conversation(client):
    session = await client.new_session()
    turn = session.prompt(
        steps(["count", 3], ["ask"], ["update", {"sessionUpdate": "new", "a": 1}])
    )
    seen = []
    async for item in turn:
        if isinstance(item, PermissionRequest):
            assert await client.allow(item, always=True)
            seen.append(item.title)
        elif isinstance(item, AgentMessageChunk):
            seen.append(item.content.text)
        elif isinstance(item, UnknownUpdate):
            seen.append(item.fields)
        assert not isinstance(item, UserMessageChunk)
    assert seen == ["0", "1", "2", "A tool", "always", {"sessionUpdate": "new", "a": 1}]
    assert turn.stop_reason == "end_turn"

    turn = session.prompt(steps(["ask"], ["gate", "never"]))
    async for item in turn:
        if isinstance(item, PermissionRequest):
            await turn.cancel()
    assert turn.stop_reason == "cancelled"

    await session.set_policy("allow-reads")
    assert await session.prompt(steps(["ask", "read"])).text() == "yes"
    await session.set_option("model", "large")
    assert session.config_options[0]["currentValue"] == "large"

    failing = session.prompt(steps(["say", "so far"], ["respond", {"error": FAULT}]))
    heard = []
    with pytest.raises(RpcError, match="out of credit"):
        async for item in failing:
            heard.append(item)
    assert heard[-1].content.text == "so far"

    branch = await session.fork()
    assert "count" in await branch.prompt(steps(["recall"])).text()
    assert len(await said(await client.history(session.id))) >= 4


FAULT = {"code": -32603, "message": "out of credit"}


@pytest.mark.parametrize("link", ["socket", "ws", "http"])
async def test_with_a_hub(hub, link):
    place = {"url": hub.url.replace("http", link), "token": hub.token}
    async with connect(**{"home": hub.home.root} if link == "socket" else place) as client:
        assert client.is_hub
        await check_a_whole_conversation(client)


async def test_with_a_bare_agent(tmp_path):
    async with connect(**bare_agent(tmp_path)) as client:
        assert not client.is_hub
        await check_a_whole_conversation(client)
    assert processes_under(tmp_path) == []
    after_greeting = (tmp_path / "received.jsonl").read_text().partition("\n")[2]
    assert '"acphub":' not in after_greeting and '"_acphub/' not in after_greeting


@pytest.mark.parametrize("quirks", ["", "no-resume"])
async def test_a_bare_agent_that_exits_is_explained_and_started_again(tmp_path, quirks):
    async with connect(**bare_agent(tmp_path, quirks)) as client:
        session = await client.new_session()
        with pytest.raises(Unreachable, match=r"code 3\.\nout of memory"):
            await session.prompt(steps(["exit", 3, "out of memory"])).text()
        session = await client.load_session(session.id)
        noise = base64.b64encode(b"Loading...\n").decode()
        assert await session.prompt(steps(["raw", noise], ["say", "back"])).text() == "back"
        assert await session.prompt(steps(["ask"])).text() == "no"


@pytest.mark.parametrize(
    ("place", "complaint"),
    [
        ({"command": ["no-such-agent"]}, "Install it"),
        ({"url": "localhost:7431"}, "needs a scheme"),
        ({"url": "ws://127.0.0.1:port"}, "malformed"),
        ({"url": "ws://me:secret@127.0.0.1"}, "Leave credentials out"),
        ({"url": "ws://127.0.0.1", "token": "a\r\nb: c"}, "characters"),
    ],
)
async def test_a_place_that_cannot_work_is_refused(place, complaint):
    with pytest.raises(Refused, match=complaint):
        async with connect(**place):
            pass


async def test_each_turn_gets_its_own_updates(hub):
    async with connect(home=hub.home.root) as client, connect(home=hub.home.root) as other:
        theirs = await other.new_session(name="shared")
        session = await client.load_session("shared")
        await theirs.submit(steps(["gate", "go"], ["say", "theirs"]))
        first, dropped, second = (session.prompt(it, events=True) for it in ("1st", "no", "2nd"))
        await dropped.cancel()
        assert [type(it) async for it in dropped if not hasattr(it, "meta")] == [
            events.TurnQueued,
            events.TurnWithdrawn,
        ]
        hub.open_gate("go")
        assert await asyncio.gather(second.text(), first.text()) == ["2nd", "1st"]
        assert dropped.stop_reason == "cancelled"


async def test_leaving_a_loop_loses_nothing(hub):
    async with connect(home=hub.home.root) as client:
        turn = (await client.new_session()).prompt(steps(["count", 100]))
        async for item in turn:
            if isinstance(item, AgentMessageChunk) and item.content.text == "49":
                break
        assert await said(turn) == [str(number) for number in range(50, 100)]


@pytest.mark.slow
async def test_an_unread_turn_holds_little_memory_and_blocks_nothing(hub):
    async with connect(home=hub.home.root) as client:
        unread, busy = await client.new_session(), await client.new_session()
        tracemalloc.start()
        try:
            turn = unread.prompt(steps(["count", 1000, 100_000]))
            await asyncio.to_thread(hub.acphub, "wait", unread.id)
            assert tracemalloc.get_traced_memory()[1] < 12 * MIB
            waiting = busy.prompt(steps(["gate", "go"], ["say", "done"]))
            reading = asyncio.create_task(waiting.text())
            backlog = client._channel.backlogs[unread.id]
            await until(lambda: backlog._in_file > 50 * MIB)
            hub.open_gate("go")
            assert await reading == "done"
            assert tracemalloc.get_traced_memory()[1] < 48 * MIB
        finally:
            tracemalloc.stop()
        numbers = [int(it.content.text) async for it in turn if isinstance(it, AgentMessageChunk)]
        assert numbers == list(range(1000))


async def test_a_session_that_was_let_go_holds_nothing(hub):
    async with connect(home=hub.home.root) as client:
        await (await client.new_session(name="a")).submit(steps(["count", 100, 100_000]))
        await client.wait("a")
        session = await client.load_session("a")
        assert client._channel.backlogs[session.id]._in_memory == 0
        turn = session.prompt("kept")
        await client.load_session("a")
        assert await turn.text() == "kept"


async def test_a_question_can_be_answered_by_another_client(hub):
    async with connect(home=hub.home.root) as client, connect(home=hub.home.root) as other:
        turn = (await client.new_session()).prompt(steps(["ask"]))
        ask = await anext(it async for it in turn if isinstance(it, PermissionRequest))
        [waiting] = await other.pending()
        with pytest.raises(ValueError, match="one of: always, yes, no"):
            await other.answer(waiting, {"outcome": {"outcome": "selected", "optionId": "maybe"}})
        assert await other.deny(waiting)
        await client.settled(ask)
        assert not await client.allow(ask)
        assert await turn.text() == "no"


@pytest.mark.slow
async def test_a_list_is_followed_through_its_pages(hub):
    hub.stop()
    await asyncio.to_thread(hub.fill, BigList())
    hub.start()
    async with connect(home=hub.home.root) as client:
        ids = [row.session_id async for row in client.sessions()]
        assert len(set(ids)) == len(ids) == BigList().count
        assert [row.session_id async for row in client.sessions(limit=5000)] == ids[:5000]
        assert [row.session_id async for row in client.sessions(limit=3)] == ids[:3]


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["ws", "http"])
async def test_a_prompt_with_20_mb_of_images(hub, tmp_path, scheme):
    image = tmp_path / "shot.png"
    image.write_bytes(b"\x89PNG" * 1_250_000)
    async with connect(hub.url.replace("http", scheme), token=hub.token) as client:
        session = await client.new_session()
        assert await session.prompt("look", *[image] * 4).text() == "look"
        with pytest.raises(RpcError, match="over the limit"):
            session.prompt(*[image] * 11)
    blocks = hub.received("session/prompt")[0]["params"]["prompt"]
    assert [base64.b64decode(it["data"]) for it in blocks[1:]] == [image.read_bytes()] * 4


def test_the_blocking_form(hub):
    with blocking.connect(home=hub.home.root) as client:
        session = client.new_session(name="sync")
        turn = session.prompt(steps(["ask"], ["count", 2]))
        texts = []
        for item in turn:
            if isinstance(item, PermissionRequest):
                client.allow(item)
            elif isinstance(item, AgentMessageChunk):
                texts.append(item.content.text)
        assert (texts, turn.stop_reason) == (["yes", "0", "1"], "end_turn")
        assert [row.name for row in client.sessions()] == ["sync"]
        with pytest.raises(RpcError, match="no session"):
            client.info("nothing")


EXAMPLES = re.findall(r"```python\n(.*?)```", (CHECKOUT / "docs/python.md").read_text(), re.S)
PRINTED = ["[pytest -q]", "allowed: Edit", "Welcome back\n", "No hub here\n"]


@pytest.mark.parametrize(
    ("code", "printed"), list(zip(EXAMPLES, PRINTED, strict=True)), ids=PRINTED
)
def test_the_manual_s_examples(hub, tmp_path, code, printed):
    command = [sys.executable, "-W", "error", "-c", code]
    done = subprocess.run(
        command, env=hub.environment, cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert printed in done.stdout
