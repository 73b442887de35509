"""An agent's questions as inputs to its session, with the answers that a policy gives."""

import secrets
from collections.abc import Mapping

import msgspec
from msgspec import UNSET

from acphub.hub import errors
from acphub.hub.agent.relays import MAX_AGENT_REQUESTS, too_many_requests
from acphub.hub.session import inputs as on
from acphub.hub.session.tracking import kind_asked_about
from acphub.protocol import jsonrpc, permissions
from acphub.protocol.jsonrpc import Code, Envelope, Json, RequestId, RpcError
from acphub.protocol.rows import Policy
from acphub.protocol.standin import bounded
from acphub.protocol.text import one_line
from acphub.store.journal import Journal
from acphub.store.records import Ask, Record

# Agents that run every tool without asking, by their own names and by their usual ones.
_NEVER_ASK = ("pi-acp", "pi")


def asked(journal: Journal, request: Envelope) -> list[on.Input]:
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
    ask_id = "ask-" + secrets.token_hex(6)
    line = bounded(jsonrpc.request(ask_id, request.method, params), journal.end)
    ask = Ask(request.id, request.method, msgspec.json.decode(line)["params"])
    return [on.Asking(ask_id, ask, params), *by_policy(record, {ask_id: ask})]


def by_policy(record: Record, asks: Mapping[str, Ask]) -> list[on.Input]:
    policy = record.run.policy
    answers: list[on.Input] = []
    for ask_id, ask in asks.items():
        kind = kind_asked_about(record, ask.params)
        if result := permissions.decide(policy, ask.method, ask.params, kind):
            answers.append(on.Answer(ask_id, result, f"policy:{policy}"))
    return answers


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


def check_policy(policy: Policy, agent: str | None, program: str | None) -> None:
    """A policy only answers questions, so it cannot restrain an agent that asks none."""
    if policy not in ("ask", "allow-all") and (program or agent) in _NEVER_ASK:
        raise errors.invalid(
            f"The agent {agent} never asks for permission, so the policy {policy} would not stop "
            "anything that it does. Use another agent, or run this one in a sandbox."
        )
