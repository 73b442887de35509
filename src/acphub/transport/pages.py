"""How the server hands over every path but /acp, whatever the HTTP version."""

from collections.abc import Awaitable, Callable, Mapping

from msgspec import Struct

MAX_PAGE_BODY_BYTES = 64 * 1024


class PageRequest(Struct, frozen=True):
    """A request whose Host and Origin are checked, but which may come from anyone."""

    method: str  # HEAD arrives as GET, and the server leaves the body out.
    path: str  # Percent-decoded, without the query.
    query: Mapping[str, str]
    headers: Mapping[str, str]  # Names are lower case.
    body: bytes  # At most MAX_PAGE_BODY_BYTES.


class Response(Struct, frozen=True):
    """A whole response. The server adds Content-Length."""

    status: int
    headers: Mapping[str, str] = {}
    body: bytes = b""


PageHandler = Callable[[PageRequest], Awaitable[Response]]
