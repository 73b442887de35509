"""The framer and the line decoders, at any read boundaries, against a naive splitter."""

from collections.abc import Iterator
from random import Random
from zlib import crc32

import msgspec

from acphub.hub.agent.output import Other, Updates, sort
from acphub.protocol import jsonrpc
from acphub.protocol.framer import Framer, Malformed, Oversized
from acphub.protocol.messages import MessageReader
from acphub.stress.workloads import Burst, Noisy, OddText

_LIMIT = 600

SEEDS = [
    b"".join(line for line in workload.lines("s") if len(line) < 2 * _LIMIT)
    for workload in (Burst(10, 0.003), OddText(), Noisy())
] + [
    b'{"jsonrpc":"2.0","id":1,"method":"a","params":{}}\r\n{"id":"a","error":{"code":1,"message":""}}'
]


def _reads(data: bytes) -> Iterator[bytes]:
    random, start = Random(crc32(data)), 0
    while start < len(data):
        size = random.choice((1, 3, 50, 700, 5000))
        yield data[start : start + size]
        start += size


def check(data: bytes) -> None:
    framer, reader = Framer(_LIMIT), MessageReader(_LIMIT)
    lines, messages = [], []
    for piece in _reads(data):
        lines += framer.feed(piece)
        messages += reader.feed(piece)
        assert framer.buffered <= _LIMIT
    lines += framer.finish()
    messages += reader.finish()

    naive = data.removesuffix(b"\n").split(b"\n") if data else []
    expected = [line + b"\n" if len(line) <= _LIMIT else len(line) for line in naive]
    assert [line.size if isinstance(line, Oversized) else line for line in lines] == expected
    assert len(messages) == sum(len(line) > _LIMIT or bool(line.strip()) for line in naive)

    for message in messages:
        if isinstance(message, Malformed):
            check_fit_to_send(jsonrpc.refusal(message))
    for found in sort(lines, strip_cr=b"\r" in data):
        if isinstance(found, Updates | Other):
            for line in found.lines if isinstance(found, Updates) else [found.line]:
                check_fit_to_send(line)


def check_fit_to_send(line: bytes) -> None:
    """One line of JSON in UTF-8, as WebSocket and server-sent events need it."""
    assert line.index(b"\n") == len(line) - 1
    assert b"\r" not in line
    msgspec.json.decode(line.decode(), type=dict[str, msgspec.Raw])
