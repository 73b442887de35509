"""The methods about prompts: sending, queueing, holding and cancelling them."""

import os
from functools import partial

import msgspec
from msgspec import Raw

from acphub.hub import errors
from acphub.hub.clients.connection import Connection
from acphub.hub.methods.call import Call, ClientKey, Extended, Params, SessionParams
from acphub.hub.session.prompts import INSERTED, new_turn_id
from acphub.hub.session.restore import FROM_SUMMARY
from acphub.hub.session.session import Session
from acphub.hub.session.steering import STEER
from acphub.hub.table import Methods
from acphub.protocol import jsonrpc
from acphub.protocol.jsonrpc import Code, Json, RpcError
from acphub.protocol.shapes import member
from acphub.protocol.updates import ContentBlock
from acphub.store import pages
from acphub.store.pages import LAST_RANK, Key, digest

methods = Methods()

_INSERTED = ("running", "cancelling", "finishing", "accepted", "joined")
_BEGUN = (*_INSERTED, "offered")


class _PromptOptions(Params):
    turn: ClientKey | None = None
    from_summary: bool = False
    now: bool = False
    #: The prompt is the reason for denying this ask.
    denies: str | None = None


class _PromptParams(Extended[_PromptOptions]):
    session_id: str
    prompt: list[ContentBlock]


@methods.add("session/prompt")
async def prompt(call: Call, params: _PromptParams) -> Raw | Json:
    session, client = call.hub.session(params.session_id), call.connection
    subscription = session.follow(client)
    known = [each.id for each in session.turns]
    turn = _submit(call, session, params)
    if subscription:
        if client.is_editor and client.dialect.version == 1 and turn not in known:
            session.offer_asks_again(client)
        subscription.hide_prompt(turn)
        session.offer_asks(client)
        _tell_of_other_folder(call, session)
    call.stream, call.on_cancel = session, partial(session.cancel, turn, client.label)
    call.raw = Raw()  # The prompt is on disk, and may be large.
    params.prompt.clear()
    if client.dialect.version > 1:
        return await _inserted(session, turn, client)
    response = await session.response(turn, client)
    if client.is_editor and not client.is_closed:  # An editor shows it, and cannot say so.
        session.mark_seen(turn)
    if response.error:
        raise RpcError.of(response.error)
    return response.result


async def _inserted(session: Session, turn_id: str, client: Connection) -> Json:
    """Version 2 answers a prompt once it has entered the conversation."""
    if any(turn.id == turn_id and turn.phase not in _INSERTED for turn in session.turns):
        response = await session.response(turn_id, client)
        if response is not INSERTED:
            raise RpcError.of(response.error) if response.error else errors.cancelled()
    return {"turn": turn_id}


@methods.add("_acphub/submit")
async def submit(call: Call, params: _PromptParams) -> Json:
    session = call.hub.session(params.session_id)
    turn = _submit(call, session, params)
    await session.journal.commit()
    return {"turn": turn}


@methods.add(STEER)
async def steer(call: Call, params: _PromptParams) -> Json:
    """As Claude and Codex answer it, but the prompt is journaled, and its turn is the hub's."""
    session, client = call.hub.session(params.session_id), call.connection
    if_idle = member(call.for_agent(), "_meta", "steering").get("idleBehavior")
    is_resent = params.ours and params.ours.turn and session.has_ended(params.ours.turn)
    if if_idle == "promptRequired" and not (session.is_busy or is_resent):
        return {"outcome": "promptRequired", "reason": "noRunningTurn"}
    subscription = session.follow(client)
    turn = _submit(call, session, params)
    if subscription:
        subscription.hide_prompt(turn)
    call.stream = session
    return {"outcome": "injected" if await session.has_joined(turn) else "startedNewTurn"}


def _submit(call: Call, session: Session, params: _PromptParams) -> str:
    ours, request = params.ours or _PromptOptions(), call.for_agent()
    session.check_has_own_agent()
    for block in params.prompt:
        if missing := block.missing_field():
            raise errors.invalid(f"A {block.type} block in a prompt needs `{missing}`.")
    first = (params.prompt[0].text or "") if params.prompt else ""
    if asks_for_summary := first[:32].split(maxsplit=1)[:1] == [FROM_SUMMARY]:
        request["prompt"][0]["text"] = (
            first.lstrip().removeprefix(FROM_SUMMARY).lstrip() or "Go on."
        )
    turn = ours.turn or new_turn_id()
    from_summary = ours.from_summary or asks_for_summary
    if ours.denies is not None:
        session.deny_because(ours.denies, turn, request, call.connection)
        return turn
    session.submit(
        turn,
        request,
        call.connection,
        from_summary=from_summary,
        now=ours.now or call.method == STEER,
    )
    return turn


def _tell_of_other_folder(call: Call, session: Session) -> None:
    subscription, cwd = call.connection.subscriptions[session.id], session.record.cwd
    other, subscription.other_folder = subscription.other_folder, None
    if other and os.path.realpath(other) != os.path.realpath(cwd) and os.path.isdir(cwd):
        session.note(
            f"This session works in {cwd}, though {call.connection.label} opened it from {other}. "
            f"To move it, run `acphub set {session.record.name or session.id} --cwd PATH`.",
            "warning",
        )


class _CancelOptions(Params):
    turn: str | None = None
    before: int | None = None


class _CancelParams(Extended[_CancelOptions]):
    session_id: str


@methods.add("session/cancel")
async def cancel(call: Call, params: _CancelParams) -> Json:
    session = call.hub.session(params.session_id)
    if session.record.parent and session.record.is_announced:
        if channel := call.hub.session(session.record.parent).ready_channel:
            addressed = {"sessionId": session.record.agent_id}
            channel.process.send(jsonrpc.notification(call.method, addressed))
    elif params.ours and params.ours.turn is not None:
        session.cancel(params.ours.turn, call.connection.label)
    elif params.ours and (before := params.ours.before) is not None:
        for turn in session.turns[:1]:
            if turn.phase in _BEGUN and turn.position <= before:
                session.cancel(turn.id, call.connection.label)
    else:
        session.cancel_for(call.connection)
    await session.journal.commit()
    return {}


class _QueueParams(SessionParams):
    cursor: str | None = None


@methods.add("_acphub/queue")
async def queue(call: Call, params: _QueueParams) -> Json:
    turns = call.hub.session(params.session_id).turns
    rows = (
        (
            Key(LAST_RANK - index, digest(turn.id)),
            msgspec.json.encode(
                {"turn": turn.id, "by": turn.by, "at": turn.at, "preview": turn.preview}
                | {"held": turn.phase == "held"}
            ),
        )
        for index, turn in enumerate(turns)
        if turn.phase not in _BEGUN
    )
    running = next((turn.id for turn in turns if turn.phase in _BEGUN), None)
    return pages.reply("turns", rows, params.cursor) | {"running": running}


class _TurnParams(SessionParams):
    turn: str


@methods.add("_acphub/withdraw")
async def withdraw(call: Call, params: _TurnParams) -> Json:
    session = call.hub.session(params.session_id)
    phase = next((turn.phase for turn in session.turns if turn.id == params.turn), None)
    if phase is None or phase in _BEGUN:
        raise RpcError(
            Code.NOT_FOUND,
            f"No prompt {errors.quoted(params.turn)} is queued. If its turn has begun, cancel it.",
            reason="turn_started" if phase or session.has_ended(params.turn) else None,
        )
    session.cancel(params.turn, call.connection.label)
    await session.journal.commit()
    return {}


@methods.add("_acphub/resume")
async def resume(call: Call, params: SessionParams) -> Json:
    session = call.hub.session(params.session_id)
    call.hub.check_writable()
    held = [turn.id for turn in session.turns if turn.phase == "held"]
    session.setup.offer_environment(call.connection)
    session.resume(call.connection.label)
    await session.journal.commit()
    return {"turns": held}
