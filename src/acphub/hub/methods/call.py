"""One call to a method, and the bases of its parameters."""

from collections.abc import Callable
from typing import Annotated, Generic, TypeVar

import msgspec
from msgspec import UNSET, field

from acphub.hub.clients.connection import Connection
from acphub.hub.hub import Hub
from acphub.hub.session.session import Session
from acphub.protocol import jsonrpc
from acphub.protocol.jsonrpc import Envelope, Json

T = TypeVar("T")

Count = Annotated[int, msgspec.Meta(ge=0, le=2**53)]
#: An id that a client makes up.
ClientKey = Annotated[str, msgspec.Meta(min_length=1, max_length=128)]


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
    """A client's request or notification. Its handler's result or error is the answer."""

    __slots__ = ("after_answer", "connection", "hub", "id", "method", "on_cancel", "raw", "stream")

    def __init__(self, hub: Hub, connection: Connection, message: Envelope) -> None:
        self.hub = hub
        self.connection = connection
        self.id = message.id
        self.method = message.method or ""
        self.raw = message.params
        #: The answer waits for this session's updates so far.
        self.stream: Session | None = None
        #: What `$/cancel_request` does, in place of cancelling the handler.
        self.on_cancel: Callable[[], object] | None = None
        #: Called once a result has its place among what the client is sent.
        self.after_answer: Callable[[], object] | None = None

    @property
    def is_request(self) -> bool:
        return self.id is not UNSET

    def for_agent(self) -> Json:
        """All the parameters, without those meant for the hub."""
        params: Json = jsonrpc.decode_params(self.raw, Json)
        meta = params.get("_meta")
        if isinstance(meta, dict) and meta.pop("acphub", None) is not None and not meta:
            del params["_meta"]
        return params
