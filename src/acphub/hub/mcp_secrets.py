"""Keeping MCP credentials out of what an error quotes from an agent."""

import re

from acphub.hub.capabilities import member
from acphub.hub.channel import Channel
from acphub.protocol.jsonrpc import Json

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


def _secrets(setup: Json) -> set[str]:
    """Each value but a path, and its parts: an agent may quote a token without its `Bearer`."""
    found: set[str] = set()
    for server in map(member, setup.get("mcpServers") or []):
        pairs = [*(server.get("env") or []), *(server.get("headers") or [])]
        values = [member(pair).get("value") for pair in pairs]
        for value in (*values, server.get("url"), *(server.get("args") or [])):
            if isinstance(value, str) and len(value) >= _SHORTEST_VALUE and value[0] != "/":
                parts = re.split(r"[\s=&?:@/]", value)
                found |= {value, *(part for part in parts if len(part) >= _SHORTEST_PART)}
    return found
