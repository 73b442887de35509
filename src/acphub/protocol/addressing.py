"""Reading and changing the session that a message is about, leaving its other bytes as they are."""

from typing import TypeAlias

import msgspec
from msgspec import Raw

from acphub.protocol.framer import DECODE_ERRORS

#: An object whose values stay undecoded.
Fields: TypeAlias = dict[str, Raw]


class _Addressed(msgspec.Struct, rename="camel"):
    session_id: str | None = None


_decode_fields = msgspec.json.Decoder(Fields).decode
_decode_addressed = msgspec.json.Decoder(_Addressed).decode


def session_of(params: Raw) -> str | None:
    try:
        return _decode_addressed(params).session_id
    except DECODE_ERRORS:
        return None


def for_session(params: Raw, session_id: str) -> Raw:
    """`params`, which must be an object, with another `sessionId`."""
    return Raw(msgspec.json.encode(_decode_fields(params) | {"sessionId": session_id}))


def readdress(line: bytes, session_id: str) -> bytes:
    """A message with another `params.sessionId`."""
    message = _decode_fields(line)
    message["params"] = for_session(message["params"], session_id)
    return msgspec.json.encode(message) + b"\n"


def readdress_all(lines: list[bytes], old: str, new: str) -> list[bytes]:
    """`readdress` for each line. It is quick where they name `old`, and no session besides."""
    data, key = b"".join(lines), b'"sessionId"'
    before, after = (b"%s:%s" % (key, msgspec.json.encode(it)) for it in (old, new))
    # Each line has the key, so as many as there are lines are all the messages' own.
    if data.count(key) == len(lines) == data.count(before):
        return [line.replace(before, after, 1) for line in lines]
    return [readdress(line, new) for line in lines]
