"""A client's requests that the hub does not know, and the agent answers."""

from msgspec import Raw

from acphub.hub import errors
from acphub.hub.agent.channel import Channel
from acphub.hub.agent.errand import Errand
from acphub.hub.methods.call import Call
from acphub.protocol.addressing import session_of


async def forward(call: Call) -> Raw:
    if call.method.startswith("_acphub/"):
        raise errors.no_method(call.method)
    errand = Errand(
        call.connection, call.method, call.raw, is_request=call.is_request, client_id=call.id
    )
    if (session_id := session_of(call.raw)) is None:
        errand.send(await _agent_of_client(call))
    else:
        session = call.stream = call.hub.session(session_id)
        if session.record.peer:
            raise errors.no_method(call.method)
        session.forward(errand)
    call.on_cancel = errand.cancel
    return await errand.result()


async def _agent_of_client(call: Call) -> Channel:
    """To an agent alone, all of a client's sessions are one process. The latest stands for it."""
    launch = await call.hub.pool.launch_for(call.connection)
    for session in map(call.hub.session, reversed(call.connection.subscriptions)):
        is_its_own = (session.record.agent, session.setup.logins) == (launch.name, launch.logins)
        if is_its_own and session.ready_channel and not session.setup.restart_reason:
            return session.ready_channel
    return await call.hub.pool.spare_channel(call.connection)
