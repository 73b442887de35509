"""A message's parameters or result, as far as the hub's extensions are in them."""

from msgspec import Raw

from acphub.protocol import jsonrpc
from acphub.protocol.addressing import session_of
from acphub.protocol.jsonrpc import Json, RpcError


class Params:
    """A message's parameters, decoded only as deep as `sessionId` and `_meta.acphub`."""

    def __init__(self, raw: Raw) -> None:
        """Raises `RpcError` if they are of another shape."""
        self._fields = jsonrpc.decode_params(raw, dict[str, Raw])
        self._meta = jsonrpc.decode_params(self._fields.get("_meta", b""), dict[str, Raw])
        self.ours: Json = jsonrpc.decode_params(self._meta.get("acphub", b""), Json)
        self.session_id = session_of(raw)

    def having(self, **ours: object) -> Json:
        """The parameters with more in `_meta.acphub`."""
        return {**self._fields, "_meta": {**self._meta, "acphub": self.ours | ours}}

    def only(self, *names: str) -> Json:
        return {name: self._fields[name] for name in names if name in self._fields}


def params_of(raw: Raw) -> Params | None:
    """None if the parameters are malformed. The server is left to say so."""
    try:
        return Params(raw)
    except RpcError:
        return None


def greets_as_hub(result: Raw) -> bool:
    """Whether the result of `initialize` is a hub's."""
    reply = params_of(result)
    return reply is not None and "version" in reply.ours
