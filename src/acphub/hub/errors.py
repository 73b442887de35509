"""The errors that the hub gives in more than one place."""

from acphub.protocol.jsonrpc import Code, RpcError
from acphub.protocol.text import one_line


def quoted(text: str) -> str:
    """A client's text, short and inert, for a message."""
    return repr(one_line(text, 80))


def invalid(message: str) -> RpcError:
    return RpcError(Code.INVALID_PARAMS, message)


def not_found(message: str) -> RpcError:
    return RpcError(Code.NOT_FOUND, message)


def no_session(reference: str) -> RpcError:
    return not_found(f"There is no session {quoted(reference)}. `acphub ls` lists them.")


def no_method(method: str) -> RpcError:
    return RpcError(Code.METHOD_NOT_FOUND, f"Method not found: {quoted(method)}")


def failed(message: str, reason: str | None = None) -> RpcError:
    return RpcError(Code.INTERNAL_ERROR, message, reason=reason)


def over_limit(message: str) -> RpcError:
    return RpcError(Code.INVALID_REQUEST, message, reason="limit")


def unexpected(error: BaseException) -> RpcError:
    return failed(f"The hub failed with {type(error).__name__}. See `acphub logs`.")


def in_a_turn() -> RpcError:
    message = "The session is in a turn. Wait for it to end, or cancel it first."
    return RpcError(Code.INVALID_PARAMS, message, reason="busy")


def cancelled() -> RpcError:
    return RpcError(Code.CANCELLED, "The request was cancelled.")
