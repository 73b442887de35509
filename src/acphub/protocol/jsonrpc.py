"""JSON-RPC 2.0 messages, one a line."""

from enum import IntEnum
from typing import Any, Self, TypeAlias, TypeVar

import msgspec
from msgspec import UNSET, Raw, UnsetType

from acphub.protocol.framer import DECODE_ERRORS, LineDecoder, Malformed, Oversized

T = TypeVar("T")

RequestId: TypeAlias = int | str | None
Json: TypeAlias = dict[str, Any]

PROTOCOL_VERSION = 1
CANCEL_REQUEST = "$/cancel_request"

_ABSENT = Raw()
_encode = msgspec.json.Encoder().encode


class Code(IntEnum):
    """The error codes of JSON-RPC and ACP."""

    PARSE_ERROR = -32700
    INVALID_REQUEST = -32600
    METHOD_NOT_FOUND = -32601
    INVALID_PARAMS = -32602
    INTERNAL_ERROR = -32603
    CANCELLED = -32800
    AUTH_REQUIRED = -32000
    NOT_FOUND = -32002


class ErrorObject(msgspec.Struct, omit_defaults=True):
    code: int
    message: str
    data: Any = None


class CancelParams(msgspec.Struct, rename="camel"):
    request_id: RequestId


class RpcError(Exception):
    """An error response, raised. `reason` is the hub's `data.acphub.reason`."""

    def __init__(
        self, code: int, message: str, data: Any = None, *, reason: str | None = None
    ) -> None:
        super().__init__(message)
        self.code = int(code)
        self.message = message
        self.data = {"acphub": {"reason": reason}} if reason else data

    @classmethod
    def of(cls, error: ErrorObject) -> Self:
        return cls(error.code, error.message, error.data)

    @property
    def reason(self) -> str | None:
        ours = self.data.get("acphub") if isinstance(self.data, dict) else None
        return ours.get("reason") if isinstance(ours, dict) else None

    @property
    def object(self) -> ErrorObject:
        return ErrorObject(self.code, self.message, self.data)


class Envelope(msgspec.Struct, gc=False):
    """What routing needs of a message. `params` and `result` stay raw, and are empty if absent."""

    id: RequestId | UnsetType = UNSET
    method: str | None = None
    params: Raw = _ABSENT
    result: Raw = _ABSENT
    error: ErrorObject | None = None

    @property
    def is_request(self) -> bool:
        return self.method is not None and self.id is not UNSET

    @property
    def is_response(self) -> bool:
        answered = bool(self.result) or self.error is not None
        return self.method is None and self.id is not UNSET and answered


_envelopes: LineDecoder[Envelope] = LineDecoder(Envelope)


def decode_envelope(line: bytes | Oversized) -> Envelope | Malformed | None:
    """A line's envelope, or why it has none. A blank line gives None."""
    message = _envelopes.decode(line)
    if isinstance(message, Envelope) and message.method is None and not message.is_response:
        assert isinstance(line, bytes)
        return Malformed.of(line, "a message needs a method, or an id with a result or error")
    return message


def decode_params(params: Raw | bytes, kind: type[T]) -> T:
    """Decode `params` or `result`. Absent or null counts as `{}`. Raises `RpcError`."""
    if len(params) <= 4 and bytes(params) in (b"", b"null"):
        params = b"{}"
    try:
        return msgspec.json.decode(params, type=kind)
    except DECODE_ERRORS:
        # The slow path repairs broken characters, or names the fault.
        value = LineDecoder[T](kind).decode(bytes(params))
    if isinstance(value, Malformed):
        raise RpcError(Code.INVALID_PARAMS, f"Invalid params: {value.reason}")
    assert value is not None
    return value


def cancelled_id(message: Envelope) -> RequestId:
    """The request that a `$/cancel_request` names."""
    try:
        return decode_params(message.params, CancelParams).request_id
    except RpcError:
        return None


def request(request_id: RequestId, method: str, params: object) -> bytes:
    return _line({"jsonrpc": "2.0", "id": request_id, "method": method}, params)


def notification(method: str, params: object) -> bytes:
    return _line({"jsonrpc": "2.0", "method": method}, params)


def response(request_id: RequestId, result: object) -> bytes:
    return _one_line(_encode({"jsonrpc": "2.0", "id": request_id, "result": result}))


def error_response(request_id: RequestId, error: RpcError) -> bytes:
    return _one_line(_encode({"jsonrpc": "2.0", "id": request_id, "error": error.object}))


def refusal(malformed: Malformed) -> bytes:
    """The answer to a line that is not a usable message."""
    code = Code.PARSE_ERROR if malformed.is_syntax else Code.INVALID_REQUEST
    reason = "limit" if isinstance(malformed, Oversized) else None
    error = RpcError(code, f"Cannot read the message: {malformed.reason}", reason=reason)
    return error_response(leading_id(malformed) if b'"method"' in malformed.head else None, error)


def leading_id(malformed: Malformed) -> RequestId:
    """The id of an unreadable message, if it comes before anything nested, as it usually does."""
    flat = malformed.head[1:].split(b"{")[0].split(b"[")[0].rpartition(b",")[0]
    fields = _envelopes.decode(b"{" + flat + b"}")
    return fields.id if isinstance(fields, Envelope) and fields.id is not UNSET else None


def _line(message: Json, params: object) -> bytes:
    if not (isinstance(params, Raw) and not params):
        message["params"] = params
    return _one_line(_encode(message))


def _one_line(encoded: bytes) -> bytes:
    # A Raw value from a WebSocket or HTTP client may be pretty-printed.
    if b"\n" in encoded or b"\r" in encoded:
        encoded = encoded.translate(None, b"\r\n")
    return encoded + b"\n"
