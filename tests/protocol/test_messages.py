import json

import pytest

from acphub.protocol import jsonrpc
from acphub.protocol.addressing import readdress
from acphub.protocol.events import Noted, event_line
from acphub.protocol.framer import Malformed
from acphub.protocol.limits import MAX_MESSAGE_BYTES, MIB
from acphub.protocol.messages import MessageReader, decode_entries
from acphub.protocol.permissions import REQUEST_PERMISSION, selected
from acphub.protocol.standin import bounded
from acphub.protocol.text import one_line, printable
from acphub.protocol.updates import AgentMessageChunk, UnknownUpdate, text_block, update_line
from acphub.rules.named import Place
from acphub.rules.policies import decide
from acphub.rules.requests import Question
from tests.support import schema


def test_a_stream_decodes_to_typed_messages_and_keeps_what_is_unknown():
    chunk = AgentMessageChunk(text_block("hi"), meta={"vendor": 1})
    novel = {"sessionUpdate": "novel", "field": [1]}
    misshapen = {"sessionUpdate": "plan", "entries": "none"}
    lines = [update_line("s", update) for update in (chunk, novel, misshapen)]
    reader = MessageReader()
    found = reader.feed(b"".join(lines) + b"\r\n[1]\n{}\n" + jsonrpc.response(7, None)[:-1])
    assert [message.update for message in found[:3]] == [
        chunk,
        UnknownUpdate("novel", novel),
        UnknownUpdate("plan", misshapen),
    ]
    assert [type(message) for message in found[3:]] == [Malformed, Malformed]
    [last] = reader.finish()
    assert (last.is_response, last.id) == (True, 7)


@pytest.mark.parametrize("params", [b"", b',"params":null', b',"params":[]', b',"params":{}'])
def test_an_update_without_its_parameters_is_an_envelope(params):
    [message] = MessageReader().feed(b'{"method":"session/update"%s}\n' % params)
    assert message.method == "session/update"


def test_journal_lines_decode_one_for_one():
    note = Noted("hello", "info")
    lines = [event_line("s", note), jsonrpc.notification("_x/y", {"sessionId": "s"})]
    assert decode_entries(lines) == [note, None]


def test_readdressing_changes_only_the_session():
    update = b'{"sessionId": "a", "n": 1e999, "text": "\\u00e9"}'
    line = b'{"method": "m", "params": {"update": %s, "sessionId": "a"}}\n' % update
    assert (
        readdress(line, "b") == b'{"method":"m","params":{"update":%s,"sessionId":"b"}}\n' % update
    )


HUGE = "é" * (8 * MIB)


@pytest.mark.parametrize(
    "update",
    [
        lambda: {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": HUGE}},
        lambda: {
            "sessionUpdate": "user_message_chunk",
            "content": {"type": "image", "mimeType": "image/png", "data": "A" * 16 * MIB},
        },
        lambda: {
            "sessionUpdate": "tool_call",
            "toolCallId": "t",
            "title": "Edit",
            "content": [{"type": "diff", "path": "/p", "newText": "x" * 20_000}] * 900,
        },
        lambda: {
            "sessionUpdate": "tool_call_update",
            "toolCallId": "t",
            "rawOutput": {str(key): "x" * 100 for key in range(160_000)},
            "_meta": {"vendor": 1},
        },
    ],
)
def test_a_stand_in_is_small_valid_and_says_what_is_missing(update):
    original = update()
    line = update_line("s", original)
    message = json.loads(small := bounded(line, 9))
    schema.check(message)
    assert len(small) <= MIB + 1
    stand_in = message["params"]["update"]
    mark = {"bytes": len(line) - 1, "reason": "too_large", "position": 9}
    assert stand_in["_meta"] == original.get("_meta", {}) | {"acphub": {"omitted": mark}}
    assert stand_in.keys() - {"_meta"} == original.keys() - {"_meta"}


def test_a_message_at_the_limit_goes_whole():
    def of_size(size):
        empty = update_line("s", AgentMessageChunk(text_block("")))
        return update_line("s", AgentMessageChunk(text_block("x" * (size - len(empty)))))

    assert len(bounded(of_size(MAX_MESSAGE_BYTES))) == MAX_MESSAGE_BYTES
    assert b"too_large" in bounded(of_size(MAX_MESSAGE_BYTES + 1))


def test_a_policy_never_grants_more_than_once_unless_it_must():
    def request(kind, *offered):
        return {
            "toolCall": {"kind": kind},
            "options": [{"optionId": o, "kind": o} for o in offered],
        }

    def decided(policy, *arguments):
        question = Question(REQUEST_PERMISSION, request(*arguments))
        decision = decide([policy], question, {}, Place("/", "/", str))
        return decision and decision.result

    assert decided("allow-all", "edit", "allow_always", "allow_once") == selected("allow_once")
    assert decided("allow-all", "edit", "allow_always") == selected("allow_always")
    assert decided("allow-reads", "read", "allow_always") is None
    assert decided("allow-reads", "fetch", "allow_once") is None
    assert decided("deny-all", "read", "allow_once") == {"outcome": {"outcome": "cancelled"}}


def test_text_cannot_drive_a_terminal():
    assert printable("a\x1b[2J\x9b\r\n\tb\r\u202e") == "a\\x1b[2J\\x9b\n\tb\\r\\u202e"
    assert one_line("\n  one\ntwo three", 9) == "one two …"
