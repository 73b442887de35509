"""Keeping MCP credentials out of what an error quotes from an agent."""

from acphub.agents.secret_values import suspects_in_mcp
from acphub.hub.agent.channel import Channel
from acphub.protocol.jsonrpc import Json

_LABEL = "MCP setting"


def conceal_secrets(channel: Channel, setup: Json) -> None:
    """Have the keeper mask them in the agent's stderr."""
    for secret in suspects_in_mcp(setup):
        channel.process.conceal(_LABEL, secret)


def without_secrets(text: str, setup: Json) -> str:
    for secret in sorted(suspects_in_mcp(setup), key=len, reverse=True):
        text = text.replace(secret, f"[{_LABEL}]")
    return text
