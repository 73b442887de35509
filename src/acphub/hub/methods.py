"""The table of methods, and one call to one of them."""

import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Final, Generic, TypeVar

import msgspec
from msgspec import UNSET, UnsetType, field

from acphub.protocol import jsonrpc
from acphub.protocol.jsonrpc import Envelope, Json, RequestId, RpcError
from acphub.protocol.standin import bounded

if TYPE_CHECKING:
    from acphub.hub.connection import Connection
    from acphub.hub.session import Session

logger = logging.getLogger(__name__)

T = TypeVar("T")
H = TypeVar("H", bound=Callable[..., object])

#: A handler returns this if it will answer through the `Call` itself.
LATER: Final = object()


class Params(msgspec.Struct, rename="camel", kw_only=True):
    """The base of a method's parameters."""


class SessionParams(Params):
    session_id: str


class Meta(msgspec.Struct, Generic[T]):
    """`_meta`, for its `acphub` member."""

    acphub: T | None = None


class Extended(Params, Generic[T], kw_only=True):
    """The parameters of a standard method that takes `_meta.acphub`."""

    meta: Meta[T] | None = field(default=None, name="_meta")

    @property
    def ours(self) -> T | None:
        return self.meta.acphub if self.meta else None


class Call:
    """A client's request or notification, until it is answered."""

    __slots__ = ("connection", "hub", "id", "method", "on_cancel", "raw", "stream")

    def __init__(self, connection: "Connection", message: Envelope) -> None:
        self.connection = connection
        self.hub = connection.hub
        self.id: RequestId | UnsetType = message.id
        self.method = message.method or ""
        self.raw = message.params
        #: The answer waits for this session's updates so far.
        self.stream: Session | None = None
        #: Called for `$/cancel_request`.
        self.on_cancel: Callable[[], object] | None = None

    def for_agent(self) -> Json:
        """All the parameters, without those meant for the hub."""
        params: Json = jsonrpc.decode_params(self.raw, Json)
        meta = params.get("_meta")
        if isinstance(meta, dict) and meta.pop("acphub", None) is not None and not meta:
            del params["_meta"]
        return params

    def reply(self, result: object) -> None:
        if self.id is not UNSET:
            self._answer(jsonrpc.response(self.id, result))

    def fail(self, error: RpcError) -> None:
        if self.id is UNSET:
            logger.warning("%s from %s failed: %s", self.method[:80], self.connection.label, error)
        else:
            self._answer(jsonrpc.error_response(self.id, error))

    def settle(self) -> None:
        """Count the call as answered."""
        if self.id is not UNSET and self.connection.calls.get(self.id) is self:
            del self.connection.calls[self.id]
        self.id, self.on_cancel = UNSET, None

    def _answer(self, line: bytes) -> None:
        request_id = self.id
        assert request_id is not UNSET
        self.settle()
        if self.stream is None:
            self.connection.send_reply(request_id, bounded(line))
        else:
            self.connection.send_in_order(self.stream.journal, bounded(line))


class Method(msgspec.Struct):
    handler: Callable[[Call, Any], object]
    params: Any
    reads: bool
    local: bool
    on_owner: bool


class Methods(dict[str, Method]):
    def add(
        self, name: str, *, reads: bool = False, local: bool = False, on_owner: bool = False
    ) -> Callable[[H], H]:
        """Register `handler(call, params: SomeType)`, which is sync or async.

        It returns the result or `LATER`, or raises `RpcError`. An async one is cancelled by
        `$/cancel_request` and when its connection closes. `reads` opens it to read-only tokens,
        `local` keeps it to the Unix socket, and `on_owner` sends it to the peer that owns its
        session.
        """

        def register(handler: H) -> H:
            self[name] = Method(handler, handler.__annotations__["params"], reads, local, on_owner)
            return handler

        return register
