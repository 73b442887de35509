"""A client's requests that the agent answers: settings, logins, and unknown methods."""

from collections.abc import Callable

from msgspec import Raw

from acphub.hub import errors
from acphub.hub.agent.channel import Channel
from acphub.hub.agent.errand import Errand
from acphub.hub.methods.call import Call
from acphub.protocol.addressing import session_of

_LOGIN_METHODS = ("authenticate", "logout")


async def forward(call: Call, on_setting: Callable[[Raw], object] | None = None) -> Raw:
    """Pass a call to its agent. With `on_setting`, which gets the result, it is a setting."""
    if call.method.startswith("_acphub/"):
        raise errors.no_method(call.method)
    errand = Errand(
        call.connection, call.method, call.raw, is_request=call.is_request, on_result=on_setting
    )
    if (session_id := session_of(call.raw)) is None:
        errand.send(await _agent_of_client(call))
    else:
        session = call.stream = call.hub.session(session_id)
        if session.record.peer:
            raise errors.no_method(call.method)
        session.forward(errand, is_setting=on_setting is not None)
    call.on_cancel = errand.cancel
    return await errand.result()


async def _agent_of_client(call: Call) -> Channel:
    if call.method not in _LOGIN_METHODS:
        # To a plain agent, all of a client's sessions are one process. Its latest stands for it.
        for session_id in reversed(call.connection.subscriptions):
            if channel := call.hub.session(session_id).ready_channel:
                return channel
    return await call.hub.pool.spare_channel(call.connection)
