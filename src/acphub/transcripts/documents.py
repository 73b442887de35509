"""A transcript's bytes, wherever they are kept, and the records in them."""

import os
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import msgspec

from acphub.protocol.framer import Framer, LineDecoder, Malformed, Oversized, without_non_numbers
from acphub.protocol.jsonrpc import Json
from acphub.protocol.limits import KIB
from acphub.store.archive import MAX_CHUNK_BYTES
from acphub.transcripts.formats import FORMATS
from acphub.transcripts.formats.base import Format, Identity
from acphub.transcripts.jsonl import MAX_LINE_BYTES, drop_bom, is_blank
from acphub.transcripts.sources import File

# A step's worth. The worker holds several, each in a few forms; smaller ones compress worse.
_PIECE_BYTES = 256 * KIB
# Claude Code may begin a file with hundreds of bookkeeping lines.
_RECORDS_TO_RECOGNISE = 2000
_MAX_ID_LENGTH = 200
# A `.json` file without a list under one of these is taken for settings or a cache.
_CONVERSATION_KEYS = ("messages", "history", "requests", "turns", "events", "conversation")

_decoder = LineDecoder[Any]()


class Document(msgspec.Struct):
    """A file, or one session of a database. Then `file` stands for that session alone."""

    file: File
    open: Callable[[], AbstractContextManager[BinaryIO]]

    @property
    def path(self) -> Path:
        return Path(os.fsdecode(self.file.path))


class Recognised(NamedTuple):
    format: type[Format]
    identity: Identity
    #: It is one JSON value over many lines.
    is_one_value: bool


class Unrecognised(Exception):
    """There is no conversation in a known format."""


class UnknownFormat(Unrecognised):
    """It has records, and they are no known agent's."""


class Unfinished(Unrecognised):
    """So far there is only the start of a first line."""


class Records:
    """Decodes a document's pieces to `(line, record)` pairs."""

    def __init__(self, *, is_one_value: bool, at_start: bool) -> None:
        self._framer = Framer(MAX_LINE_BYTES)
        self._is_one_value = is_one_value
        self._at_start = at_start

    def feed(self, piece: bytes) -> Iterator[tuple[bytes, Any]]:
        return self._decoded(
            self._framer.feed(piece.replace(b"\n", b" ") if self._is_one_value else piece)
        )

    def finish(self) -> Iterator[tuple[bytes, Any]]:
        return self._decoded(self._framer.finish())

    def _decoded(self, lines: list[bytes | Oversized]) -> Iterator[tuple[bytes, Any]]:
        if lines and self._at_start:
            drop_bom(lines)
            self._at_start = False
        value: Any
        for line, value in zip(lines, _decoder.decode_all(lines), strict=True):
            if type(value) is dict and type(line) is bytes:
                yield line, value
                continue
            if value is None and is_blank(line):
                continue
            if type(value) is Malformed and type(line) is bytes:
                value = _decoder.decode(without_non_numbers(line))
            # OpenCode's server returns a session as one list.
            is_list = type(value) is list and value and type(value[0]) is dict
            for record in value if is_list else (value,):
                yield (line if type(line) is bytes else b""), record


def pieces(file: BinaryIO) -> Iterator[bytes]:
    """The rest of a file. Each piece ends with a newline, or else holds none."""
    while data := file.read(_PIECE_BYTES):
        if not data.endswith(b"\n"):
            data += file.readline(MAX_CHUNK_BYTES - _PIECE_BYTES)
        end = data.rfind(b"\n") + 1
        yield from filter(None, (data[:end], data[end:]))


def recognise(document: Document) -> Recognised:
    """Raises `Unrecognised`, or `OSError` for a file that cannot be read as JSON."""
    with document.open() as file:
        first, is_one_value = _first_line(file)
        path, fault, has_json, is_foreign = document.path, None, False, False
        for record in islice(_leading(first, file, is_one_value), _RECORDS_TO_RECOGNISE):
            if isinstance(record, Malformed):
                fault = fault or record
                continue
            has_json = True
            if isinstance(record, dict):
                if found := _identified(record, path):
                    return Recognised(*found, is_one_value)
                is_foreign = is_foreign or _is_foreign(record, path)
    if not has_json and b"}\r{" in first:
        raise OSError("its lines end in a bare CR; convert it with `tr '\\r' '\\n'`")
    if first.startswith(b"{") and fault and not first.endswith(b"\n") and len(first) < _PIECE_BYTES:
        raise Unfinished
    # Agents keep all sorts of `.json` files beside their transcripts.
    is_other = path.suffix == ".json" and not path.name.startswith("ses")
    if fault and not has_json and (document.file.is_named or not is_other):
        raise OSError(f"it is not JSON or JSONL ({fault.reason})")
    raise UnknownFormat if is_foreign else Unrecognised


def is_one_value(document: Document) -> bool:
    with document.open() as file:
        return _first_line(file)[1]


def records_of(document: Document) -> Iterator[Json]:
    """The records that are well formed."""
    with document.open() as file:
        first, is_one_value = _first_line(file)
        yield from (each for each in _leading(first, file, is_one_value) if type(each) is dict)


def _first_line(file: BinaryIO) -> tuple[bytes, bool]:
    """The first line that is not blank, and whether it opens one value over many lines."""
    first = file.readline(_PIECE_BYTES)
    if first.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
        raise OSError("it is UTF-16; convert it with `iconv -f utf-16 -t utf-8`")
    while first.removeprefix(BOM_UTF8).isspace():
        first = file.readline(_PIECE_BYTES)
    return first, first.removeprefix(BOM_UTF8).strip() in (b"{", b"[", b"[{")


def _leading(line: bytes, file: BinaryIO, is_one_value: bool) -> Iterator[Any]:
    """Records one line at a time, since the first is usually enough."""
    records = Records(is_one_value=is_one_value, at_start=True)
    while line:
        yield from (record for _, record in records.feed(line))
        line = file.read(_PIECE_BYTES) if is_one_value else file.readline(_PIECE_BYTES)
    yield from (record for _, record in records.finish())


def _identified(record: Json, path: Path) -> tuple[type[Format], Identity] | None:
    for format in FORMATS.values():
        if identity := format.identify(record, path):
            return format, _checked(identity)
    return None


def _is_foreign(record: Json, path: Path) -> bool:
    if ".json" in path.suffixes:
        return any(isinstance(record.get(name), list) for name in _CONVERSATION_KEYS)
    return not any(format.is_bookkeeping(record, path) for format in FORMATS.values())


def _checked(identity: Identity) -> Identity:
    for name in (identity.session_id, identity.parent):
        if name is not None and not (0 < len(name) <= _MAX_ID_LENGTH and name.isprintable()):
            raise OSError(f"its session id {name[:40]!a} is empty, too long or not printable")
    return identity
