"""The Python client for a hub, any ACP server, or an agent's command. See docs/python.md."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from acphub.client.asks import Ask, Elicitation, PermissionOption, PermissionRequest
    from acphub.client.client import Client, connect
    from acphub.client.errors import Refused, Unreachable
    from acphub.client.info import Info
    from acphub.client.session import Session
    from acphub.client.streams import Stream, Turn
    from acphub.protocol.jsonrpc import RpcError
    from acphub.protocol.rows import Row

__all__ = [
    "Ask",
    "Client",
    "Elicitation",
    "Info",
    "PermissionOption",
    "PermissionRequest",
    "Refused",
    "Row",
    "RpcError",
    "Session",
    "Stream",
    "Turn",
    "Unreachable",
    "connect",
]

# Short commands use parts of this package, and must not pay for asyncio.
_MODULES = ("errors", "asks", "info", "streams", "session", "client")


def __getattr__(name: str) -> object:
    if name in __all__:
        for module in _MODULES:
            if found := getattr(import_module(f"{__name__}.{module}"), name, None):
                return found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
