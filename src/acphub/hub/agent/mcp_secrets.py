"""Keeping MCP credentials out of what an error quotes from an agent."""

import re
from collections.abc import Iterator

from acphub.hub.agent.channel import Channel
from acphub.protocol.jsonrpc import Json
from acphub.protocol.shapes import member

_LABEL = "MCP setting"
_SHORTEST_VALUE = 6
_SHORTEST_PART = 8


def conceal_secrets(channel: Channel, setup: Json) -> None:
    """Have the keeper mask them in the agent's stderr."""
    for secret in _secrets(setup):
        channel.process.conceal(_LABEL, secret)


def without_secrets(text: str, setup: Json) -> str:
    for secret in sorted(_secrets(setup), key=len, reverse=True):
        text = text.replace(secret, f"[{_LABEL}]")
    return text


def named_settings(setup: Json) -> Iterator[tuple[str, str]]:
    """The variables and headers of all its MCP servers."""
    for server in _servers(setup):
        for pair in map(member, [*(server.get("env") or []), *(server.get("headers") or [])]):
            if isinstance(value := pair.get("value"), str):
                yield str(pair.get("name")), value


def _servers(setup: Json) -> Iterator[Json]:
    return map(member, setup.get("mcpServers") or [])


def _secrets(setup: Json) -> set[str]:
    """Each value but a path, and its parts: an agent may quote a token without its `Bearer`."""
    values: list[object] = [value for _, value in named_settings(setup)]
    for server in _servers(setup):
        values += [server.get("url"), *(server.get("args") or [])]
    found: set[str] = set()
    for value in values:
        if isinstance(value, str) and len(value) >= _SHORTEST_VALUE and value[0] != "/":
            parts = re.split(r"[\s=&?:@/]", value)
            found |= {value, *(part for part in parts if len(part) >= _SHORTEST_PART)}
    return found
