"""Opening a file that may be compressed."""

import gzip
import io
import os
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, BinaryIO, TypeAlias, cast

import zstandard

#: A path, or `-` for standard input.
Source: TypeAlias = str | os.PathLike[str]

# zstd expands by up to 32,768 times, so this bounds what one step can put in memory.
_ZSTD_STEP = 1024


@contextmanager
def open_bytes(source: Source) -> Iterator[BinaryIO]:
    """The content of a plain, zstd or gzip file. Damaged compression raises `OSError`."""
    with ExitStack() as stack:
        if source == "-":
            file = cast("io.BufferedReader[Any]", sys.stdin.buffer)
        else:
            file = stack.enter_context(open(source, "rb"))
        with decompressed(file) as content:
            yield content


@contextmanager
def decompressed(file: "io.BufferedReader[Any]") -> Iterator[BinaryIO]:
    magic = file.peek(4)
    with ExitStack() as stack:
        try:
            if magic.startswith(zstandard.FRAME_HEADER):
                yield stack.enter_context(as_file(_unzstd(file)))
            elif magic.startswith(b"\x1f\x8b"):
                yield cast("BinaryIO", stack.enter_context(gzip.open(file)))
            else:
                yield file
        except (EOFError, zlib.error, zstandard.ZstdError) as error:
            raise OSError(f"the compressed data is damaged: {error}") from error


def as_file(pieces: Iterator[bytes]) -> BinaryIO:
    return io.BufferedReader(_Pieces(pieces))


class _Pieces(io.RawIOBase):
    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces = filter(None, pieces)
        self._ready = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        ready = self._ready or memoryview(next(self._pieces, b""))
        size = min(len(buffer), len(ready))
        buffer[:size], self._ready = ready[:size], ready[size:]
        return size


def _unzstd(file: BinaryIO) -> Iterator[bytes]:
    """Unlike zstandard's own reader, this tells a file that was cut short from a whole one."""
    decompressor = zstandard.ZstdDecompressor()
    frame = decompressor.decompressobj()
    while data := frame.unused_data or file.read(_ZSTD_STEP):
        if frame.eof:
            frame = decompressor.decompressobj()
        yield frame.decompress(data)
    if not frame.eof:
        raise EOFError("it ends in the middle of a zstd frame")
