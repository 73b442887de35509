"""Searching and reading through `acphub mcp`."""

import base64
import json
import re
import subprocess
import sys

import pytest

from acphub.mcp.tools import PAGE_CHARACTERS
from tests.support.repository import Repo
from tests.support.scripted_agent import steps


def call(number, output):
    content = [{"type": "content", "content": {"type": "text", "text": output}}]
    fields = {"toolCallId": f"c{number}", "title": f"Call {number}", "status": "completed"}
    return ["update", {"sessionUpdate": "tool_call", "content": content} | fields]


async def pages(mcp, **arguments):
    while True:
        text = await mcp.text("read", **arguments)
        assert len(text) < PAGE_CHARACTERS + 100
        body, more, rest = text.rpartition("\n[More: read with ")
        yield body + "\n" * ("offset" not in rest) if more else text
        if not more:
            return
        given = (pair.split("=") for pair in rest.rstrip("]").split(", "))
        arguments = {"session": arguments["session"]} | {k: json.loads(v) for k, v in given}


@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_an_agent_finds_and_reads_another_session(hub, tools, mode):
    hub.acphub("run", "--name", "a", "the flaky walrus", check=True)
    hub.acphub("run", "--name", "b", "something else", check=True)
    hub.acphub("search", "--wait", "walrus", check=True)
    async with tools(mode=mode) as mcp:
        assert (mcp.client.protocol_version == "2026-07-28") == (mode == "auto")
        listed = (await mcp.client.list_tools()).tools
        assert {"search", "list", "read"} <= {tool.name for tool in listed}
        assert all(tool.annotations.read_only_hint for tool in listed)
        assert "anyOf" not in json.dumps([tool.input_schema for tool in listed])

        first = await mcp.json("search", query="walrus", limit=1)
        second = await mcp.json("search", query="walrus", cursor=first["cursor"])
        [hit] = [it for it in first["hits"] + second["hits"] if "answer" in it]
        text = await mcp.text("read", session=hit["session"], position=hit["position"])
        assert text.startswith(f"#{hit['position']} agent: the flaky walrus\n")

        page = await mcp.json("list", limit=1)
        rest = await mcp.json("list", offset=page["nextOffset"])
        assert [row["name"] for row in page["sessions"] + rest["sessions"]] == ["b", "a"]

        assert "nobody" in await mcp.text("read", fails=True, session="nobody")
        assert "query" in await mcp.text("search", fails=True)


@pytest.mark.slow
async def test_pages_are_bounded_and_leave_nothing_out(hub, tools):
    news = b'{"jsonrpc":"2.0","method":"_test/news","params":{"sessionId":"$SESSION"}}\n'
    other = ["raw", base64.b64encode(news).decode()]  # It has a position, and is no update.
    work = [it for n in range(60) for it in (call(n, f"<{n}>" * 9000), other, ["say", f"m{n}."])]
    script = steps(*work, call(99, ""), ["count", 9000, 6], call(100, ""), ["say", "The last."])
    hub.acphub("run", "--name", "a", "-q", input=script, check=True)
    async with tools() as mcp:
        first = await mcp.text("read", session="a", position=3)
        start = int(re.search(r"#(\d+) tool: Call 0", first)[1])
        text = "".join([page async for page in pages(mcp, session="a", position=start)])
        assert re.findall(r"agent: m(\d+)\.", text) == [str(n) for n in range(60)]
        assert re.search(r"agent: (0 .*)\n", text)[1].split() == [str(n) for n in range(9000)]

        position = int(re.search(r"#(\d+) tool: Call 42", text)[1])
        whole = [page async for page in pages(mcp, session="a", position=position, whole=True)]
        assert "".join(whole) == f"#{position} tool: Call 42\n  {'<42>' * 9000}\n"
        assert text.endswith(await mcp.text("read", session="a", end=True))


def test_bad_lines_are_refused_and_the_handshake_starts_no_hub(tmp_path):
    lines = [
        "not json",
        '{"id":1,"method":"resources/list"}',
        '{"id":2,"method":"tools/call","params":{"name":"start"}}',
        '{"id":3,"method":"ping","params":{"_meta":{"io.modelcontextprotocol/protocolVersion":1}}}',
        '{"method":"notifications/initialized"}',
        '{"id":4,"method":"initialize","params":{"protocolVersion":"1999"}}',
        '{"id":5,"method":"tools/list"}',
    ]
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "acphub", "mcp"],
        input="\n".join(lines),
        capture_output=True,
        text=True,
        check=True,
    )
    *refusals, greeting, _ = map(json.loads, done.stdout.splitlines())
    assert [it["error"]["code"] for it in refusals] == [-32700, -32601, -32602, -32022]
    assert greeting["result"]["protocolVersion"] == "2025-11-25"
    assert "asyncio" not in done.stderr


@pytest.mark.slow
async def test_changes_come_as_a_list_and_then_a_patch_in_pages(hub, tools, tmp_path):
    repo = Repo.create(tmp_path / "repo", {"a.txt": "one\n"})
    work = steps(["shell", "echo twö > a.txt; seq 20000 > long.txt"])
    hub.acphub("run", "--name", "a", "--cwd", repo.root, work, check=True)
    hub.acphub("run", "--name", "outside", "hello", check=True)
    async with tools() as mcp:
        text, offset = "", 0
        while offset is not None:
            page = await mcp.text("changes", session="a", offset=int(offset))
            body, offset = re.fullmatch(r"(.*?)(?:\[More: \D*(\d+)\])?", page, re.S).groups()
            assert len(body) <= PAGE_CHARACTERS
            text += body
        summary, patch = text.split("\n\n", 1)
        assert "added long.txt (+20000 -0)" in summary
        assert patch == hub.acphub("diff", "a").stdout
        assert "long.txt" not in await mcp.text("changes", session="a", turn=1, path="a.txt")
        assert await mcp.text("changes", session="a", offset=10**9) == ""
        assert "checkpoints" in await mcp.text("changes", fails=True, session="outside")


@pytest.mark.slow
async def test_the_callers_own_session_is_left_out_unless_it_is_named(hub, tools):
    own, other = (hub.acphub("run", "-d", "the walrus").stdout.strip() for _ in range(2))
    hub.acphub("wait", check=True)
    hub.acphub("search", "--wait", "walrus", check=True)
    async with tools() as mcp:

        async def sessions(tool, **arguments):
            result = await mcp.client.call_tool(tool, arguments, meta={"threadId": own})
            [found, *_] = json.loads(result.content[0].text).values()
            return {it["session"] for it in found}

        assert await sessions("list") == await sessions("search", query="walrus") == {other}
        assert await sessions("search", query="walrus", session=own) == {own}
