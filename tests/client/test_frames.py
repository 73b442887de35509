import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from acphub.client.links.frames import EventFrames, Packet, StreamFrames, bundled, message_frame
from acphub.protocol.packets import PACKET_PREFIX, PacketHeader, header_line


def update(session, text):
    params = {"sessionId": session, "update": {"text": text}}
    message = {"jsonrpc": "2.0", "method": "session/update", "params": params}
    return json.dumps(message, ensure_ascii=False).encode() + b"\n"


texts = st.text(max_size=20) | st.just(PACKET_PREFIX.decode()) | st.just("data: \u2028\r\n\n")
lines = st.builds(update, st.sampled_from("ab"), texts)
packets = st.tuples(st.sampled_from("ab"), st.integers(0, 10**9), st.lists(lines, max_size=4))
frames = st.lists(lines | packets.map(lambda it: (it[0], it[1], b"".join(it[2]))), max_size=8)
cuts = st.lists(st.integers(0, 2000), max_size=30)


def wire(frame):
    if isinstance(frame, bytes):
        return frame
    return header_line(PacketHeader(frame[0], frame[1], len(frame[2]))) + frame[2]


def plain(found):
    return [
        (it.session_id, it.position, b"".join(it.pieces)) if isinstance(it, Packet) else it
        for it in found
    ]


def read(reader, data, places):
    edges = [0, *sorted(places), len(data) + 2000]
    reads = [data[start:end] for start, end in zip(edges, edges[1:], strict=False)]  # noqa: RUF007
    return plain(frame for piece in reads for frame in reader.feed(piece))


@pytest.mark.slow
@settings(derandomize=True, deadline=None)
@given(frames, cuts)
def test_a_stream_gives_the_same_frames_however_it_is_read(sent, places):
    assert read(StreamFrames(), b"".join(map(wire, sent)), places) == sent


@settings(derandomize=True, deadline=None)
@given(frames, cuts, st.sampled_from([b"data: ", b"data:"]))
def test_events_give_the_same_frames_however_they_are_read(sent, places, field):
    events = [
        b": alive\n\nid: 7\n" + b"".join(field + it + b"\n" for it in wire(frame).split(b"\n")[:-1])
        for frame in sent
    ]
    assert read(EventFrames(), b"\n".join([*events, b""]), places) == sent


def test_a_packet_cut_short_is_not_delivered():
    assert StreamFrames().feed(wire(("a", 2, update("a", "1") + update("a", "2")))[:-1]) == []


def test_a_message_becomes_one_line():
    assert message_frame(b'{\n  "id": 1,\n  "result": {}\n}') == b'{  "id": 1,  "result": {}}\n'
    packet = ("a", 1, update("a", "x"))
    assert plain([message_frame(wire(packet).rstrip())]) == [packet]


def test_a_plain_server_s_updates_are_bundled_by_session_in_order():
    one, two, other, reply = update("a", "1"), update("a", "2"), update("b", "3"), b'{"id":1}\n'
    assert plain(bundled([one, two, other, reply, b"noise\n", one])) == [
        ("a", None, one + two),
        ("b", None, other),
        reply,
        b"noise\n",
        ("a", None, one),
    ]
