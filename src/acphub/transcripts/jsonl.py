"""Reading JSONL of any size, in memory that follows the longest line."""

from codecs import BOM_UTF8
from collections.abc import Generator, Iterable, Iterator
from functools import partial
from io import BytesIO
from typing import Any, BinaryIO

import msgspec

from acphub.protocol.framer import Framer, LineDecoder, Malformed, Oversized
from acphub.protocol.limits import KIB, MIB
from acphub.transcripts.opening import Source, open_bytes

#: A longer line is counted as malformed, and skipped without being held.
MAX_LINE_BYTES = 256 * MIB

_READ_BYTES = 128 * KIB


class Line(msgspec.Struct, gc=False):
    """A line that is not blank. Numbers start at 1, and count blank lines too."""

    number: int
    entry: Any = None
    #: Why the line has no entry, or None if it has one.
    malformed: Malformed | None = None


class Collected(msgspec.Struct):
    entries: list[Any]
    #: How many lines were malformed.
    malformed: int


def stream(source: Source, kind: Any = Any) -> Generator[Line, None, None]:
    """Yield each line of a plain, zstd or gzip file, or of standard input for `-`.

    Entries are decoded to `kind`, any type that msgspec knows; a line of another shape is
    malformed. Closing or dropping the generator closes the file. Raises `OSError`.
    """
    with open_bytes(source) as file:
        yield from read_lines(file, kind)


def collect(source: Source, kind: Any = Any) -> Collected:
    """All of `stream`, in memory."""
    return _collected(stream(source, kind))


def collect_text(text: str | bytes, kind: Any = Any) -> Collected:
    """As `collect`, for JSONL that is already in memory."""
    data = text.encode(errors="surrogatepass") if isinstance(text, str) else text
    return _collected(read_lines(BytesIO(data), kind))


def read_lines(file: BinaryIO, kind: Any = Any) -> Iterator[Line]:
    """As `stream`, for a file that is open."""
    decoder = LineDecoder[Any](kind)
    before = 0
    for lines in _framed(file):
        if lines and not before:
            drop_bom(lines)
        for index, value in enumerate(decoder.decode_all(lines), 1):
            if isinstance(value, Malformed):
                yield Line(before + index, None, value)
            elif value is not None or not is_blank(lines[index - 1]):
                yield Line(before + index, value)
        before += len(lines)


def drop_bom(first_lines: list[bytes | Oversized]) -> None:
    if isinstance(first_lines[0], bytes):
        first_lines[0] = first_lines[0].removeprefix(BOM_UTF8)


def is_blank(line: bytes | Oversized) -> bool:
    return isinstance(line, bytes) and line.isspace()


def _framed(file: Any) -> Iterator[list[bytes | Oversized]]:
    framer = Framer(MAX_LINE_BYTES)
    # read1 returns what a pipe holds now, where read would wait for more.
    yield from map(framer.feed, iter(partial(file.read1, _READ_BYTES), b""))
    yield framer.finish()


def _collected(lines: Iterable[Line]) -> Collected:
    collected = Collected([], 0)
    for line in lines:
        if line.malformed is None:
            collected.entries.append(line.entry)
        else:
            collected.malformed += 1
    return collected
