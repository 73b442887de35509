"""What an agent's response, and its updates before that, say about how a turn went."""

from msgspec import Raw

from acphub.protocol import jsonrpc
from acphub.protocol.jsonrpc import Json, RpcError
from acphub.protocol.rows import Outcome, outcome_for
from acphub.store.records import Response

CANCELLED = Response(Raw(b'{"stopReason":"cancelled"}'))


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
    return outcome_for(stop_reason_of(response), has_error=bool(response.error))
