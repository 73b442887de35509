"""The `_acphub/*` methods about sessions."""

from typing import Any

import msgspec

from acphub.hub import errors, options, peers
from acphub.hub.acp_methods import Count
from acphub.hub.creation import check_name
from acphub.hub.methods import Call, Methods, Params, SessionParams
from acphub.protocol.jsonrpc import Json
from acphub.protocol.limits import MAX_RANGE_BYTES
from acphub.protocol.rows import Policy
from acphub.store import catalogue, pages
from acphub.store.pages import Key, digest

methods = Methods()

_encode = msgspec.json.encode
_LAST_RANK = 2**48 - 1


class _Reference(Params):
    session: str


@methods.add("_acphub/info", reads=True)
def info(call: Call, params: _Reference) -> Json:
    session = call.hub.resolve(params.session)
    hosting, channel = session.record.hosting, session.runner.channel
    return options.state_of(hosting) | {
        "session": msgspec.Raw(catalogue.row_of(session.record)),
        "position": session.journal.committed,
        "bytes": session.journal.size,
        "policy": hosting.policy,
        "availableCommands": hosting.available_commands,
        "agentPid": channel.process.pid if channel else None,
    }


class _Configuration(SessionParams):
    name: str | None = None
    policy: Policy | None = None


@methods.add("_acphub/configure", on_owner=True)
async def configure(call: Call, params: _Configuration) -> Json:
    session = call.hub.session(params.session_id)
    call.hub.check_writable()
    if params.name is not None:
        check_name(call.hub, params.name, session.id)
        session.record.name = params.name or None
    if params.policy not in (None, session.record.hosting.policy):
        session.record.hosting.policy = params.policy or "ask"
        session.note(f"{call.connection.label} set the permission policy to {params.policy}.")
        session.asks.apply_policy()
    session.journal.save()
    await session.journal.flush()
    return {}


class _QueueParams(SessionParams):
    cursor: str | None = None


@methods.add("_acphub/queue", reads=True, on_owner=True)
def queue(call: Call, params: _QueueParams) -> Json:
    turns = call.hub.session(params.session_id).record.hosting.queue
    rows = (
        (
            Key(_LAST_RANK - turn.position, digest(turn.id)),
            _encode({"turn": turn.id, "by": turn.by, "at": turn.at, "preview": turn.preview}),
        )
        for turn in turns
    )
    return pages.reply("turns", rows, params.cursor)


class _TurnParams(SessionParams):
    turn: str


@methods.add("_acphub/withdraw", on_owner=True)
async def withdraw(call: Call, params: _TurnParams) -> Json:
    session = call.hub.session(params.session_id)
    if not session.turns.withdraw(params.turn, call.connection.label):
        raise errors.not_found(
            f"No prompt {errors.quoted(params.turn)} is queued. If its turn has begun, cancel it."
        )
    await session.journal.flush()
    return {}


class _PendingParams(Params):
    session_id: str | None = None
    cursor: str | None = None


@methods.add("_acphub/pending", reads=True)
async def pending(call: Call, params: _PendingParams) -> Json:
    hub, only = call.hub, params.session_id
    sessions = set(hub.asking.values()) if only is None else {hub.session(only)}
    rows = [
        (
            Key(_LAST_RANK - ask.at, digest(ask_id)),
            _encode(
                {"ask": ask_id, "sessionId": session.id, "at": ask.at}
                | {"method": ask.method, "params": ask.params}
            ),
        )
        for session in sessions
        for ask_id, ask in session.asks.open.items()
    ]
    if hub.store.problem is None:
        for session in sessions:
            await session.journal.flush()
    return pages.reply("asks", rows, params.cursor)


class _Answer(Params):
    ask: str
    result: Any


@methods.add("_acphub/answer")
async def answer(call: Call, params: _Answer) -> Json:
    session = call.hub.asking.get(params.ask)
    if session is None:
        raise errors.not_found(
            f"{errors.quoted(params.ask)} is not open: it may be answered already. "
            "`acphub pending` lists the open ones."
        )
    if session.record.peer:
        return await peers.send_answer(session, params.ask, params.result, call.connection.label)
    session.asks.answer(params.ask, params.result, call.connection.label)
    await session.journal.flush()
    return {}


class _WaitParams(Params):
    session_ids: list[str] | None = None
    any: bool = False
    cursor: str | None = None


@methods.add("_acphub/wait", reads=True)
async def wait(call: Call, params: _WaitParams) -> Json:
    store = call.hub.store
    ids = params.session_ids
    if ids is None:
        busy = store.db.execute("SELECT id FROM sessions WHERE status IN ('running', 'waiting')")
        ids = [str(session_id) for (session_id,) in busy]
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
        await journal.flush()
    reply = pages.reply("sessions", rows, params.cursor)
    return reply | ({"sessionIds": ids} if "nextCursor" in reply and not params.session_ids else {})


class _WatchParams(Params):
    revision: Count | None = None


@methods.add("_acphub/watch", reads=True)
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


@methods.add("_acphub/read", reads=True)
def read(call: Call, params: _Range) -> Json:
    batch = call.hub.session(params.session_id).journal.read(params.position)
    if batch is None:
        raise errors.not_found(f"The session has no entry at position {params.position}.")
    entry = memoryview(batch.between(params.position, params.position + 1).data)[:-1]
    end = params.offset + min(params.length, MAX_RANGE_BYTES)
    return {"data": entry[params.offset : end], "bytes": len(entry)}
