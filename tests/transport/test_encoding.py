"""Frames and events, read back by code that shares nothing with the encoder."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from websockets.frames import Frame, Opcode

from acphub.transport.encoding import server_sent_events, websocket_frames
from acphub.transport.outbox import Closed, Delivery
from acphub.transport.streaming.event_stream import SentEvents

# The sizes at which a frame's header, or the way to split lines, changes.
sizes = st.sampled_from([1, 125, 126, 127, 511, 512, 4095, 4096, 65535, 65536]) | st.integers(1, 99)
line = st.builds(lambda size, fill: (fill * size)[:size], sizes, st.sampled_from([b"x", b"%d: "]))
lines = st.lists(line, max_size=20)
seeded = settings(derandomize=True, deadline=None, database=None)


def joined(messages):
    return b"".join(message + b"\n" for message in messages)


def frame(payload):
    return Frame(Opcode.TEXT, payload).serialize(mask=False)


def events(messages, first_id):
    return b"".join(b"id: %d\ndata: %b\n\n" % pair for pair in enumerate(messages, first_id))


@seeded
@given(lines)
def test_a_frame_for_each_line_or_packet(messages):
    data = joined(messages)
    assert websocket_frames(Delivery(data)) == b"".join(map(frame, messages))
    assert websocket_frames(Delivery(data, b"header\n")) == frame(b"header\n" + data)


@seeded
@given(lines, st.integers(0, 21))
def test_an_event_for_each_line_or_packet(messages, skip):
    data = joined(messages)
    expected = events(messages[skip:], 98 + skip)
    assert server_sent_events(Delivery(data), 98, skip) == (expected, len(messages))
    packet = b"id: 98\n" + joined(b"data: " + m for m in [b"header", *messages]) + b"\n"
    assert server_sent_events(Delivery(data, b"header\n"), 98) == (packet, 1)


async def test_history_resends_exactly_what_followed_each_event_that_it_reaches():
    history, messages, resent = SentEvents(limit=5000), [], []

    async def write(data):
        resent.append(data)

    for count in range(30):
        batch = [b"%d" % (len(messages) + n) for n in range(count % 4)]
        messages += batch
        history.add(Delivery(joined(batch)))
    reached = [after for after in range(len(messages) + 1) if history.reaches(after)]
    assert 5 < len(reached) < len(messages)
    for after in reached:
        resent.clear()
        await history.resend(after, write)
        assert b"".join(resent) == events(messages[after:], after + 1)


async def test_a_journal_that_has_changed_ends_the_stream_rather_than_leave_a_gap():
    async def deleted():
        return Delivery(b"")

    history = SentEvents()
    history.add(Delivery(b"1\n2\n", again=deleted))
    with pytest.raises(Closed, match="changed"):
        await history.resend(0, None)
