"""What arrives on a link: whole packets, and the lines between them."""

from itertools import groupby
from operator import itemgetter
from typing import Literal, TypeAlias, cast

import msgspec

from acphub.protocol.framer import Framer, LineDecoder, Oversized
from acphub.protocol.limits import KIB
from acphub.protocol.packets import PACKET_PREFIX, decode_header

_READ_BYTES = 64 * KIB


class Packet(msgspec.Struct, gc=False):
    """Whole notification lines of one session. Only a hub says at what `position` they end."""

    session_id: str
    position: int | None
    #: The lines, in the pieces that they arrived in.
    pieces: list[bytes]


Frame: TypeAlias = Packet | bytes | Oversized


class StreamFrames:
    """Finds frames in a byte stream. The inside of a packet is counted, never scanned."""

    def __init__(self) -> None:
        self._framer = Framer()
        self._packet: Packet | None = None
        self._missing = 0

    @property
    def wanted(self) -> int:
        """The size of the next read. One that is all inside a packet is never copied."""
        return self._missing or _READ_BYTES

    def feed(self, data: bytes) -> list[Frame]:
        """Take the next read, and return the frames that it completes."""
        frames: list[Frame] = []
        start = 0
        while start < len(data):
            if self._packet is None:
                end = self._end_of_lines(data, start)
                frames += self._framer.feed(data[start:end])
                last = frames[-1] if frames else None
                if isinstance(last, bytes) and last.startswith(PACKET_PREFIX):
                    header = decode_header(last)
                    frames.pop()
                    self._packet = Packet(header.session_id, header.position, [])
                    self._missing = header.size
            else:
                end = min(start + self._missing, len(data))
                self._packet.pieces.append(data[start:end])
                self._missing -= end - start
            if self._packet is not None and not self._missing:
                frames.append(self._packet)
                self._packet = None
            start = end
        return frames

    def _end_of_lines(self, data: bytes, start: int) -> int:
        """How far lines can be split without running past a header."""
        if self._framer.buffered or data.startswith(PACKET_PREFIX, start):
            return data.find(b"\n", start) + 1 or len(data)
        return data.find(b"\n" + PACKET_PREFIX, start) + 1 or len(data)


def message_frame(message: bytes) -> Frame:
    """The frame in one WebSocket message, HTTP body or server-sent event."""
    if not message.startswith(PACKET_PREFIX):
        # JSON may be spread over lines here, and must not be on stdio.
        return message.replace(b"\n", b"") + b"\n"
    start = message.find(b"\n") + 1 or len(message)
    header = decode_header(message[:start])
    lines = message[start:]
    pieces = [lines] if len(lines) == header.size else [lines, b"\n"]
    return Packet(header.session_id, header.position, pieces)


class EventFrames:
    """Finds frames in a stream of server-sent events. Only their data matters."""

    def __init__(self) -> None:
        self._framer = Framer()
        self._data: list[bytes] = []

    def feed(self, data: bytes) -> list[Frame]:
        """Take the next read, and return the frames that it completes."""
        frames: list[Frame] = []
        for line in self._framer.feed(data):
            if isinstance(line, Oversized):
                frames.append(msgspec.structs.replace(line, head=line.head[5:].lstrip()))
            elif line.startswith(b"data:"):
                self._data.append(line[6:] if line[5:6] == b" " else line[5:])
            elif self._data and line in (b"\n", b"\r\n"):
                frames.append(message_frame(b"".join(self._data)))
                self._data.clear()
        return frames


class _Scope(msgspec.Struct, rename="camel", gc=False):
    session_id: str


class _UpdateLine(msgspec.Struct, gc=False):
    method: Literal["session/update"]
    params: _Scope


_update_lines: LineDecoder[_UpdateLine] = LineDecoder(_UpdateLine)


def bundled(frames: list[Frame]) -> list[Frame]:
    """`frames`, with each run of one session's updates as a packet: what a hub would have sent."""
    if Packet in map(type, frames):
        return frames
    decoded = _update_lines.decode_all(cast("list[bytes]", frames))
    sessions = [line.params.session_id if type(line) is _UpdateLine else None for line in decoded]
    bundles: list[Frame] = []
    for session_id, run in groupby(zip(sessions, frames, strict=True), itemgetter(0)):
        lines = list(map(itemgetter(1), run))
        bundles += lines if session_id is None else [Packet(session_id, None, [b"".join(lines)])]
    return bundles
