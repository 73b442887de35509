"""A client's request or notification that the agent answers."""

import asyncio
from collections.abc import Callable

from msgspec import UNSET, Raw, UnsetType

from acphub.hub import errors
from acphub.hub.agent.channel import Channel
from acphub.hub.clients.connection import Connection
from acphub.protocol import jsonrpc
from acphub.protocol.addressing import for_session
from acphub.protocol.jsonrpc import Envelope, RequestId, RpcError


class Errand:
    """It is sent once or not at all, and `result` returns or raises once it is over.

    It goes on if whoever awaits it leaves. `on_result` runs at the response's place in the agent's
    output.
    """

    def __init__(
        self,
        client: Connection,
        method: str,
        params: Raw,
        *,
        is_request: bool,
        on_result: Callable[[Raw], object] | None = None,
        client_id: RequestId | UnsetType = UNSET,
    ) -> None:
        self.client = client
        self.method = method
        #: The client's own id for it.
        self.client_id = client_id
        #: The agent has put a question about it to the client.
        self.has_asked = False
        self._params = params
        self._is_request = is_request
        self._on_result = on_result
        self._sent: tuple[Channel, int] | None = None
        self.over: asyncio.Future[Raw | RpcError] = asyncio.get_running_loop().create_future()

    async def result(self) -> Raw:
        outcome = await asyncio.shield(self.over)
        if isinstance(outcome, RpcError):
            raise outcome
        return outcome

    def send(self, channel: Channel, session_id: str | None = None) -> None:
        """`session_id` is the agent's own id for the session, where the client knows another."""
        if self.over.done():
            return
        params = for_session(self._params, session_id) if session_id else self._params
        if self._is_request:
            self._sent = channel, channel.call(self.method, params, self._on_reply, self)
        else:
            channel.process.send(jsonrpc.notification(self.method, params))
            self.over.set_result(Raw())

    def cancel(self) -> None:
        if self._sent is None:
            self.fail(errors.cancelled())
        else:
            channel, request_id = self._sent
            params = {"requestId": request_id}
            channel.process.send(jsonrpc.notification(jsonrpc.CANCEL_REQUEST, params))

    def fail(self, error: RpcError) -> None:
        if not self.over.done():
            self.over.set_result(error)

    def _on_reply(self, reply: Envelope) -> None:
        self.over.set_result(RpcError.of(reply.error) if reply.error else reply.result)
        if self._on_result and not reply.error:
            self._on_result(reply.result)
