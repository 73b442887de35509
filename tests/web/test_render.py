import base64
import random
import re
from html.parser import HTMLParser

import pytest
from pygments.lexer import RegexLexer
from pygments.token import Keyword, Text

from acphub.conversation import items
from acphub.conversation.whole import whole_items
from acphub.protocol import events
from acphub.protocol.jsonrpc import ErrorObject
from acphub.protocol.permissions import REQUEST_PERMISSION
from acphub.protocol.rows import Row
from acphub.web.export import render_html
from acphub.web.render import code, deadline
from acphub.web.render.asks import ask_form
from acphub.web.render.markdown import section_html
from acphub.web.render.splitter import Section
from tests.conversation.test_fold import call, chunk, entries, update

HOSTILE = [
    "<script>alert(1)</script>",
    '"><img src=x onerror=alert(1)>',
    "' onmouseover='alert(1)",
    "[a](javascript:alert(1))",
    "[a](JaVa&#x53;cript:alert(1))",
    "[a](data:text/html,x) <vbscript:x> [b](//example.test)",
    "![a](https://example.test/pixel.png)",
    '[a](https://example.test/"onclick="x)',
    '```"><iframe>\n</pre><style>*{}</style>\n```',
    "| <svg> |\n|:-:|\n| <base href=x> |",
    "\x1b]8;;javascript:x\x1b\\a\x1b]8;;\x1b\\ \x1b[31m<b>\x1b[0m",
    "javascript:alert(1)",
    "\n\n",
]
ALLOWED_TAG = re.compile(
    "a|article|blockquote|br|button|code|del|details|div|em|fieldset|footer|form|h1|h2|header|hr|"
    "img|input|ins|label|legend|li|main|ol|p|pre|s|small|span|strong|summary|table|tbody|td|th|"
    "thead|time|tr|ul"
)


class Inspector(HTMLParser):
    def handle_starttag(self, tag, attributes):
        assert ALLOWED_TAG.fullmatch(tag)
        for name, value in attributes:
            assert not name.startswith("on") and name != "style"
            if name == "href":
                assert value.startswith(("https://", "http://", "mailto:", "#"))
            if name == "src":
                assert value.startswith("data:image/png;base64,")


def exported(*parts, title="A title"):
    return "".join(render_html(Row("id", "/folder", title), [entries(*parts)]))


@pytest.mark.parametrize("seed", range(25))
def test_outside_text_stays_text_in_every_field(seed):
    rng = random.Random(seed)

    def bad():
        return "".join(rng.choices(HOSTILE, k=rng.randint(1, 3)))

    def block(**fields):
        return {"sessionUpdate": "agent_message_chunk", "content": fields}

    content = [
        {"type": "content", "content": {"type": "text", "text": bad()}},
        {"type": "diff", "path": bad(), "oldText": bad(), "newText": bad()},
        {"type": "session", "sessionId": bad()},
    ]
    field = {"type": bad(), "title": bad(), "description": bad(), "default": bad()}
    schema = {"properties": {bad(): field, "x": {"oneOf": [{"const": bad(), "title": bad()}]}}}
    option = {"optionId": bad(), "name": bad(), "kind": bad()}
    tool = {"toolCallId": "t", "title": bad(), "content": content}
    parts = [
        events.TurnStarted("1", bad()),
        chunk(bad(), "user_message_chunk"),
        chunk(bad(), "agent_thought_chunk"),
        chunk(bad()),
        block(type="image", mimeType=rng.choice(["image/png", "image/svg+xml", bad()]), data=bad()),
        block(type="image", mimeType="image/svg+xml", data="AAAA"),
        block(type="resource_link", name=bad(), uri=bad()),
        block(type="resource", resource={"uri": bad(), "text": bad()}),
        call("t", title=bad(), kind=bad(), status=bad(), content=content, rawInput={bad(): bad()}),
        call("u", kind="execute", rawInput={"command": bad()}, locations=[{"path": bad()}]),
        update("u", _meta={"terminal_output": {"data": bad()}, "terminal_exit": {"signal": bad()}}),
        {"sessionUpdate": "plan", "entries": [{"content": bad(), "priority": "", "status": bad()}]},
        {"sessionUpdate": "subagent_update", "sessionId": bad(), "title": bad()},
        {"sessionUpdate": bad(), bad(): bad()},
        events.Asked(bad() + "1", REQUEST_PERMISSION, {"toolCall": tool, "options": [option]}),
        events.Asked(
            "2", "elicitation/create", {"message": bad(), "url": bad(), "requestedSchema": schema}
        ),
        events.Answered("2", bad(), {"action": "accept", "content": {"a": bad()}}),
        events.Noted(bad(), bad()),
        events.TurnEnded("1", bad()),
        events.TurnEnded("2", error=ErrorObject(1, bad())),
    ]
    Inspector().feed(exported(*parts, title=bad()).partition("<body>")[2])
    asks = [w.item for w in whole_items([entries(*parts)]) if isinstance(w.item, items.Ask)]
    assert len(asks) == 2
    Inspector().feed("".join(map(ask_form, asks)))


@pytest.mark.parametrize(
    ("text", "html"),
    [
        ("See https://example.test/a.", '<a href="https://example.test/a" target="_blank"'),
        ("Edit main.rs and setup.py", "<p>Edit main.rs and setup.py</p>"),
        ("[app.py](/src/my%20app.py)", '<a title="/src/my app.py">app.py</a>'),
        ("![plot](https://example.test/p.png)", ">Image: plot</a>"),
        ("- [x] done", 'disabled aria-label="Done" checked> done'),
        ("```py\ndef f(): pass\n```", '<span class="k">def</span> <span class="f">f</span>'),
        ("```nonsense\na < b\n```", "<code>a &lt; b\n</code>"),
    ],
)
def test_markdown(text, html):
    assert html in section_html(Section(text))


def test_terminal_output_has_colours_and_only_the_last_state_of_a_line():
    output = "10%\r100%\r\n\x1b]0;title\x07\x1b[1;31mFAIL\x1b[0m <x>\x1b[2K\n"
    assert code.terminal_html(output) == '100%\n<span class="a1 bold">FAIL</span> &lt;x&gt;\n'


def test_characters_that_could_disguise_a_command_are_spelled_out():
    tool = items.ToolCall(tool_call_id="t", kind="execute", title="echo safe\rrm \u202ex")
    form = ask_form(items.Ask(ask="1", method=REQUEST_PERMISSION, params={}, tool=tool))
    assert "\r" not in form and "\u202e" not in form
    assert r"echo safe\rrm \u202ex" in re.sub("<.*?>", "", form)


def test_a_lexer_that_backtracks_without_end_gives_plain_text(monkeypatch):
    tokens = {"root": [(r"(a+)+b", Keyword), (r".", Text)]}
    lexer = type(RegexLexer)("Endless", (RegexLexer,), {"tokens": tokens})()
    monkeypatch.setattr(code, "_lexer", lambda language: lexer)
    monkeypatch.setattr(deadline, "SECONDS", 0.05)
    assert code.highlight("a" * 60, "any") == "a" * 60


def test_an_export_has_whole_bodies_and_images():
    output = "".join(f"line {n}\n" for n in range(5000))
    data = base64.b64encode(b"picture").decode()
    image = {"type": "image", "mimeType": "image/png", "data": data}
    page = exported(
        {"sessionUpdate": "user_message_chunk", "content": image},
        call("t", kind="execute", status="completed", rawOutput=output),
    )
    assert f'src="data:image/png;base64,{data}"' in page
    assert all(f"line {n}\n" in page for n in range(0, 5000, 7))
    assert "<script" not in page
