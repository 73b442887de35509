"""Newline-delimited JSON: bytes to lines, and lines to values.

Each byte is scanned once, when it arrives. The start of an unfinished line is kept as the pieces
it came in and joined once, so a line costs time and memory linear in its size, however it is read.
"""

import re
from io import BytesIO
from typing import Any, Generic, Self, TypeVar, cast

import msgspec

from acphub.protocol.limits import MAX_LINE_BYTES

T = TypeVar("T")

_HEAD_BYTES = 200
_SPARE_LEVELS = 200
_TOO_DEEP = "JSON is nested too deeply"

# Whole escapes and surrogate pairs are consumed first, so that only a lone half is captured.
_ESCAPE = re.compile(
    rb"\\(?:\\|ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(ud[89a-f][0-9a-f]{2}))", re.IGNORECASE
)
_STRING_OR_NON_NUMBER = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|(NaN|-?Infinity)')

#: All that msgspec raises for a line that it cannot decode.
DECODE_ERRORS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


class Malformed(msgspec.Struct, frozen=True):
    """A line that could not be used: why, its size in bytes, and its first bytes."""

    reason: str
    size: int
    head: bytes
    #: The line is not JSON at all, as opposed to JSON of the wrong shape or size.
    is_syntax: bool = False

    @classmethod
    def of(cls, line: bytes, reason: str, *, is_syntax: bool = False) -> Self:
        return cls(reason, len(line), line[:_HEAD_BYTES], is_syntax)


class Oversized(Malformed, frozen=True):
    """A line over the limit. It was dropped as it arrived."""


class Framer:
    """Splits a byte stream on `\\n`, and on nothing else.

    Lines keep their ending. Blank lines are returned too, so that callers can number lines.
    A line with more than `limit` bytes before its `\\n` comes out as `Oversized`.
    """

    def __init__(self, limit: int = MAX_LINE_BYTES) -> None:
        self._limit = limit
        self._pieces: list[bytes] = []
        self._unfinished = 0
        self._refused_head: bytes | None = None

    @property
    def buffered(self) -> int:
        """How many bytes of an unfinished line are held."""
        return self._unfinished if self._refused_head is None else 0

    def feed(self, data: bytes) -> list[bytes | Oversized]:
        """Take the next read, and return the lines that it completes."""
        if b"\n" not in data:
            self._hold(data)
            return []
        # readlines finds line ends with memchr, ten times faster than bytes.split on long lines.
        found = BytesIO(data).readlines()
        rest = b"" if data.endswith(b"\n") else found.pop()
        lines = cast("list[bytes | Oversized]", found)
        if self._unfinished + len(data) > self._limit:
            lines[1:] = map(self._checked, found[1:])
            lines[0] = self._complete(found[0])
        elif self._unfinished:
            lines[0] = self._complete(found[0])
        self._hold(rest)
        return lines

    def finish(self) -> list[bytes | Oversized]:
        """At the end of the stream: the last line, if it had no ending. It gets one."""
        return [self._complete(b"\n")] if self._unfinished else []

    def _hold(self, piece: bytes) -> None:
        self._unfinished += len(piece)
        if not piece or self._refused_head is not None:
            return
        self._pieces.append(piece)
        if self._unfinished > self._limit:
            self._refused_head = self._head()
            self._pieces.clear()

    def _complete(self, end: bytes) -> bytes | Oversized:
        size = self._unfinished + len(end) - 1
        self._pieces.append(end)
        line: bytes | Oversized
        if size > self._limit:
            line = self._refusal(size, self._refused_head or self._head())
        else:
            line = b"".join(self._pieces)
        self._pieces.clear()
        self._unfinished = 0
        self._refused_head = None
        return line

    def _checked(self, line: bytes) -> bytes | Oversized:
        size = len(line) - 1
        return line if size <= self._limit else self._refusal(size, line)

    def _head(self) -> bytes:
        return b"".join(piece[:_HEAD_BYTES] for piece in self._pieces[:_HEAD_BYTES])

    def _refusal(self, size: int, start: bytes) -> Oversized:
        reason = f"a line of {size:,} bytes is over the limit of {self._limit:,}"
        return Oversized(reason, size, start[: min(size, _HEAD_BYTES, self._limit)])


def repair(line: bytes) -> bytes:
    """Put U+FFFD in place of invalid UTF-8 and of lone surrogate escapes.

    JavaScript agents write both when they cut a string in the middle of a character.
    """
    return _ESCAPE.sub(lambda escape: rb"\ufffd" if escape[1] else escape[0], as_utf8(line))


def without_non_numbers(line: bytes) -> bytes:
    """Python's `json` writes NaN and Infinity, which JavaScript writes as null."""
    if b"NaN" not in line and b"Infinity" not in line:
        return line
    return _STRING_OR_NON_NUMBER.sub(lambda found: b"null" if found[1] else found[0], line)


def as_utf8(line: bytes) -> bytes:
    """Put U+FFFD in place of invalid UTF-8."""
    return line if line.isascii() else line.decode(errors="replace").encode()


class LineDecoder(Generic[T]):
    """Decodes lines of JSON to any type that msgspec knows. It reports faults, and never raises."""

    def __init__(self, kind: type[T] | Any = Any) -> None:
        self._decode = msgspec.json.Decoder(kind).decode

    def decode(self, line: bytes | Oversized) -> T | Malformed | None:
        """The line's value, or why it has none. A blank line gives None."""
        if isinstance(line, Oversized):
            return line
        try:
            return cast("T", self._decode(line))
        except DECODE_ERRORS as error:
            return self._recover(line, error)

    def decode_all(
        self, lines: list[bytes | Oversized] | list[bytes]
    ) -> list[T | Malformed | None]:
        """As `decode` for each line, but faster."""
        values: list[T | Malformed | None] = []
        remaining = map(self._decode, cast("list[bytes]", lines))
        while True:
            try:
                # extend keeps what came before a fault, and the map goes on after it.
                values.extend(remaining)
            except (*DECODE_ERRORS, TypeError) as error:
                line = lines[len(values)]
                values.append(line if isinstance(line, Oversized) else self._recover(line, error))
            else:
                return values

    def _recover(self, line: bytes, error: Exception) -> T | Malformed | None:
        if not line or line.isspace():
            return None
        if not isinstance(error, msgspec.ValidationError | RecursionError):
            try:
                return cast("T", self._decode(repair(line)))
            except DECODE_ERRORS as remaining:
                error = remaining
        if isinstance(error, RecursionError):
            return Malformed.of(line, _TOO_DEEP)
        return Malformed.of(
            line, str(error), is_syntax=not isinstance(error, msgspec.ValidationError)
        )


def too_deep(line: bytes) -> Malformed | None:
    """What only just decodes could not be encoded again, inside a record or a deeper call."""
    if line.count(b"[") + line.count(b"{") > _SPARE_LEVELS:
        wrapped = b"".join([b"[" * _SPARE_LEVELS, line, b"]" * _SPARE_LEVELS])
        try:
            msgspec.json.decode(wrapped, type=msgspec.Raw)
        except RecursionError:
            return Malformed.of(line, _TOO_DEEP)
        except DECODE_ERRORS:
            pass
    return None


def split_lines(block: bytes) -> list[bytes]:
    """The lines of a block of whole lines, with their endings."""
    return BytesIO(block).readlines()
