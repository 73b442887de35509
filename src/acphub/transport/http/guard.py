"""Who may ask: the checks on Host, Origin and token that come before anything else."""

from http import HTTPStatus
from urllib.parse import urlsplit

from acphub.transport.http.exchange import Exchange, HttpError
from acphub.transport.settings import NetworkSettings, is_loopback, origin_of
from acphub.transport.visitor import Authenticate, Visitor

_BEARER_PROTOCOL = "bearer."

_TOKEN_PARAMETERS = frozenset({"token", "access_token"})


class Guard:
    """Each check reads only the headers, and raises `HttpError` to refuse."""

    def __init__(self, settings: NetworkSettings, authenticate: Authenticate) -> None:
        self._authenticate = authenticate
        self._scheme = "https" if settings.tls_cert else "http"
        self._public_origin = origin_of(settings.public_url) if settings.public_url else None
        self._public_name = urlsplit(self._public_origin or "").hostname
        self._own_name = settings.host.lower()
        self._other_origins = frozenset(map(origin_of, settings.origins))

    def check_site(self, exchange: Exchange) -> None:
        """Keep out web pages, which a user's browser lets reach any port on loopback."""
        own_origin = self._checked_host(exchange.headers.get("host", ""))
        origin = exchange.headers.get("origin")
        if origin is None or origin in (own_origin, self._public_origin):
            return
        if origin not in self._other_origins or exchange.path != "/acp":
            raise HttpError(
                HTTPStatus.FORBIDDEN,
                "Pages from this Origin may not use the hub. "
                "To allow them, list it in origins under [network] in config.toml.",
            )
        exchange.response_headers |= {
            "access-control-allow-origin": origin,
            # The official TypeScript client asks for this. The hub itself uses no cookie.
            "access-control-allow-credentials": "true",
            "access-control-expose-headers": "Acp-Connection-Id",
            "vary": "Origin",
        }

    def identify(self, exchange: Exchange) -> Visitor:
        if not _TOKEN_PARAMETERS.isdisjoint(exchange.query):
            raise _unauthorized("A token in the URL ends up in logs, so it is not accepted.")
        token = _presented_token(exchange)
        if not token:
            raise _unauthorized("The request has no token.")
        grant = self._authenticate(token) if token.isascii() else None
        if grant is None:
            raise _unauthorized("The token is unknown or revoked.")
        exchange.link.trusted = True
        agent = exchange.query.get("agent")
        return Visitor(grant, agent=agent, address=exchange.link.address)

    def _checked_host(self, host: str) -> str:
        """The origin of the hub's own pages at this Host."""
        try:
            origin = origin_of(f"{self._scheme}://{host}")
        except ValueError:
            raise HttpError(HTTPStatus.BAD_REQUEST, "The Host is missing or malformed.") from None
        name = urlsplit(origin).hostname or ""
        # Under TLS the certificate has already stopped a name that was rebound to this address.
        if self._scheme == "https" or is_loopback(name) or name == self._own_name:
            return origin
        if self._public_origin and name == self._public_name:
            return self._public_origin
        raise HttpError(
            HTTPStatus.FORBIDDEN,
            "The hub does not answer to this Host. "
            "Behind a proxy, set public_url under [network] in config.toml.",
        )


def _presented_token(exchange: Exchange) -> str:
    scheme, _, token = exchange.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return token.strip()
    # A browser cannot set Authorization on a WebSocket.
    for protocol in exchange.offers("sec-websocket-protocol"):
        if protocol.startswith(_BEARER_PROTOCOL):
            return protocol.removeprefix(_BEARER_PROTOCOL)
    return ""


def _unauthorized(cause: str) -> HttpError:
    return HttpError(
        HTTPStatus.UNAUTHORIZED,
        f"{cause} Send `Authorization: Bearer TOKEN`; `acphub token` prints one.",
        {"www-authenticate": 'Bearer realm="acphub"'},
    )
