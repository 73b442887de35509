import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from acphub.cli.terminal.render import Renderer
from acphub.client.asks import Elicitation, PermissionOption, PermissionRequest
from acphub.protocol import events
from acphub.protocol.jsonrpc import ErrorObject
from acphub.protocol.updates import (
    AgentMessageChunk,
    AgentThoughtChunk,
    ContentBlock,
    Plan,
    PlanEntry,
    ToolCall,
    ToolCallUpdate,
    ToolContent,
    UnknownUpdate,
    UserMessageChunk,
    text_block,
)


def render(*batches, detail="normal", colour=False):
    parts = []
    with Renderer(parts.append, colour=colour, detail=detail) as renderer:
        for batch in batches:
            renderer.feed(batch)
    return "".join(parts)


def said(text):
    return AgentMessageChunk(text_block(text))


def output(text):
    return [ToolContent("content", text_block(text))]


DIFF = ToolContent("diff", path="a.py", old_text="x = 1\ny = 2\n", new_text="x = 1\ny = 3\n")
OPTIONS = [PermissionOption("ok", "Allow", "allow_once")]
ASK = PermissionRequest("s", {"toolCallId": "edit"}, OPTIONS, id="ask-1")
TURN = [
    events.TurnStarted("t", "me", at=0),
    UserMessageChunk(text_block("Fix it,\nplease")),
    UserMessageChunk(ContentBlock("resource", resource={"uri": "file:///n.txt", "text": "long"})),
    AgentThoughtChunk(text_block("\n\nLook first.\n\n")),
    Plan([PlanEntry("Test", "high", "in_progress"), PlanEntry("Edit", "high", "pending")]),
    ToolCall("run", "Terminal", "execute", "pending"),
    ToolCallUpdate("run", "Run the tests", raw_input={"command": "pytest -q"}),
    ToolCallUpdate("run", status="failed", content=output("\n".join("abcdefgh"))),
    Plan([PlanEntry("Test", "high", "completed"), PlanEntry("Edit", "high", "pending")]),
    ToolCall("edit", "Edit a.py", "edit", "pending", [DIFF], raw_input={"path": "a.py"}),
    events.Asked("ask-1", ASK.method, ASK.params),
    ASK,
    events.Answered("ask-1", "zed", {"outcome": {"outcome": "selected", "optionId": "ok"}}),
    ToolCallUpdate("edit", status="completed"),
    said("Fixed"),
    said(".\n"),
    events.TurnEnded("t", "end_turn", at=1500),
]
EXPECTED = """\
› Fix it,
  please [file:///n.txt]

Look first.

Plan
  ▸ Test
  ○ Edit

● Run the tests
  $ pytest -q
  … 2 lines before
  c
  d
  e
  f
  g
  h
  ✗ Failed

Plan
  ✓ Test

● Edit a.py
? Needs permission
  a.py
  @@
   x = 1
  -y = 2
  +y = 3
  Allowed by zed

Fixed.

── Done · 1.5s
"""


def test_a_turn_reads_the_same_replayed_and_live():
    assert render(TURN) == EXPECTED
    assert render(*([entry] for entry in TURN)) == EXPECTED


def test_quiet_keeps_what_the_agent_says_and_asks():
    assert render([*TURN[:10], *TURN[13:]], detail="quiet") == "Fixed.\n"
    assert "? Edit a.py" in render(TURN, detail="quiet")


def test_verbose_cuts_nothing():
    text = "\n".join(f"line {number}" for number in range(500))
    call = ToolCall("c", "cat", "read", "completed", output(text))
    assert render([call]) == "● cat\n  500 lines\n"
    assert render([call], detail="verbose").count("\n  line ") == 500


@pytest.mark.parametrize("detail", ["normal", "verbose"])
def test_streamed_terminal_output_ends_with_its_last_lines(detail):
    deltas = [
        ToolCallUpdate("c", meta={"terminal_output_delta": {"data": f"\x1b[32m{number}\x1b[0m\n"}})
        for number in range(3000)
    ]
    ending = ToolCallUpdate("c", status="completed")
    text = render([ToolCall("c", "seq", "execute", "in_progress"), *deltas, ending], detail=detail)
    assert text.endswith("  2998\n  2999\n")
    assert ("… 2,994 lines before" in text) == (detail == "normal")


def test_a_request_shows_all_that_would_run():
    command = "echo " + "a" * 500 + "; rm -rf ~"
    call = {"toolCallId": "c", "title": "Say hello", "rawInput": {"command": command}}
    assert command in render([PermissionRequest("s", call, OPTIONS, id=1)])


@settings(derandomize=True, deadline=None)
@given(
    st.text("\x1b\x07\x08\r\n\x9b\x9d\u202e[]0;2Jm a", max_size=12),
    st.sampled_from(["normal", "verbose"]),
)
def test_no_text_acts_on_the_terminal(text, detail):
    diff = ToolContent("diff", path=text, old_text=text, new_text=text * 2)
    call = {"toolCallId": text, "title": text, "rawInput": {"command": text + "!"}}
    entries = [
        *map(said, text),
        UserMessageChunk(text_block(text)),
        AgentThoughtChunk(ContentBlock(text, uri=text)),
        Plan([PlanEntry(text, text, text)]),
        ToolCall(text, text, text, "failed", [diff, *output(text)]),
        PermissionRequest(text, call, [PermissionOption(text, text, text)], id=1),
        Elicitation(text, "url", url=text, id=2),
        events.Answered("1", text, None),
        events.Noted(text, text),
        UnknownUpdate(text, {text: text}),
        events.TurnEnded(text, text),
        events.TurnEnded(text, error=ErrorObject(1, text)),
    ]
    assert not re.search("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e]", render(entries, detail=detail))
    coloured = render(entries, detail=detail, colour=True)
    assert re.sub(r"\x1b\[[0-9;]+m", "", coloured) == render(entries, detail=detail)


@pytest.mark.parametrize(
    ("then", "ending"),
    [
        ([], "The agent stopped at a denial"),
        ([said("Another way.")], "Cancelled"),
        ([events.CancelRequested("t", "me")], "Cancelled"),
    ],
)
def test_a_turn_that_the_agent_ends_at_a_denial_says_so(then, ending):
    options = [{"optionId": "no", "name": "No", "kind": "reject_once"}]
    params = {"toolCall": {"toolCallId": "c", "title": "git push"}, "options": options}
    denied = [
        events.Asked("a", "session/request_permission", params),
        events.Answered("a", "policy:night", {"outcome": {"optionId": "no"}}, "git push"),
    ]
    shown = render([*denied, *then, events.TurnEnded("t", "cancelled")])
    assert shown.startswith("Denied by policy:night (git push): git push\n")
    assert shown.endswith(f"── {ending}\n")


@pytest.mark.parametrize("detail", ["normal", "verbose"])
def test_output_that_comes_after_a_calls_end_is_printed_once(detail):
    def printed(text):
        return ToolCallUpdate("t", meta={"terminal_output_delta": {"data": text}})

    start = [ToolCall("t", "serve", "execute"), printed("up\n")]
    ending, late = [ToolCallUpdate("t", status="completed")], [printed("down\n")]
    assert render(start, ending, late, detail=detail).split() == ["●", "serve", "up", "down"]
