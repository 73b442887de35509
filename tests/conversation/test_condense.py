import json
import random

import msgspec
import pytest

from acphub.conversation import condense
from acphub.conversation.condense import Condenser
from acphub.conversation.fold import Fold
from acphub.conversation.items import Appended, Began
from acphub.protocol.events import Noted, event_line
from acphub.protocol.framer import split_lines
from acphub.protocol.messages import decode_entries
from acphub.protocol.updates import update_line
from acphub.stress.workloads import Burst, Repeat

TEXTS = ["", "a", "word ", 'say "hi"', "back\\", "\n", "é語🚀", '","x":"', "text"]
IMAGE = {"type": "image", "data": "AAAA", "mimeType": "image/png"}


def chunk(text, kind="agent_message", **fields):
    return {"sessionUpdate": f"{kind}_chunk", "content": {"type": "text", "text": text}, **fields}


def call(name, **fields):
    return {"sessionUpdate": "tool_call", "toolCallId": name, "title": name, **fields}


def update(name, **fields):
    return {"sessionUpdate": "tool_call_update", "toolCallId": name, **fields}


def output(text):
    return [{"type": "content", "content": {"type": "text", "text": text}}]


def condensed(*updates):
    condenser = Condenser()
    condenser.feed([update_line("s", each) for each in updates])
    lines = split_lines(b"".join(condenser.finish().pieces))
    return [json.loads(line)["params"]["update"] for line in lines]


def folded(lines):
    """Each item in its last state with its content, and the session's state."""
    fold, contents = Fold(), {}
    entries = decode_entries([line for line in lines if b"_acphub/event" not in line])
    for change in [*fold.feed(entries), *fold.finish()]:
        if isinstance(change, Began):
            contents[change.item] = []
        elif isinstance(change, Appended):
            parts = contents[change.item]
            if parts and isinstance(parts[-1], str) and isinstance(change.content, str):
                parts[-1] += change.content
            else:
                parts.append(change.content)
    placeless = {"position": 0, "lastPosition": 0}
    return [(msgspec.to_builtins(i) | placeless, c) for i, c in contents.items()], fold.state


def random_line(rng):
    def maybe(chance, **fields):
        return fields if rng.random() < chance else {}

    text, name = rng.choice(TEXTS), rng.choice("abc")
    terminal = {"terminal_id": name, "data": text}
    tool = (
        maybe(0.5, status=rng.choice(["pending", "in_progress", "completed", "failed", None]))
        | maybe(0.3, content=rng.choice([output(text), [], None]))
        | maybe(0.2, rawOutput={"text": text}, kind="read")
        | maybe(0.2, _meta={"vendor": {name: text}})
        | maybe(0.2, _meta={rng.choice(["terminal_output", "terminal_output_delta"]): terminal})
        | maybe(0.05, _meta={"terminal_exit": {"exit_code": rng.choice([0, 1, None])}})
    )
    said = maybe(0.2, messageId=rng.choice("mn")) | maybe(0.1, _meta={"text": rng.choice(TEXTS)})
    choices = [
        (12, chunk(text, **said)),
        (3, chunk(text, rng.choice(["agent_thought", "user_message"]), **said)),
        (1, chunk(text) | {"content": IMAGE}),
        (4, call(name, **tool)),
        (12, update(name, **tool)),
        (1, {"sessionUpdate": "plan", "entries": []}),
        (2, {"sessionUpdate": "usage_update", "used": rng.randrange(9), "size": 9}),
        (1, {"sessionUpdate": "session_info_update", rng.choice(["title", "updatedAt"]): text}),
        (1, {"sessionUpdate": "of_the_future", "text": text}),
        (1, None),
    ]
    [chosen] = rng.choices([each for _, each in choices], [weight for weight, _ in choices])
    if chosen is None:
        return event_line("s", Noted(text, "info"))
    line = update_line("s", chosen)
    return json.dumps(json.loads(line)).encode() + b"\n" if rng.random() < 0.05 else line


@pytest.mark.parametrize("seeds", [range(start, start + 250) for start in (0, 250, 500)])
def test_the_fold_is_the_same_wherever_the_exact_lines_take_over(seeds, monkeypatch):
    for seed in seeds:
        rng = random.Random(seed)
        monkeypatch.setattr(condense, "PORTION_BYTES", rng.choice([20, 1000, 10**6]))
        monkeypatch.setattr(condense, "MAX_HELD_BYTES", rng.choice([2000, 10**6]))
        monkeypatch.setattr(condense, "_LONG_RESULT_BYTES", rng.choice([200, 10**6]))
        lines = [random_line(rng) for _ in range(rng.randrange(1, 60))]
        condenser, given, expected = Condenser(), [], folded(lines)
        loaded = rng.randint(1, len(lines))
        while condenser.position < loaded:
            condenser.feed(lines[condenser.position : loaded][: rng.randint(1, 20)])
            if portion := condenser.finish() if condenser.position == loaded else condenser.take():
                given += split_lines(b"".join(portion.pieces))
                assert folded(given + lines[portion.end :]) == expected, seed


def test_chunks_are_joined_unless_more_than_their_text_differs():
    usage = {"sessionUpdate": "usage_update", "used": 1, "size": 9}
    marked = [chunk("c", _meta={"n": 1}), chunk("d", _meta={"n": 2})]
    image = chunk("") | {"content": IMAGE}
    assert condensed(chunk('"a'), usage, chunk("b\\"), *marked, image, usage | {"used": 2}) == [
        *(chunk('"ab\\'), *marked, image, usage | {"used": 2})
    ]


def test_calls_that_ran_side_by_side_come_in_their_final_state():
    assert condensed(
        call("a", status="pending", _meta={"vendor": {"tool": "Bash"}}),
        call("b", status="pending"),
        update("a", status="completed", content=output("done"), extra=1),
        update("a", title=None, _meta={"vendor": {"seconds": 2}}),
        update("b", status="failed"),
        chunk("So."),
    ) == [
        call("a", status="completed", content=output("done"), extra=1)
        | {"_meta": {"vendor": {"tool": "Bash", "seconds": 2}}},
        call("b", status="failed"),
        chunk("So."),
    ]


def test_terminal_output_is_joined_and_stays_in_an_update():
    def said(data):
        return {"terminal_output": {"terminal_id": "t", "data": data}}

    info, end = {"terminal_info": {"terminal_id": "t"}}, {"terminal_exit": {"exit_code": 0}}
    assert condensed(
        call("a", _meta=info),
        update("a", _meta=said("one\n")),
        update("a", _meta=said("two\n") | end, status="completed"),
    ) == [call("a", _meta=info, status="completed"), update("a", _meta=said("one\ntwo\n") | end)]


def test_a_second_exit_does_not_replace_the_first():
    exits = [update("a", _meta={"terminal_exit": it}) for it in ({"exit_code": 3}, {"signal": "X"})]
    assert condensed(call("a"), *exits) == [call("a"), *exits]


def test_a_long_result_follows_its_call_unless_it_replaces_long_output():
    text = "x" * 20_000
    result = update("a", status="completed", content=output(text))
    assert condensed(call("a"), update("a", kind="read"), result) == [
        call("a", kind="read"),
        result,
    ]
    assert condensed(call("a"), update("a", content=output(text[:5000])), result) == [
        call("a", status="completed", content=output(text))
    ]


def test_a_malformed_update_does_not_spoil_its_call():
    updates = [call("a"), update("a", content="not a list")]
    assert condensed(*updates) == updates


def test_output_that_every_update_repeats_comes_once():
    lines, condenser = list(Repeat(500).lines("s")), Condenser()
    for line in lines:
        condenser.feed([line])
        assert condenser.take() is None
    [line] = condenser.finish().pieces
    assert len(line) < len(lines[-1]) + 100


def test_little_is_held_even_behind_a_call_that_never_ends():
    condenser, held = Condenser(), 0
    for line in [update_line("s", call("endless")), *Burst(4000, 20).lines("s")]:
        condenser.feed([line])
        portion = condenser.take()
        held = 0 if portion else held + len(line)
        assert held < condense.MAX_HELD_BYTES * 1.2
