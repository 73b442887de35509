"""Logging in and out.

To an agent alone, a login holds for all of the client's sessions, which share one process. Here
each session has its own, so a client's logins are kept in memory and repeated for each.
"""

from typing import Any, cast

from msgspec import Raw

from acphub.hub.agent.errand import Errand
from acphub.hub.methods.call import Call, Params
from acphub.hub.table import Methods
from acphub.protocol import jsonrpc
from acphub.protocol.logins import LOGIN_METHODS, LOGOUT, Login, Logins, merged
from acphub.protocol.notices import LOGINS

methods = Methods()


async def log_in_or_out(call: Call, params: Params) -> Raw:
    hub, client = call.hub, call.connection
    errand = Errand(client, call.method, call.raw, is_request=call.is_request, client_id=call.id)
    errand.send(channel := await hub.pool.spare_channel(client))
    call.on_cancel = errand.cancel
    result = await errand.result()

    change = None if call.method == LOGOUT else Login(cast("Any", call.method), call.for_agent())
    logins: Logins
    earlier = client.logins_for(channel.name)
    if change is None:
        logins = ()
    elif errand.has_asked:
        # The agent keeps what a person had to give. Repeating it would ask them again.
        logins = tuple(each for each in earlier if each.subject != change.subject)
    else:
        logins = merged(earlier, change)
    hub.pool.take_logins(client, channel, logins)
    for session in map(hub.session, client.subscriptions):
        if session.record.agent == channel.name and not session.record.peer:
            session.setup.follow_logins(earlier, logins)
    if client.view.packets:
        client.outbox.send(jsonrpc.notification(LOGINS, {"logins": client.logins}))
    return result


for _method in (*LOGIN_METHODS, LOGOUT):
    methods.add(_method)(log_in_or_out)
