"""The `_acphub/*` methods about sessions."""

from typing import Annotated, Any

import msgspec

from acphub.hub import errors
from acphub.hub.creation import check_name
from acphub.hub.forking import brief_for
from acphub.hub.methods import peers
from acphub.hub.methods.call import Call, Count, Params, SessionParams
from acphub.hub.session import options
from acphub.hub.table import Methods
from acphub.protocol.jsonrpc import Json
from acphub.protocol.limits import MAX_RANGE_BYTES
from acphub.protocol.rows import Policy
from acphub.store import catalogue, pages
from acphub.store.pages import LAST_RANK, Key, digest
from acphub.store.records import Record

methods = Methods()

TurnNumber = Annotated[int, msgspec.Meta(ge=1)]

_encode = msgspec.json.encode


class _Reference(Params):
    session: str


class _Info(_Reference):
    priced: bool = False


@methods.add("_acphub/info")
async def info(call: Call, params: _Info) -> Json:
    if params.priced and call.hub.history:
        await call.hub.history.priced()
    session = call.hub.resolve(params.session)
    run = session.record.run
    return options.state_of(run) | {
        "session": msgspec.Raw(catalogue.row_of(session.record)),
        "position": session.journal.committed,
        "bytes": session.journal.size,
        "policy": run.policy,
        "policies": call.hub.settings().policy_names,
        "availableCommands": run.available_commands,
        "agentPid": session.agent_pid,
        "resumeCommand": _resume_command(call, session.record),
    }


def _resume_command(call: Call, record: Record) -> str | None:
    if not (record.agent and record.run.prompted) or record.peer or record.parent:
        return None
    return call.hub.settings().registry.resume_command(record.agent, record.agent_id, record.cwd)


class _Configuration(SessionParams):
    name: str | None = None
    policy: Policy | None = None
    cwd: str | None = None


@methods.add("_acphub/configure")
async def configure(call: Call, params: _Configuration) -> Json:
    session = call.hub.session(params.session_id)
    call.hub.check_writable()
    check_name(call.hub, params.name, session.id)
    if params.cwd is not None:
        session.move(params.cwd, call.connection.label)
        call.hub.placer.mark(session.record)
    if params.policy is not None:
        session.set_policy(params.policy, call.connection.label)
    if params.name is not None:
        session.record.name = params.name or None
    session.journal.save()
    await session.journal.commit()
    return {}


class _BriefParams(SessionParams):
    turn: TurnNumber | None = None


@methods.add("_acphub/brief")
async def brief(call: Call, params: _BriefParams) -> Json:
    return {"brief": await brief_for(call.hub.session(params.session_id), params.turn)}


class _PendingParams(Params):
    session_id: str | None = None
    cursor: str | None = None


@methods.add("_acphub/pending")
async def pending(call: Call, params: _PendingParams) -> Json:
    hub, only = call.hub, params.session_id
    sessions = hub.sessions_asking() if only is None else [hub.session(only)]
    rows = [
        (
            Key(LAST_RANK - ask.at, digest(ask_id)),
            _encode(
                {"ask": ask_id, "sessionId": session.id, "at": ask.at}
                | {"method": ask.method, "params": ask.params}
            ),
        )
        for session in sessions
        for ask_id, ask in session.asks.items()
    ]
    if hub.store.problem is None:
        for session in sessions:
            await session.journal.commit()
    return pages.reply("asks", rows, params.cursor)


class _Answer(Params):
    ask: str
    result: Any


@methods.add("_acphub/answer")
async def answer(call: Call, params: _Answer) -> Json:
    session = call.hub.session_asking(params.ask)
    if session is None:
        raise errors.not_found(
            f"{errors.quoted(params.ask)} is not open: it may be answered already. "
            "`acphub pending` lists the open ones."
        )
    await peers.answer_anywhere(call.hub, session, params.ask, params.result, call.connection.label)
    return {}


class _WaitParams(Params):
    session_ids: list[str] | None = None
    any: bool = False
    cursor: str | None = None


@methods.add("_acphub/wait")
async def wait(call: Call, params: _WaitParams) -> Json:
    store = call.hub.store
    ids = catalogue.busy(store.db) if params.session_ids is None else params.session_ids
    journals = [call.hub.session(session_id).journal for session_id in dict.fromkeys(ids)]
    if params.session_ids is None:
        journals = [journal for journal in journals if not journal.record.offline]
    while True:
        revision = store.revision
        done = [j for j in journals if j.removed or j.record.status != "running"]
        if len(done) == len(journals) or (params.any and done):
            break
        await store.revised_after(revision)
    rows = [
        (catalogue.place_of(j.record), catalogue.row_of(j.record)) for j in done if not j.removed
    ]
    for journal in done:
        await journal.commit()
    reply = pages.reply("sessions", rows, params.cursor)
    return reply | ({"sessionIds": ids} if "nextCursor" in reply and not params.session_ids else {})


class _WatchParams(Params):
    revision: Count | None = None


@methods.add("_acphub/watch")
async def watch(call: Call, params: _WatchParams) -> Json:
    store = call.hub.store
    if params.revision is None:
        return {"sessions": [], "removed": [], "revision": store.revision}
    await store.revised_after(params.revision)
    changed = catalogue.changed_since(store.db, params.revision)
    rows = pages.Page(changed.keys, changed.rows).array()
    return {"sessions": rows, "removed": changed.removed, "revision": changed.revision}


class _Range(SessionParams):
    position: Count
    offset: Count = 0
    length: Count = MAX_RANGE_BYTES


@methods.add("_acphub/read")
async def read(call: Call, params: _Range) -> Json:
    batch = call.hub.session(params.session_id).journal.read(params.position)
    if batch is None:
        raise errors.not_found(f"The session has no entry at position {params.position}.")
    entry = memoryview(batch.between(params.position, params.position + 1).data)[:-1]
    end = params.offset + min(params.length, MAX_RANGE_BYTES)
    return {"data": entry[params.offset : end], "bytes": len(entry)}
