"""An agent's questions as inputs to its session, with the answers that a policy gives."""

import secrets

import msgspec
from msgspec import UNSET

from acphub.hub import errors
from acphub.hub.agent.relays import MAX_AGENT_REQUESTS, too_many_requests
from acphub.hub.session import inputs as on
from acphub.hub.session.host import Host
from acphub.hub.session.policies import by_policy
from acphub.protocol import jsonrpc, permissions
from acphub.protocol.jsonrpc import Code, Envelope, Json, RequestId, RpcError
from acphub.protocol.shapes import member
from acphub.protocol.standin import bounded
from acphub.protocol.text import one_line
from acphub.store.journal import Journal
from acphub.store.records import Ask, Record


def asked(host: Host, journal: Journal, request: Envelope, subagent: str | None) -> list[on.Input]:
    record = journal.record
    assert request.id is not UNSET and request.method is not None
    try:
        if len(record.asks) >= MAX_AGENT_REQUESTS:
            raise too_many_requests()
        params: Json = jsonrpc.decode_params(request.params, Json)
    except RpcError as error:
        return [on.Refuse(jsonrpc.error_response(request.id, error))]
    # An elicitation may name a request of the hub's, which means nothing to a client.
    params.pop("requestId", None)
    params["sessionId"] = record.id
    if subagent:
        params["_meta"] = member(params, "_meta") | {"acphub": {"subagent": subagent}}
    ask_id = "ask-" + secrets.token_hex(6)
    line = bounded(jsonrpc.request(ask_id, request.method, params), journal.end)
    ask = Ask(request.id, request.method, msgspec.json.decode(line)["params"])
    return [on.Asking(ask_id, ask, params), *by_policy(host, record, {ask_id: ask})]


def open_ask(record: Record, ask_id: str) -> Ask:
    if ask_id not in record.asks:
        message = f"{errors.quoted(ask_id)} was answered meanwhile, so the reason was not sent."
        raise RpcError(Code.NOT_FOUND, message, reason="answered")
    return record.asks[ask_id]


def as_reason(ask: Ask, params: Json) -> Json:
    """A prompt that says what was denied. An agent whose turn was cancelled may not know."""
    title = permissions.tool_call_of(ask.params).get("title") or ask.params.get("message")
    lead = f'I denied "{one_line(str(title), 200)}". ' if title else "I denied that. "
    blocks = params["prompt"]
    has_text = bool(blocks) and blocks[0].get("type") == "text"
    first = {"type": "text", "text": lead + (blocks[0]["text"] if has_text else "")}
    return params | {"prompt": [first, *blocks[has_text:]]}


def withdrawn(record: Record, request_id: RequestId) -> list[on.Input]:
    """The agent no longer wants an answer."""
    return [
        on.Answer(ask_id, permissions.cancelled(ask.method), "agent")
        for ask_id, ask in record.asks.items()
        if ask.request_id == request_id
    ]
