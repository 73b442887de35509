"""What an agent's response, and its updates before that, say about how a turn went."""

from msgspec import Raw

from acphub.protocol import jsonrpc
from acphub.protocol.jsonrpc import Json, RpcError
from acphub.protocol.rows import Outcome
from acphub.store.records import Response

CANCELLED = Response(Raw(b'{"stopReason":"cancelled"}'))

# The agent did not do what it was asked, so what was to follow must not simply run.
_CUT_SHORT = ("refusal", "max_tokens", "max_turn_requests")


def result_of(response: Response) -> Json:
    try:
        result: Json = jsonrpc.decode_params(response.result, Json)
    except RpcError:
        return {}
    return result


def stop_reason_of(response: Response) -> str | None:
    reason = result_of(response).get("stopReason")
    return reason if isinstance(reason, str) else None


def outcome_of(response: Response) -> Outcome:
    reason = stop_reason_of(response)
    if response.error or reason in _CUT_SHORT:
        return "failed"
    return "cancelled" if reason == "cancelled" else "done"
