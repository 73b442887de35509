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
        magic = file.peek(4)
        try:
            if magic.startswith(zstandard.FRAME_HEADER):
                yield stack.enter_context(io.BufferedReader(_ZstdFile(file)))
            elif magic.startswith(b"\x1f\x8b"):
                yield cast("BinaryIO", stack.enter_context(gzip.open(file)))
            else:
                yield file
        except (EOFError, zlib.error, zstandard.ZstdError) as error:
            raise OSError(f"the compressed data is damaged: {error}") from error


class _ZstdFile(io.RawIOBase):
    """Unlike zstandard's own reader, this one tells a file that was cut short from a whole one."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._decompressor = zstandard.ZstdDecompressor()
        self._frame = self._decompressor.decompressobj()
        self._ready = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._ready:
            data = self._frame.unused_data or self._file.read(_ZSTD_STEP)
            if self._frame.eof:
                if not data:
                    return 0
                self._frame = self._decompressor.decompressobj()
            elif not data:
                raise EOFError("it ends in the middle of a zstd frame")
            self._ready = memoryview(self._frame.decompress(data))
        size = min(len(buffer), len(self._ready))
        buffer[:size], self._ready = self._ready[:size], self._ready[size:]
        return size
