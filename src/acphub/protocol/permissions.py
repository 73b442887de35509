"""Answers to an agent's questions: permission requests and elicitations."""

import os
from typing import Any

from acphub.protocol.jsonrpc import Json

REQUEST_PERMISSION = "session/request_permission"
ELICIT = "elicitation/create"
_AGAIN = "/again-"
ASK_METHODS = frozenset({REQUEST_PERMISSION, ELICIT})


def asked_again(ask_id: str) -> str:
    """A new request id for a question that a client has had."""
    return f"{ask_id}{_AGAIN}{os.urandom(4).hex()}"


def ask_of(request_id: object) -> str:
    """The question that a request to a client is for."""
    return str(request_id).partition(_AGAIN)[0]


def cancelled(method: str) -> Json:
    """The answer that says nobody decided."""
    return {"action": "cancel"} if method == ELICIT else {"outcome": {"outcome": "cancelled"}}


def selected(option_id: str) -> Json:
    return {"outcome": {"outcome": "selected", "optionId": option_id}}


def options_of(params: Json) -> list[Json]:
    """The well-formed options of a permission request."""
    options = params.get("options")
    if not isinstance(options, list):
        return []
    return [each for each in options if isinstance(each, dict) and "optionId" in each]


def choose(params: Json, *kinds: str) -> Json | None:
    """Select the option of the first of `kinds`, such as `allow_once`, that the agent offers."""
    options = options_of(params)
    ids = (each["optionId"] for kind in kinds for each in options if each.get("kind") == kind)
    return next(map(selected, ids), None)


def deny(method: str, params: Json) -> Json:
    if method == ELICIT:
        return {"action": "decline"}
    return choose(params, "reject_once") or cancelled(method)


def ends_turn(params: Json, result: Json) -> bool:
    """Whether this answer is known to end the agent's turn. Codex's usual denial does."""
    return any(
        result == selected(option["optionId"]) and "tell Codex" in str(option.get("name"))
        for option in options_of(params)
    )


def tool_call_of(params: Json) -> Json:
    tool_call = params.get("toolCall")
    return tool_call if isinstance(tool_call, dict) else {}


def fault_in(result: Any, method: str, params: Json) -> str | None:
    """Why `result` does not answer this question, or None if it does."""
    if not isinstance(result, dict):
        return "the answer must be an object"
    if method == ELICIT:
        return None if isinstance(result.get("action"), str) else "the answer needs an action"
    outcome = result.get("outcome")
    kind = outcome.get("outcome") if isinstance(outcome, dict) else None
    if kind == "cancelled":
        return None
    offered = [option["optionId"] for option in options_of(params)]
    if kind == "selected" and result["outcome"].get("optionId") in offered:
        return None
    return f"the answer must select one of: {', '.join(map(str, offered))}"
