"""Stand-ins: messages of the same shape as ones too large to send."""

from typing import Any

import msgspec

from acphub.protocol.framer import repair
from acphub.protocol.jsonrpc import Json
from acphub.protocol.limits import KIB, MAX_MESSAGE_BYTES, MIB

# (characters of a string, items of a list or object), tried in turn until the message fits.
_CUTS = ((16 * KIB, 200), (KIB, 20), (256, 8))
_MAX_DEPTH = 16
_TARGET_BYTES = MIB
# A cut image or sound would be corrupt, so these are emptied instead.
_BINARY_KEYS = frozenset({"data", "blob"})
# Free-form values, which stay valid whatever is dropped from them.
_OPEN_KEYS = frozenset({"rawInput", "rawOutput", "_meta", "data"})


def omitted(size: int) -> Json:
    """The `_meta.acphub.omitted` of something that was `size` bytes."""
    return {"bytes": size, "reason": "too_large"}


def bounded(line: bytes, position: int | None = None) -> bytes:
    """`line` if a client can take it, else its stand-in. `position` is where the whole is."""
    if len(line) <= MAX_MESSAGE_BYTES:
        return line
    mark = omitted(len(line) - 1)
    if position is not None:
        mark["position"] = position
    try:
        message = msgspec.json.decode(line)
    except (msgspec.DecodeError, UnicodeDecodeError):
        message = _lenient.decode(repair(line))
    for characters, items in _CUTS:
        small = shortened(message, characters, items)
        _mark(small, mark)
        encoded = msgspec.json.encode(small)
        if len(encoded) <= _TARGET_BYTES:
            return encoded + b"\n"
    # Only thousands of keys, or keys of megabytes, get here.
    small = _cut(message, 256, 8, 4, is_open=True)
    _mark(small, mark)
    return msgspec.json.encode(small) + b"\n"


# Numbers such as 1e999 pass through the hub undecoded, so they must not fail here.
_lenient = msgspec.json.Decoder(float_hook=str)


def shortened(value: Any, characters: int, items: int) -> Any:
    """Decoded JSON of the same shape, with its strings and lists cut to these lengths."""
    return _cut(value, characters, items, _MAX_DEPTH, is_open=False)


def _cut(value: Any, characters: int, items: int, depth: int, *, is_open: bool) -> Any:
    if isinstance(value, str):
        return value if len(value) <= characters else value[:characters] + "…"
    if isinstance(value, list):
        kept = value[:items] if depth else []
        return [_cut(item, characters, items, depth - 1, is_open=is_open) for item in kept]
    if not isinstance(value, dict):
        return value
    small: Json = {}
    for key, item in value.items():
        if not depth or (is_open and len(small) >= items):
            break
        is_binary = key in _BINARY_KEYS and ("mimeType" in value or "uri" in value)
        if is_binary and isinstance(item, str) and len(item) > characters:
            item = ""
        inner_open = is_open or key in _OPEN_KEYS
        small[key[:characters]] = _cut(item, characters, items, depth - 1, is_open=inner_open)
    return small


def _mark(message: Json, mark: Json) -> None:
    """Put the mark on the innermost object that ACP lets carry `_meta`."""
    body = message.get("params", message.get("result"))
    if not isinstance(body, dict):
        return
    inner = body.get("update", body.get("event"))
    target = inner if isinstance(inner, dict) else body
    for key in ("_meta", "acphub"):
        if not isinstance(target.get(key), dict):
            target[key] = {}
        target = target[key]
    target["omitted"] = mark
