"""One connection to a server, and the choice of its kind from a URL."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Protocol
from urllib.parse import urlsplit

import msgspec

from acphub.client.errors import Refused
from acphub.client.links import byte_streams
from acphub.client.links.frames import Frame
from acphub.home import Home

if TYPE_CHECKING:
    from ssl import SSLContext


class ServerLink(Protocol):
    """`send` and `receive` raise `Unreachable` once the link is lost."""

    async def send(self, line: bytes) -> None:
        """Send one message. Calls do not overlap."""

    async def receive(self) -> list[Frame]:
        """Wait for bytes, and return the frames that they complete, which may be none."""

    async def close(self) -> None:
        """Release everything. No other call is running."""


class Target(msgspec.Struct, frozen=True):
    """A server, and how to get a link to it."""

    #: Opens a link. Its argument says that an earlier link was lost.
    dial: Callable[[bool], Awaitable[ServerLink]]
    #: The server is this machine's hub, which alone may be told the environment.
    is_local: bool = False
    #: The server is known to be a hub before it has said so.
    is_hub: bool = False


def local_target(home: Home) -> Target:
    return Target(partial(byte_streams.dial_local, home), is_local=True, is_hub=True)


def command_target(command: Sequence[str], env: dict[str, str] | None) -> Target:
    return Target(lambda _: byte_streams.dial_command(command, env))


def url_target(url: str, token: str | None, ssl: "SSLContext | None" = None) -> Target:
    """Raises `Refused` for a URL that cannot work."""
    try:
        parts = urlsplit(url.strip())
        _ = parts.port
    except ValueError as error:
        raise Refused(f"The hub's URL is malformed: {error}. {_URL_FORMS}") from None
    if parts.scheme not in ("ws", "wss", "http", "https", "ssh") or not parts.hostname:
        raise Refused(f"The hub's URL needs a scheme and a host. {_URL_FORMS}")
    if parts.scheme == "ssh":
        return Target(partial(byte_streams.dial_ssh, parts), is_hub=True)
    if parts.username is not None:
        raise Refused("Leave credentials out of the hub's URL, and put the token in ACPHUB_TOKEN.")
    token = token and token.strip()
    if token and not (token.isascii() and token.isprintable()):
        raise Refused("The token has characters that no token has. Check ACPHUB_TOKEN.")

    # These import aiohttp, which takes longer than all of a local command.
    from acphub.client.links.endpoint import Endpoint
    from acphub.client.links.http import HttpLink
    from acphub.client.links.websocket import WebSocketLink

    endpoint = Endpoint(parts._replace(path=parts.path.strip("/") and parts.path), token, ssl)
    kind = WebSocketLink if parts.scheme.startswith("ws") else HttpLink
    return Target(lambda _: kind.dial(endpoint))


_URL_FORMS = "Write it like wss://host:port, https://host/acp or ssh://user@host."
