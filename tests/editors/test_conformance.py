"""What ACP demands of every agent, as an editor meets it through `acphub acp`.

The points are those that agentclientprotocol/acp-tck holds mandatory. `Editor` checks that each
line is one JSON-RPC message in UTF-8, and that it fits the official schema.
"""

import pytest

from tests.editors.editor import started
from tests.support.hub import ACPHUB
from tests.support.raw import Failed
from tests.support.scripted_agent import steps

INFO = {"name": "conformance", "version": "1"}


@pytest.fixture
async def editor(hub):
    async with started([*ACPHUB, "acp"], hub.environment, hub.state) as editor:
        yield editor
    for message in editor.seen:
        assert "method" in message or ("result" in message) != ("error" in message)


async def greet(editor, version):
    info = {"clientInfo": INFO} if version == 1 else {"info": INFO}
    return await editor.call("initialize", protocolVersion=version, **info)


async def stop_reason(editor, request):
    result = await editor.result(request)
    if editor.version == 2:
        assert result["messageId"]
        found = await editor.take(lambda m: "stopReason" in m.get("params", {}).get("update", {}))
        result = found["params"]["update"]
    return result["stopReason"]


def leaves(value):
    return (
        [it for inner in value.values() for it in leaves(inner)] if type(value) is dict else [value]
    )


@pytest.mark.parametrize(("asked", "agreed"), [(1, 1), (2, 2), (65535, 2)])
async def test_the_version_is_the_one_asked_for_or_the_latest(editor, asked, agreed):
    greeting = await greet(editor, asked)
    assert greeting["protocolVersion"] == agreed
    info = greeting["agentInfo" if agreed == 1 else "info"]
    assert info["name"] and info["version"]
    assert leaves(greeting.get("capabilities", {})) == []  # Version 2 has objects, and no flags.
    assert "terminal" not in [method.get("type") for method in greeting["authMethods"]]


@pytest.mark.parametrize("version", [1, 2])
async def test_requests_get_one_answer_and_notifications_none(editor, version):
    await greet(editor, version)
    editor.notify("_unknown/notification")
    editor.notify("session/cancel", sessionId="unknown", _meta={"a": 1})
    editor.writer.write(b"[]\n")
    refusal = await editor.read()
    assert (refusal["id"], refusal["error"]["code"]) == (None, -32600)
    for request_id in (2**40, "7", "naïve"):
        editor.write({"id": request_id, "method": "_unknown/method", "params": {}})
        answer = await editor.read()
        assert (answer["id"], answer["error"]["code"]) == (request_id, -32601)
    assert (await editor.call("session/list", cwd="/nowhere"))["sessions"] == []


@pytest.mark.parametrize("version", [1, 2])
async def test_sessions_prompts_and_a_cancel(editor, version):
    await greet(editor, version)
    server = {"name": "tools", "command": "/bin/cat", "args": [], "env": []}
    other = await editor.new(mcpServers=[server | ({"type": "stdio"} if version == 2 else {})])
    session = await editor.new(_meta={"vendor": {"anything": 1}})
    assert session and other and session != other
    with pytest.raises(Failed) as relative:
        await editor.new(cwd=".")
    assert relative.value.code == -32602

    await editor.call("session/list")
    start = len(editor.seen)
    link = {"type": "resource_link", "uri": "file:///a.txt", "name": "a.txt"}
    prompt = [link, {"type": "text", "text": "héllo\nworld"}]
    request = editor.send("session/prompt", sessionId=session, prompt=prompt)
    assert await stop_reason(editor, request) == "end_turn"

    request = editor.start(session, steps(["say", "waiting"], ["gate", "never"]))
    await editor.hear("waiting")
    editor.notify("session/cancel", sessionId=session)
    assert await stop_reason(editor, request) == "cancelled"
    told = [m["params"] for m in editor.seen[start:] if m.get("method") == "session/update"]
    assert {it["sessionId"] for it in told} == {session}

    end = len(editor.seen)
    rows = (await editor.call("session/list"))["sessions"]
    assert len(editor.seen) == end + 1
    assert [row["cwd"] for row in rows] == ["/", "/"]


async def test_a_client_is_asked_nothing_that_it_did_not_declare(editor):
    await greet(editor, 1)
    session = await editor.new()
    form = {"mode": "form", "message": "?", "requestedSchema": {"type": "object"}}
    editor.start(session, steps(["request", "elicitation/create", form]))
    other = await editor.new()
    await editor.prompt(
        other,
        steps(
            ["request", "fs/read_text_file", {"path": "/a"}],
            ["request", "terminal/create", {"command": "true"}],
        ),
    )
    assert not [message for message in editor.seen if "method" in message and "id" in message]
    await editor.call("session/close", sessionId=session)
