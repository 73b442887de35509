"""A whole delivery as WebSocket frames or server-sent events, ready for one write."""

import struct
from collections.abc import Iterable, Sequence
from functools import lru_cache

from acphub.transport.outbox import Delivery

_FINAL_TEXT = 0x81
_SAMPLE_BYTES = 4096
_MANY_LINES = 8

PING_FRAME = b"\x89\x00"
KEEPALIVE_COMMENT = b":\n\n"


def websocket_frames(delivery: Delivery) -> bytes:
    """A text frame for each line, or one for a whole packet (RFC 6455, section 5.2)."""
    if delivery.header:
        size = len(delivery.header) + len(delivery.data)
        return b"".join((_frame_header(size), delivery.header, delivery.data))
    messages = _messages(delivery.data)
    return _interleave(map(_frame_header, map(len, messages)), messages, b"")


def server_sent_events(delivery: Delivery, first_id: int, skip: int = 0) -> tuple[bytes, int]:
    """An event for each line, or one for a whole packet; and how many events the delivery has.

    Events are numbered from `first_id`, and the first `skip` are left out.
    """
    messages = _messages(delivery.data)
    if delivery.header:
        fields = b"\ndata: ".join([b"id: %d" % first_id, delivery.header[:-1], *messages])
        return b"" if skip else fields + b"\n\n", 1
    count = len(messages)
    if skip >= count:
        return b"", count
    starts = [b"\n\nid: %d\ndata: " % id_ for id_ in range(first_id + skip, first_id + count)]
    starts[0] = starts[0].lstrip()
    return _interleave(starts, messages[skip:], b"\n\n"), count


def _messages(data: bytes) -> Sequence[bytes | memoryview]:
    """The lines without their endings. Short ones are cheaper to copy, long ones to point at."""
    if data.count(b"\n", 0, _SAMPLE_BYTES) >= _MANY_LINES or len(data) <= _SAMPLE_BYTES:
        return data.split(b"\n")[:-1]
    whole, start = memoryview(data), 0
    views = []
    while (end := data.find(b"\n", start)) >= 0:
        views.append(whole[start:end])
        start = end + 1
    return views


def _interleave(
    starts: Iterable[bytes], messages: Sequence[bytes | memoryview], ending: bytes
) -> bytes:
    parts: list[bytes | memoryview] = [ending] * (2 * len(messages) + 1)
    parts[:-1:2] = starts
    parts[1::2] = messages
    return b"".join(parts)


@lru_cache(maxsize=4096)
def _frame_header(size: int) -> bytes:
    if size < 126:
        return bytes((_FINAL_TEXT, size))
    if size < 1 << 16:
        return struct.pack("!BBH", _FINAL_TEXT, 126, size)
    return struct.pack("!BBQ", _FINAL_TEXT, 127, size)
