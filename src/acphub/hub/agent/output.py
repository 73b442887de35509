"""Sorting an agent's lines. This is the hot path: runs of updates stay the agent's own bytes."""

import re
from codecs import BOM_UTF8
from collections import deque
from collections.abc import Iterator
from itertools import filterfalse
from typing import Literal, cast

import msgspec

from acphub.protocol.framer import (
    DECODE_ERRORS,
    LineDecoder,
    Malformed,
    Oversized,
    as_utf8,
    repair,
    too_deep,
    without_non_numbers,
)
from acphub.protocol.jsonrpc import (
    Code,
    Envelope,
    RequestId,
    RpcError,
    decode_envelope,
    error_response,
)


class Outline(msgspec.Struct, rename="camel", frozen=True, gc=False):
    """As much of an update as the session's row needs."""

    session_update: str
    tool_call_id: str | None = None
    title: str | None = None
    kind: str | None = None
    status: str | None = None


class _Params(msgspec.Struct, rename="camel", frozen=True, gc=False):
    session_id: str
    update: Outline


class Route(msgspec.Struct, frozen=True, gc=False):
    method: Literal["session/update"]
    params: _Params
    id: None = None


class Updates(msgspec.Struct, gc=False):
    """Neighbouring `session/update` lines, fit for the journal, and the route of each."""

    lines: list[bytes]
    routes: list[Route]


class Other(msgspec.Struct, gc=False):
    """Any other message, and its line, fit for the journal."""

    message: Envelope
    line: bytes


class _Reply(msgspec.Struct):
    jsonrpc: str
    id: int | str
    method: None = None


# Titles and colours that a shell or a library writes to stdout, with no line end after them.
_ESCAPES = re.compile(
    rb"\A(?:\x1b(?:[]PX^_][^\x07\x1b]*(?:\x07|\x1b\\)|\[[0-?]*[ -/]*[@-~]|[ -/]*[0-~])|[\0- ])+"
)
_replies: LineDecoder[_Reply] = LineDecoder(_Reply)
_decode_route = msgspec.json.Decoder(Route).decode
_decode_envelope = msgspec.json.Decoder(Envelope).decode


def sort(
    lines: list[bytes | Oversized], *, strip_cr: bool
) -> Iterator[Updates | Other | Malformed]:
    """The lines of one read, in order."""
    clean = _cleaned(lines, strip_cr)
    remaining = map(_decode_route, clean)
    start = 0
    while start < len(clean):
        routes: list[Route] = []
        # extend keeps what came before the first other line, and the map goes on after it.
        try:
            routes.extend(remaining)
        except (*DECODE_ERRORS, TypeError):
            pass
        end = start + len(routes)
        if routes:
            yield Updates(clean[start:end], routes)
        if end < len(clean) and (found := _sort_one(clean[end])):
            yield found
        start = end + 1


def _cleaned(lines: list[bytes | Oversized], strip_cr: bool) -> list[bytes]:
    """msgspec skips over invalid UTF-8, which WebSocket forbids, and a CR would end an SSE line."""
    whole = cast("list[bytes]", lines)
    if not strip_cr:
        try:
            deque(map(bytes.decode, filterfalse(bytes.isascii, whole)), maxlen=0)
        except (UnicodeDecodeError, TypeError):
            pass
        else:
            return whole
    return [as_utf8(x).replace(b"\r", b"") if type(x) is bytes else x for x in whole]


def _sort_one(line: bytes | Oversized) -> Updates | Other | Malformed | None:
    if isinstance(line, Oversized):
        return line
    if deep := too_deep(line):
        return deep
    try:
        message = _decode_envelope(line)
    except DECODE_ERRORS:
        line = without_non_numbers(repair(_ESCAPES.sub(b"", line.removeprefix(BOM_UTF8))))
        try:
            return Updates([line], [_decode_route(line)])
        except DECODE_ERRORS:
            pass
    else:
        if message.method is not None or message.is_response:
            return Other(message, line)
    found = decode_envelope(line)
    if isinstance(found, Malformed) and isinstance(reply := _replies.decode(line), _Reply):
        # Somebody waits for this response, and must not wait for ever.
        return unreadable_response(reply.id, found)
    return Other(found, line) if isinstance(found, Envelope) else found


def unreadable_response(request_id: RequestId, line: Malformed) -> Other:
    """The error that stands for it."""
    error = RpcError(Code.INTERNAL_ERROR, f"The agent's response cannot be read: {line.reason}")
    return Other(Envelope(request_id, error=error.object), error_response(request_id, error))
