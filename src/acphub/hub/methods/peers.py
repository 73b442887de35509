"""Calls about a peer's session, which go to the hub that owns it."""

import logging
from functools import partial

from acphub.hub import errors
from acphub.hub.hub import Fleet, Hub
from acphub.hub.methods.call import Call
from acphub.hub.session.prompts import new_turn_id
from acphub.hub.session.session import Session
from acphub.protocol import jsonrpc
from acphub.protocol.jsonrpc import Json, RpcError
from acphub.protocol.methods import traits_of
from acphub.protocol.shapes import member

logger = logging.getLogger(__name__)


def fleet_of(hub: Hub) -> Fleet:
    if hub.fleet is None:
        raise errors.failed("This hub is in no fleet. Join one with `acphub fleet join`.")
    return hub.fleet


async def forward(call: Call, session: Session, open_calls: list[Call]) -> Json:
    """Pass a call to the owner. It goes through even if the client leaves at once."""
    params: Json = jsonrpc.decode_params(call.raw, Json)
    hub, client, traits = call.hub, call.connection, traits_of(call.method)
    send = partial(fleet_of(hub).forward, session.record.peer or "", session.id, by=client.label)
    ours = member(params, "_meta", "acphub")

    async def cancel_turn(turn: str) -> None:
        try:
            await send(jsonrpc.CANCEL_REQUEST, {"turn": turn})
        except RpcError as error:
            logger.warning("%s did not take a cancel: %s", session.record.peer, error)

    call.on_cancel = lambda: None
    is_leaving = call.method == "session/close" and not ours.get("all")
    if traits.key == "turn":
        ours = {"turn": new_turn_id()} | ours
        params["_meta"] = member(params, "_meta") | {"acphub": ours}
        call.on_cancel = lambda: hub.tasks.start(cancel_turn(ours["turn"]))
        if call.method == "session/prompt" and (subscription := session.follow(client)):
            subscription.hide_prompt(ours["turn"])
            session.offer_asks(client)
    elif is_leaving or (call.method == "session/cancel" and "turn" not in ours):
        for prompt in reversed(open_calls):
            if prompt.stream is session and prompt.method == "session/prompt" and prompt.on_cancel:
                prompt.on_cancel()
    if call.method.startswith("session/") and traits.stream != "makes":
        call.stream = session
    # The owner cannot say when a prompt enters the conversation, which version 2 waits for.
    is_submitted = call.method == "session/prompt" and client.dialect.version > 1
    method = "_acphub/submit" if is_submitted else call.method
    return {} if is_leaving else await hub.finish(send(method, params))


async def answer_anywhere(hub: Hub, session: Session, ask_id: str, result: object, by: str) -> None:
    """Answer a question, of this hub's session or a peer's."""
    if peer := session.record.peer:
        params = {"ask": ask_id, "result": result}
        await hub.finish(fleet_of(hub).forward(peer, session.id, "_acphub/answer", params, by))
    else:
        session.answer(ask_id, result, by)
        await session.journal.commit()
