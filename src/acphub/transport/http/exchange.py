"""One HTTP request and its response, in either HTTP version."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Mapping
from http import HTTPStatus
from typing import TypeAlias
from urllib.parse import parse_qsl, unquote

from acphub.system import timeouts
from acphub.transport.link import ClientLink
from acphub.transport.outbox import Closed
from acphub.transport.pages import Response

#: How long a socket with no request may stay open: longer than nginx keeps an idle upstream.
IDLE_SECONDS = 75.0
#: How long the body of a refused request is discarded, so that its sender gets to the response.
DISCARD_SECONDS = 10.0

_BODIES_AT_ONCE = 4
_LEAST_BUDGET_BYTES = 8 << 20


class HttpError(Exception):
    """A refusal, raised. The message is the body, and says what to do."""

    def __init__(self, status: HTTPStatus, message: str, headers: Mapping[str, str] = {}) -> None:
        super().__init__(message)
        self.status = status
        self.response = Response(
            status,
            {
                "content-type": "text/plain; charset=utf-8",
                "x-content-type-options": "nosniff",
                **headers,
            },
            message.encode(errors="replace") + b"\n",
        )


class Exchange(ABC):
    """The task that handles an exchange is cancelled when its client goes away."""

    def __init__(
        self, link: ClientLink, method: str, target: bytes, headers: Iterable[tuple[bytes, bytes]]
    ) -> None:
        path, _, query = target.decode(errors="replace").partition("?")
        self.link = link
        self.method = method
        self.path = unquote(path)
        self.query = dict(parse_qsl(query)) if query else {}
        self.headers: dict[str, str] = {}
        for raw_name, raw_value in headers:
            name, value = raw_name.lower().decode("latin-1"), raw_value.decode(errors="replace")
            if name in self.headers:
                value = self.headers[name] + ("; " if name == "cookie" else ", ") + value
            self.headers[name] = value
        self._awaits_consent = self.headers.get("expect", "").lower() == "100-continue"
        #: Added to whatever response is sent.
        self.response_headers: dict[str, str] = {}

    @property
    def uses_fetch(self) -> bool:
        """Node's fetch, and so the TypeScript SDK, and browsers all send this header."""
        return "sec-fetch-mode" in self.headers

    def offers(self, header: str) -> list[str]:
        """The items of a comma-separated header, without their parameters."""
        items = (item.partition(";")[0].strip() for item in self.headers.get(header, "").split(","))
        return [item for item in items if item]

    @abstractmethod
    async def read_some(self) -> bytes:
        """The next part of the body, or nothing at its end."""

    @abstractmethod
    async def respond(self, response: Response) -> None:
        """Send a whole response."""

    @abstractmethod
    async def begin(self, headers: Mapping[str, str], on_stall: Callable[[Closed], None]) -> None:
        """Start a 200 response of unknown length."""

    @abstractmethod
    async def write(self, data: bytes) -> None:
        """Add to the response, and wait until there is room for more.

        Cancelling the wait does not cut `data` short: `end` sends the rest of it.
        """

    @abstractmethod
    async def end(self, data: bytes) -> None:
        """Add the last bytes to the response."""


#: Answers one exchange.
Route: TypeAlias = Callable[[Exchange], Awaitable[None]]


class Bodies:
    """Reads request bodies, within a limit for each and for all that one sender has under way."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._budget = max(_BODIES_AT_ONCE * limit, _LEAST_BUDGET_BYTES)
        self._reserved: Counter[str] = Counter()

    async def read(self, exchange: Exchange, sender: str) -> bytes:
        # Both parsers have refused a length that is not a number. h2 lets it be repeated.
        for length in exchange.offers("content-length"):
            self._check_size(int(length))
        body = bytearray()
        try:
            while part := await self._next_part(exchange):
                body += part
                self._reserved[sender] += len(part)
                self._check_size(len(body))
                if self._reserved[sender] > self._budget:
                    raise HttpError(
                        HTTPStatus.SERVICE_UNAVAILABLE,
                        f"Over {self._budget:,} bytes of requests are arriving at once. "
                        "Send this one again when the others are done.",
                        {"retry-after": "1"},
                    )
            return bytes(body)
        finally:
            self._reserved[sender] -= len(body)

    def _check_size(self, size: int) -> None:
        if size > self._limit:
            raise HttpError(
                HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
                f"The request is over the limit of {self._limit:,} bytes.",
            )

    @staticmethod
    async def _next_part(exchange: Exchange) -> bytes:
        try:
            async with timeouts.timeout(exchange.link.stall_seconds):
                return await exchange.read_some()
        except TimeoutError:
            raise HttpError(
                HTTPStatus.REQUEST_TIMEOUT,
                f"None of the request's body came for {exchange.link.stall_seconds:g} s.",
            ) from None
