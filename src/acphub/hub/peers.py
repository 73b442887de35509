"""Calls about a peer's session, which go to the hub that owns it."""

import logging
from functools import partial
from typing import TYPE_CHECKING, Protocol

from acphub.hub import errors
from acphub.hub.capabilities import member
from acphub.hub.methods import LATER, Call
from acphub.hub.turns import new_turn_id
from acphub.protocol import jsonrpc
from acphub.protocol.jsonrpc import Json, RpcError

if TYPE_CHECKING:
    from acphub.hub.hub import Hub
    from acphub.hub.session import Session

logger = logging.getLogger(__name__)


class Peers(Protocol):
    async def forward(
        self, peer: str, session_id: str | None, method: str, params: Json, by: str
    ) -> Json:
        """Call `peer`. Returns once the local mirror has all that came before the response."""


def of(hub: "Hub") -> Peers:
    if hub.peers is None:
        raise errors.failed("This hub is in no fleet. Join one with `acphub fleet join`.")
    return hub.peers


def forward(call: Call, session: "Session") -> object:
    """Pass a call to the owner. It goes through even if the client leaves at once."""
    params: Json = jsonrpc.decode_params(call.raw, Json)
    client, fleet, tasks = call.connection, of(call.hub), call.hub.tasks
    send = partial(fleet.forward, session.record.peer or "", session.id, by=client.label)

    async def relay() -> None:
        try:
            call.reply(await send(call.method, params))
        except RpcError as error:
            call.fail(error)

    async def cancel_turn(turn: str) -> None:
        try:
            await send(jsonrpc.CANCEL_REQUEST, {"turn": turn})
        except RpcError as error:
            logger.warning("%s did not take a cancel: %s", session.record.peer, error)

    if call.method in ("session/prompt", "_acphub/submit"):
        ours = {"turn": new_turn_id()} | member(params, "_meta", "acphub")
        params["_meta"] = member(params, "_meta") | {"acphub": ours}
        call.on_cancel = lambda: tasks.start(cancel_turn(ours["turn"]))
        if call.method == "session/prompt" and (subscription := client.follow(session)):
            subscription.hide_prompt(ours["turn"])
            session.asks.offer(subscription)
    elif call.method == "session/cancel":
        for prompt in reversed(client.calls.values()):
            if prompt.stream is session and prompt.method == "session/prompt" and prompt.on_cancel:
                prompt.on_cancel()
    if call.method.startswith("session/") and call.method != "session/fork":
        call.stream = session
    tasks.start(relay())
    return LATER


async def send_answer(session: "Session", ask_id: str, result: object, by: str) -> Json:
    params = {"ask": ask_id, "result": result}
    peer = session.record.peer or ""
    return await of(session.hub).forward(peer, session.id, "_acphub/answer", params, by)


async def answer(session: "Session", ask_id: str, result: Json, by: str) -> None:
    """As `send_answer`, for a JSON-RPC response, whose sender cannot be told of a failure."""
    try:
        await send_answer(session, ask_id, result, by)
    except RpcError as error:
        logger.warning("%s did not take the answer to %s: %s", session.record.peer, ask_id, error)
