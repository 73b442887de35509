"""Which values that an agent is given count as secrets. That depends on what is to be masked.

| Function           | Masks                               | So it takes                          |
| ------------------ | ----------------------------------- | ------------------------------------ |
| `suspects_in_env`  | an agent's stderr, in an error      | every long value: little is lost     |
| `suspects_in_mcp`  | the same, and its error responses   | every value, and its parts           |
| `sure_secrets`     | those responses, and shared history | only what is named like a secret     |
| `secrets_in_login` | all three                           | all but ids and addresses            |

`fleet/masking/secret_rules.py` finds those that the hub never saw, by their shapes.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping

from acphub.protocol.jsonrpc import Json
from acphub.protocol.shapes import member

_SUSPECT_NAME = re.compile("KEY|TOKEN|SECRET|PASS|CREDENTIAL|AUTH|COOKIE", re.IGNORECASE)
_SURE_NAME = re.compile(
    r"SECRET|PASSW|PASSPHRASE|CREDENTIAL|BEARER|(?:API|ACCESS)[_-]?(?:KEY|TOKEN)"
    r"|(?:KEY|TOKEN|PASS|_PWD|_PAT|AUTH|AUTHORIZATION|COOKIE)(?:_\d+)?$",
    re.IGNORECASE,
)
_SUSPECT_URL_PASSWORD = re.compile("://[^/:@]*:([^/@]+)@")
_SURE_URL_PASSWORD = re.compile(r"://[^\s/:@]*:([^\s/]+)@")
_SCHEME = re.compile(r"^(?:bearer|basic|token) ", re.IGNORECASE)

_PUBLIC_LOGIN_KEYS = ("methodId", "providerId", "apiType", "baseUrl", "protocol")
_SHORTEST_NAMED = 4
_SHORTEST_UNNAMED = 12
_SHORTEST_MCP_VALUE = 6
_SHORTEST_PART = 8


def suspects_in_env(env: Mapping[str, str]) -> list[tuple[bytes, bytes]]:
    """Each value, after its label. Paths are kept: a stack trace is of little use without them."""
    found = []
    for name, value in env.items():
        if _SUSPECT_NAME.search(name):
            secrets = [value]
        else:
            secrets = [value] if len(value) >= _SHORTEST_UNNAMED and value[0] != "/" else []
        secrets += _SUSPECT_URL_PASSWORD.findall(value)
        found += [
            (os.fsencode(f"${name}"), os.fsencode(secret))
            for secret in secrets
            if len(secret) >= _SHORTEST_NAMED
        ]
    return found


def suspects_in_mcp(setup: Json) -> set[str]:
    """Each value but a path, and its parts: an agent may quote a token without its `Bearer`."""
    values: list[object] = [value for _, value in mcp_settings(setup)]
    for server in _mcp_servers(setup):
        values += [server.get("url"), *(server.get("args") or [])]
    found: set[str] = set()
    for value in values:
        if isinstance(value, str) and len(value) >= _SHORTEST_MCP_VALUE and value[0] != "/":
            parts = re.split(r"[\s=&?:@/]", value)
            found |= {value, *(part for part in parts if len(part) >= _SHORTEST_PART)}
    return found


def sure_secrets(settings: Iterable[tuple[str, str]]) -> Iterator[str]:
    """Passwords in URLs, and the values whose names say that they are secret, other than paths."""
    for name, value in settings:
        yield from _SURE_URL_PASSWORD.findall(value)
        if _SURE_NAME.search(name) and not _is_path(value):
            yield _SCHEME.sub("", value.strip())


def secrets_in_login(params: Json) -> Iterator[str]:
    """Its keys and headers, also without their `Bearer`."""
    for key, value in params.items():
        if isinstance(value, dict):
            yield from secrets_in_login(value)
        elif isinstance(value, str) and key not in _PUBLIC_LOGIN_KEYS:
            yield from (part for part in value.split() if len(part) >= _SHORTEST_PART)


def mcp_settings(setup: Json) -> Iterator[tuple[str, str]]:
    """The variables and headers of all the MCP servers in a session's parameters."""
    for server in _mcp_servers(setup):
        for pair in map(member, [*(server.get("env") or []), *(server.get("headers") or [])]):
            if isinstance(value := pair.get("value"), str):
                yield str(pair.get("name")), value


def _mcp_servers(setup: Json) -> Iterator[Json]:
    return map(member, setup.get("mcpServers") or [])


def _is_path(value: str) -> bool:
    """One base64 key in 64 starts with a slash too."""
    return value.startswith("~/") or (value.startswith("/") and os.path.exists(value))
