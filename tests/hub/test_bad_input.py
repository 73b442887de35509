import base64
import json

import pytest

from acphub.protocol.limits import MAX_LINE_BYTES
from tests.support.processes import alive
from tests.support.raw import Failed
from tests.support.scripted_agent import steps


def raw(data):
    return ["raw", base64.b64encode(data).decode()]


def chunk(text, ending=b"\n"):
    return (
        b'{"jsonrpc":"2.0","method":"session/update","params":{"sessionId":"$SESSION","update":'
        b'{"sessionUpdate":"agent_message_chunk","content":{"type":"text","text":"%s"}}}}%s'
    ) % (text, ending)


async def test_updates_survive_whatever_else_an_agent_writes(hub):
    output = [
        b"Debugger attached \x1b[31m\n\n42\nnull\n{}\n[]\n\xff\xfe\n",
        chunk(b"crlf", b"\r\n"),
        chunk(b"half \\ud83d"),
        chunk(b"bytes \xff"),
        b'{"id":1,"level":"info"}\n',
        chunk(b"NaN").replace(b'"content"', b'"_meta":{"n":[NaN,-Infinity]},"content"'),
        b'{"method":"session/update","params":' + b"[" * 1_000_000 + b"\n",
        b'{"jsonrpc":"2.0","id":99,"result":{}}\n',
        b'{"jsonrpc":"2.0","method":"_acphub/event","params":{"sessionId":"$SESSION"}}\n',
        b'{"jsonrpc":"2.0","method":"$/cancel_request","params":{"requestId":"none"}}\n',
        b"\xef\xbb\xbf" + chunk(b"bom"),
    ]
    client = await hub.connect({"events": True})
    session = await client.new()
    script = steps(raw(b"".join(output)), ["big", MAX_LINE_BYTES], ["say", "end"])
    assert await client.prompt(session, script) == [
        "crlf",
        "half \ufffd",
        "bytes \ufffd",
        "NaN",
        "bom",
        "end",
    ]
    nested, oversized = [event["text"] for event in client.events("noted")]
    assert "nested too deeply" in nested
    assert "over the limit" in oversized
    assert "not a message" in hub.log()


@pytest.mark.parametrize(
    "broken",
    [
        b'{"jsonrpc":"2.0","id":1,"result":{"stopReason":\n',
        b'{"jsonrpc":"2.0","id":1}\n',
        b'{"jsonrpc":"2.0","error":{"code":-32603},"id":1}\n',
    ],
)
async def test_an_unreadable_response_ends_the_turn(hub, broken):
    client = await hub.connect()
    session = await client.new()
    with pytest.raises(Failed, match="cannot be read"):
        await client.prompt(session, steps(raw(broken), ["hang"]))


async def test_each_bad_request_is_answered_and_the_connection_goes_on(hub):
    client = await hub.connect()
    session = await client.new()
    await client.incoming("session/update")
    head = b'{"jsonrpc":"2.0","id":"x","method":"session/prompt","params":'

    def prompt(blocks):
        return head + json.dumps({"sessionId": session, "prompt": blocks}).encode() + b"}"

    for line, expected in [
        (b"not json", (None, -32700)),
        (b"[]", (None, -32600)),
        (b'{"id":{},"method":"x"}', (None, -32600)),
        (b'{"id":1}', (None, -32600)),
        (head + b"[" * 1_000_000, ("x", -32600)),
        (head + b'"' + b"x" * MAX_LINE_BYTES + b'"}', ("x", -32600)),
        (head + b"5}", ("x", -32602)),
        (head + b"null}", ("x", -32602)),
        (head + b'{"sessionId":"nope","prompt":[]}}', ("x", -32002)),
        (prompt("text"), ("x", -32602)),
        (prompt([{"type": "image"}]), ("x", -32602)),
        (b'{"id":"x","method":"session/new","params":{"cwd":"relative"}}', ("x", -32602)),
        (b'{"id":"x","method":"session/new","params":{"cwd":"/no/such\\u0000"}}', ("x", -32602)),
        (b'{"id":"x","method":"session/list","params":{"cursor":"made up"}}', ("x", -32602)),
        (b'{"id":"x","method":"_acphub/nothing"}', ("x", -32601)),
    ]:
        client.writer.write(line + b"\n")
        reply = await client.read()
        assert (reply["id"], reply["error"]["code"]) == expected, line[:80]
    client.writer.write(
        prompt([{"type": "text", "text": "a\ud83d?"}]).replace(b"?", b"\xff") + b"\n"
    )
    assert await client.result("x")
    assert client.said() == ["a\ufffd\ufffd"]


@pytest.mark.parametrize(
    ("quirks", "words"),
    [
        ("crash", ["exited with code 1", "cannot find libfoo", "acphub doctor"]),
        (
            "hang",
            ["did not answer initialize within 1 s", "waiting for a browser", "start_seconds"],
        ),
        ("v2", ["speaks ACP version 2"]),
    ],
)
async def test_an_agent_that_does_not_start_gives_its_cause(hub, quirks, words):
    hub.configure(tables="[limits]\nstart_seconds = 1" if quirks == "hang" else "", quirks=quirks)
    client = await hub.connect({"env": {"API_KEY": "a-secret-value"}})
    with pytest.raises(Failed) as failure:
        await client.new()
    assert [word for word in words if word not in str(failure.value)] == []
    assert "a-secret-value" not in str(failure.value) + hub.log()
    assert not any(alive(message["pid"]) for message in hub.received())


async def test_a_missing_or_unknown_agent_says_what_to_do(hub):
    hub.configure(tables='[agents.gone]\ncommand = ["no-such-program"]')
    client = await hub.connect({"agent": "gone"})
    with pytest.raises(Failed, match=r"not on PATH.*agents\.gone\.command"):
        await client.new()
    with pytest.raises(Failed, match="no agent named 'other'"):
        await client.new({"agent": "other"})


async def test_unread_responses_do_not_pile_up(hub):
    client = await hub.connect({"asks": False})
    question = {"toolCall": {"toolCallId": "t", "title": "x" * 2**22}, "options": []}
    session = await client.new()
    client.start(session, steps(["request", "session/request_permission", question]))
    await client.call("_acphub/wait", sessionIds=[session])
    requests = b"".join(b'{"id":"%d","method":"_acphub/pending"}\n' % n for n in range(30))
    client.writer.write(requests)
    with pytest.raises(Failed, match="Read them first"):
        await client.result("29")


async def test_limits_refuse_with_the_setting_to_raise(hub):
    hub.configure(tables="[limits]\nmax_agents = 1\nmax_queued_prompts = 1")
    client = await hub.connect()
    session = await client.new()
    with pytest.raises(Failed, match="max_agents") as failure:
        await client.new()
    assert failure.value.reason == "limit"
    client.start(session, steps(["say", "on"], ["gate", "never"]))
    await client.hear("on")
    client.start(session, "queued")
    with pytest.raises(Failed, match="max_queued_prompts"):
        await client.prompt(session, "one too many")
    for _ in range(1022):
        client.send("_test/slow", sessionId=session)
    with pytest.raises(Failed, match="1024 open requests"):
        await client.call("_acphub/ping")
