"""Keeping what an agent was given out of its errors, which enter the history and the log."""

import re
from collections.abc import Mapping

import msgspec

from acphub.agents.secret_values import secrets_in_login, sure_secrets, suspects_in_mcp
from acphub.protocol.jsonrpc import ErrorObject, Json
from acphub.protocol.logins import Logins

#: The label to show in place of each secret.
Masks = dict[str, str]

_SHORTEST_KEY = 8
_JSON_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"')


def of_servers(setup: Json) -> Masks:
    return dict.fromkeys(suspects_in_mcp(setup), "MCP setting")


def of_launch(environment: Mapping[str, str], logins: Logins) -> Masks:
    keys = {key: f"${pair[0]}" for pair in environment.items() for key in sure_secrets([pair])}
    masks = {key: label for key, label in keys.items() if len(key) >= _SHORTEST_KEY}
    return masks | {key: "login" for login in logins for key in secrets_in_login(login.params)}


def masked(error: ErrorObject, masks: Masks) -> ErrorObject:
    if not masks:
        return error
    secret = re.compile("|".join(map(re.escape, sorted(masks, key=len, reverse=True))))

    def mask(string: re.Match[bytes]) -> bytes:
        text = msgspec.json.decode(string[0], type=str)
        return msgspec.json.encode(secret.sub(lambda found: f"[{masks[found[0]]}]", text))

    whole = _JSON_STRING.sub(mask, msgspec.json.encode([error.message, error.data]))
    return ErrorObject(error.code, *msgspec.json.decode(whole))
