"""A client's requests that the agent answers: settings, logins, and unknown methods."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from msgspec import UNSET, Raw

from acphub.hub import errors
from acphub.hub.channel import Channel
from acphub.hub.methods import LATER, Call
from acphub.protocol import jsonrpc
from acphub.protocol.addressing import for_session, session_of
from acphub.protocol.jsonrpc import Envelope, RpcError

if TYPE_CHECKING:
    from acphub.hub.session import Session

OnResult = Callable[[Raw], object]

_LOGIN_METHODS = ("authenticate", "logout")


def forward(call: Call, on_result: OnResult | None = None) -> object:
    """Pass a call to its agent. `on_result` runs at the response's place in the agent's output."""
    if call.method.startswith("_acphub/"):
        raise errors.no_method(call.method)
    client = call.connection
    if (session_id := session_of(call.raw)) is not None:
        session = call.stream = call.hub.session(session_id)
        if session.record.peer:
            raise errors.no_method(call.method)
        if session.runner.is_ready:
            return _send_in_session(call, session, on_result)
        return _start_and_send(call, session, on_result)
    if call.method not in _LOGIN_METHODS:
        # To a plain agent, all of a client's sessions are one process. Its latest stands for it.
        for subscription in reversed(client.subscriptions.values()):
            runner = subscription.session.runner
            if runner.channel and runner.is_ready:
                return _send(call, runner.channel, call.raw, None)
    return _send_to_spare(call)


async def _start_and_send(call: Call, session: "Session", on_result: OnResult | None) -> object:
    for hook in call.hub.before_turn:
        await hook(session, call.connection)
    await session.runner.running(call.connection)
    return _send_in_session(call, session, on_result)


async def _send_to_spare(call: Call) -> object:
    return _send(call, await call.hub.launcher.spare_channel(call.connection), call.raw, None)


def _send_in_session(call: Call, session: "Session", on_result: OnResult | None) -> object:
    channel, agent_id = session.runner.channel, session.record.hosting.agent_session_id
    assert channel is not None
    params = for_session(call.raw, agent_id) if agent_id else call.raw
    # A prompt goes to the agent only once it is committed, and this must not overtake it.
    session.journal.after_commit(partial(_send, call, channel, params, on_result))
    return LATER


def _send(call: Call, channel: Channel, params: Raw, on_result: OnResult | None) -> object:
    def on_reply(reply: Envelope) -> None:
        if reply.error:
            call.fail(RpcError.of(reply.error))
            return
        try:
            if on_result:
                on_result(reply.result)
        finally:
            call.reply(reply.result)

    if call.id is UNSET:
        channel.process.send(jsonrpc.notification(call.method, params))
    else:
        request_id = channel.call(call.method, params, on_reply)
        call.on_cancel = lambda: channel.process.send(
            jsonrpc.notification(jsonrpc.CANCEL_REQUEST, {"requestId": request_id})
        )
    return LATER
