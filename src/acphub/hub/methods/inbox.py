"""The methods that keep the list of sessions an inbox: what is seen, and what is put away."""

from acphub.hub import errors
from acphub.hub.methods.call import Call, SessionParams
from acphub.hub.table import Methods
from acphub.protocol.jsonrpc import Json

methods = Methods()


class _Seen(SessionParams):
    turn: str | None = None


@methods.add("_acphub/seen")
async def seen(call: Call, params: _Seen) -> Json:
    session = call.hub.session(params.session_id)
    call.hub.check_writable()
    session.mark_seen(params.turn)
    await session.journal.commit()
    return {}


class _Archiving(SessionParams):
    archived: bool = True


@methods.add("_acphub/archive")
async def archive(call: Call, params: _Archiving) -> Json:
    session = call.hub.session(params.session_id)
    record = session.record
    call.hub.check_writable()
    if params.archived and record.status in ("running", "waiting") and not record.offline:
        raise errors.invalid(
            f"{record.name or record.id} is {record.status}, and would be forgotten. Let it "
            "finish, or cancel it."
        )
    record.archived = params.archived
    if params.archived:
        session.mark_seen()
    session.journal.save()
    await session.journal.commit()
    return {}
