import json
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from acphub.protocol.framer import Framer, LineDecoder, Malformed, Oversized, repair
from acphub.protocol.limits import KIB, MAX_LINE_BYTES, MIB

seeded = settings(derandomize=True, deadline=None, max_examples=300)

TEXTS = st.text(st.sampled_from('a "\\\r\n\u2028\u2029\x85\x0b\x0c😀é中'), max_size=12)
LINES = st.one_of(
    TEXTS.map(lambda text: json.dumps({"text": text}, ensure_ascii=False)),
    TEXTS.map(lambda text: json.dumps([text])),
    st.sampled_from(["", " ", "\r", "{", '{"a":1}{"b":2}', '{"a":\r1}', "noise 😀", '"\u2028']),
)
STREAMS = st.lists(st.tuples(LINES, st.sampled_from(["\n", "\r\n", ""]))).map(
    lambda lines: "".join(line + ending for line, ending in lines).encode()
)


def framed(data, cuts, limit=MAX_LINE_BYTES):
    framer, lines = Framer(limit), []
    edges = sorted({0, len(data), *(cut % (len(data) + 1) for cut in cuts)})
    for start, end in zip(edges, edges[1:], strict=False):  # noqa: RUF007
        lines += framer.feed(data[start:end])
        assert framer.buffered <= limit
    return lines + framer.finish()


def naive_lines(data):
    return [line + b"\n" for line in data.removesuffix(b"\n").split(b"\n")] if data else []


def naive_value(line):
    try:
        return json.loads(line) if line.strip() else None
    except ValueError:
        return Malformed


@seeded
@given(STREAMS, st.lists(st.integers(0)))
def test_any_reads_give_the_naive_lines_and_values(data, cuts):
    lines = framed(data, cuts)
    assert lines == naive_lines(data)
    values = [Malformed if type(v) is Malformed else v for v in LineDecoder().decode_all(lines)]
    assert values == [naive_value(line) for line in lines]


@seeded
@given(STREAMS, st.lists(st.integers(0)), st.integers(1, 30))
def test_only_lines_over_the_limit_are_refused(data, cuts, limit):
    found = [(x.size, x.head) if type(x) is Oversized else x for x in framed(data, cuts, limit)]
    assert found == [
        line if len(line) - 1 <= limit else (len(line) - 1, line[:limit])
        for line in naive_lines(data)
    ]


def test_an_endless_line_is_not_buffered_and_reading_goes_on():
    framer = Framer(MIB)
    tracemalloc.start()
    for _ in range(400):
        assert framer.feed(b"x" * 64 * KIB) == []
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    refused, following = framer.feed(b"\n1\n")
    assert peak < 2 * MIB
    assert (type(refused), refused.size, following) == (Oversized, 400 * 64 * KIB, b"1\n")


@pytest.mark.parametrize(
    ("line", "text"),
    [
        (rb'"a\ud83d"', "a\ufffd"),
        (rb'"\uDE00b"', "\ufffdb"),
        (rb'"\ud83d\ud83d\ude00"', "\ufffd😀"),
        (rb'"\\ud83d \ud83d"', "\\ud83d \ufffd"),
        (rb'"\\\ud83d"', "\\\ufffd"),
        (b'"a\xffb\xf0\x9f"', "a\ufffdb\ufffd"),
    ],
)
def test_broken_characters_are_replaced_and_the_rest_is_kept(line, text):
    assert LineDecoder().decode(line) == text == json.loads(repair(line))


def test_deep_nesting_is_a_malformed_line():
    before, deep, after = LineDecoder().decode_all([b"1", b"[" * 10**6, b"2"])
    assert (before, deep.reason, after) == (1, "JSON is nested too deeply", 2)
