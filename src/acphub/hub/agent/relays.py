"""An agent's requests that the hub does not know, passed to one client and back."""

from collections.abc import Callable
from typing import TypeAlias

from msgspec import UNSET, Raw

from acphub.hub import errors
from acphub.hub.agent.channel import Channel
from acphub.hub.clients.connection import Connection
from acphub.protocol import jsonrpc
from acphub.protocol.jsonrpc import Envelope, ErrorObject, RequestId, RpcError

#: The most requests that an agent may have open, of this kind or as asks.
MAX_AGENT_REQUESTS = 256
# A session must go on with no editor attached, so the hub never offers these. The last is its own.
_NEVER_RELAYED = ("fs/", "terminal/", "_acphub/")

Send: TypeAlias = Callable[[bytes], object]
#: A client, and the way to send it a line.
Recipient: TypeAlias = tuple[Connection, Send]


class Relays:
    """`on_change` hears the agent's ids of the open requests, and `on_refusal` each that fails."""

    def __init__(
        self,
        on_change: Callable[[list[RequestId]], object] = len,
        on_refusal: Callable[[str, Raw, ErrorObject], object] = lambda *_: None,
    ) -> None:
        self._open: dict[RequestId, tuple[RequestId, Send]] = {}
        self._on_change = on_change
        self._on_refusal = on_refusal

    def __bool__(self) -> bool:
        return bool(self._open)

    def start(self, channel: Channel, request: Envelope, params: Raw, to: Recipient | None) -> None:
        """Pass `request` on, with `params`."""
        agent_id, method = request.id, request.method or ""
        assert agent_id is not UNSET
        is_offered = not method.startswith(_NEVER_RELAYED)

        def on_reply(reply: Envelope) -> None:
            if self._open.pop(agent_id, None):
                self._on_change([*self._open])
            if reply.error and is_offered and channel.exit is None:
                self._on_refusal(method, params, reply.error)
            channel.process.send(
                jsonrpc.error_response(agent_id, RpcError.of(reply.error))
                if reply.error
                else jsonrpc.response(agent_id, reply.result)
            )

        if to is None or to[0].is_closed or not is_offered:
            on_reply(Envelope(error=errors.no_method(method).object))
        elif len(self._open) >= MAX_AGENT_REQUESTS:
            on_reply(Envelope(error=too_many_requests().object))
        else:
            client, send = to
            client_id, line = client.request(method, params, on_reply)
            self._open[agent_id] = (client_id, send)
            self._on_change([*self._open])
            send(line)

    def cancel(self, agent_id: RequestId) -> None:
        if found := self._open.get(agent_id):
            client_id, send = found
            send(jsonrpc.notification(jsonrpc.CANCEL_REQUEST, {"requestId": client_id}))

    def cancel_all(self) -> None:
        for agent_id in self._open:
            self.cancel(agent_id)
        self._open.clear()


def too_many_requests() -> RpcError:
    return errors.over_limit(f"An agent may have {MAX_AGENT_REQUESTS} open requests.")
