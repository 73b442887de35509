"""A turn's last message, for scripts."""

import json
from random import Random

import pytest

from acphub.client import blocking
from acphub.conversation import answer
from acphub.conversation.answer import LastMessage
from acphub.protocol import events
from acphub.protocol.updates import AgentMessageChunk, AgentThoughtChunk, ToolCall, text_block
from tests.support.scripted_agent import steps

CALL = ["update", {"sessionUpdate": "tool_call", "toolCallId": "c", "title": "Look"}]
WORK = steps(["say", "Let me look."], CALL, ["ask"], CALL, ["say", "It is "], ["say", "42.\n"])


def said(text, message_id=None):
    return AgentMessageChunk(text_block(text), message_id)


def last(*entries):
    message = LastMessage()
    message.feed(entries)
    return message


@pytest.mark.slow
def test_only_the_last_message_is_printed(hub):
    def out(*arguments):
        return hub.acphub(*arguments, check=True).stdout

    assert out("run", "--name", "a", "--policy", "allow-all", "--answer", WORK) == "It is 42.\n"
    assert out("show", "a", "--answer") == "It is 42.\n"
    assert json.loads(out("send", "a", "--json", WORK).splitlines()[-1])["answer"] == "It is 42."
    assert json.loads(out("send", "a", "--json", "--answer", "x"))["answer"] == "x"
    assert "A tool" not in out("send", "a", "-q", WORK)
    shown = out("send", "a", WORK)
    assert [line for line in shown.splitlines() if "A tool" in line or "policy" in line] == [
        "Allowed by policy:allow-all: A tool"
    ]
    assert out("send", "a", "--answer", steps(CALL)) == out("show", "a", "--answer") == ""
    assert hub.acphub("send", "a", "--answer", "-d", "x").returncode == 2


def test_an_answer_longer_than_the_first_read_is_whole(hub):
    with blocking.connect(home=hub.home.root) as client:
        turn = client.new_session().prompt(steps(["say", "First."], CALL, ["count", 3000, 100]))
        assert turn.text().startswith("First.0 ")
        [row] = client.sessions()
        assert turn.answer == client.last_answer(row.session_id)
        assert turn.answer.split() == [str(number) for number in range(3000)]


def test_where_a_message_ends():
    assert last(said("a", "1"), said("b", "2"), said("c", "2")).text == "bc"
    assert last(said("a"), AgentThoughtChunk(text_block("hm")), said("b")).text == "ab"
    assert last(said("a"), ToolCall("c"), said("\n")).text == "a"
    assert last(said("a"), events.TurnStarted("t", "me")).text == ""


def test_a_message_past_the_limit_keeps_its_end(monkeypatch):
    monkeypatch.setattr(answer, "MAX_CHARACTERS", 4)
    message = LastMessage()
    for digit in "0123456789" * 3:
        message.feed([said(digit)])
    assert message.text == "[…]6789"


def test_a_tail_that_is_certain_agrees_with_the_whole():
    random = Random(3)
    kinds = [said("a"), said("b", "1"), said("c", "2"), said(" "), ToolCall("c")]
    for _ in range(2000):
        entries = random.choices([*kinds, events.TurnStarted("t", "me")], k=8)
        tail = last(*entries[random.randrange(8) :])
        assert not tail.is_certain or tail.text == last(*entries).text, entries
