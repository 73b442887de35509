"""The questions that an agent puts to a person."""

from typing import ClassVar, TypeAlias

import msgspec

from acphub.protocol import permissions
from acphub.protocol.jsonrpc import Json, RequestId, decode_params
from acphub.protocol.updates import Model


class _Ask(Model, kw_only=True):
    method: ClassVar[str]
    #: The request's id. A hub's stays the same across connections.
    id: RequestId = None

    @property
    def params(self) -> Json:
        """The request's parameters, as ACP spells them."""
        fields: Json = msgspec.to_builtins(self)
        fields.pop("id", None)
        return fields


class PermissionOption(Model):
    option_id: str
    name: str
    #: `allow_once`, `allow_always`, `reject_once` or `reject_always`.
    kind: str


class PermissionRequest(_Ask):
    """The agent wants leave for a tool call. `tool_call` has the fields of a tool call update."""

    method: ClassVar[str] = permissions.REQUEST_PERMISSION
    session_id: str
    tool_call: Json
    options: list[PermissionOption]

    @property
    def title(self) -> str:
        return str(self.tool_call.get("title") or self.tool_call.get("toolCallId"))


class Elicitation(_Ask):
    """The agent wants a form filled in (`requested_schema`) or a page visited (`url`)."""

    method: ClassVar[str] = permissions.ELICIT
    message: str
    mode: str = "form"
    session_id: str | None = None
    requested_schema: Json | None = None
    url: str | None = None

    @property
    def title(self) -> str:
        return self.message


Ask: TypeAlias = PermissionRequest | Elicitation


class PendingAsk(msgspec.Struct, rename="camel"):
    """An item of `_acphub/pending`."""

    ask: str
    session_id: str | None
    at: int
    method: str
    params: msgspec.Raw

    def typed(self) -> Ask:
        return decode_ask(self.ask, self.method, self.params)


def decode_ask(request_id: RequestId, method: str, params: msgspec.Raw) -> Ask:
    """Raises `RpcError` if the parameters are malformed."""
    ask: Ask
    if method == permissions.REQUEST_PERMISSION:
        ask = decode_params(params, PermissionRequest)
    else:
        ask = decode_params(params, Elicitation)
    ask.id = request_id
    return ask


def approval(ask: Ask, *, always: bool = False, content: Json | None = None) -> Json:
    """The response that allows or accepts. Raises `ValueError` if that is not on offer."""
    if isinstance(ask, Elicitation):
        return {"action": "accept"} | ({} if content is None else {"content": content})
    # Once never widens to always.
    result = permissions.choose(ask.params, *["allow_always"] * always, "allow_once")
    if result is None:
        offered = ", ".join(f"{it.option_id} ({it.kind})" for it in ask.options)
        raise ValueError(f"The agent does not offer to allow this once. It offers: {offered}.")
    return result


def denial(ask: Ask, *, always: bool = False) -> Json:
    """The response that rejects or declines."""
    lasting = permissions.choose(ask.params, "reject_always") if always else None
    return lasting or permissions.deny(ask.method, ask.params)
