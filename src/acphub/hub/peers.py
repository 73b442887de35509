"""Calls about a peer's session, which go to the hub that owns it."""

import logging
from typing import TYPE_CHECKING, Protocol

from acphub.hub import errors
from acphub.hub.capabilities import member
from acphub.hub.methods import Call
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


async def forward(call: Call, session: "Session") -> Json:
    params: Json = jsonrpc.decode_params(call.raw, Json)
    client = call.connection
    if call.method in ("session/prompt", "_acphub/submit"):
        ours = {"turn": new_turn_id()} | member(params, "_meta", "acphub")
        params["_meta"] = member(params, "_meta") | {"acphub": ours}
        if call.method == "session/prompt" and (subscription := client.follow(session)):
            subscription.hide_prompt(ours["turn"])
    if call.method.startswith("session/") and call.method != "session/fork":
        call.stream = session
    peer = session.record.peer or ""
    return await of(call.hub).forward(peer, session.id, call.method, params, client.label)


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
