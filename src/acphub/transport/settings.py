"""The [network] table of config.toml."""

from ipaddress import ip_address
from typing import Annotated
from urllib.parse import urlsplit

from msgspec import Meta, Struct

DEFAULT_PORT = 7431
STALL_SECONDS = 120.0

_Seconds = Annotated[float, Meta(gt=0)]
_DEFAULT_PORTS = {"http": 80, "https": 443}


class NetworkError(Exception):
    """The server cannot listen as configured. The message says what to do."""


class NetworkSettings(Struct, frozen=True, forbid_unknown_fields=True):
    host: Annotated[str, Meta(min_length=1)] = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535)] | None = None
    tls_cert: str | None = None
    tls_key: str | None = None  # May be left out when tls_cert holds the key too.
    public_url: str | None = None
    origins: tuple[str, ...] = ()  # Other sites whose pages may call /acp.
    max_connections: Annotated[int, Meta(ge=1)] = 256
    stall_seconds: _Seconds = STALL_SECONDS
    abandon_seconds: _Seconds = 120.0

    def __post_init__(self) -> None:
        if self.tls_key and not self.tls_cert:
            raise ValueError("tls_key needs tls_cert")
        for key, path in (("tls_cert", self.tls_cert), ("tls_key", self.tls_key)):
            if path and not path.startswith(("/", "~")):
                raise ValueError(f"{key} takes a path that starts with / or ~")
        if not (is_loopback(self.host) or self.tls_cert or self.public_url):
            raise ValueError(
                f"host {self.host!r} is beyond loopback, where tokens would travel in the clear: "
                "set tls_cert and tls_key, or set public_url to your TLS proxy's address"
            )
        if self.public_url is not None:
            _check_origin("public_url", self.public_url)
        for origin in self.origins:
            _check_origin("origins", origin)


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def origin_of(url: str) -> str:
    """Spell a URL's origin as a browser does. Raises ValueError if it has none."""
    parts = urlsplit(url)
    if parts.scheme not in _DEFAULT_PORTS or not parts.hostname or "@" in parts.netloc:
        raise ValueError("not an http or https origin")
    port = "" if parts.port in (None, _DEFAULT_PORTS[parts.scheme]) else f":{parts.port}"
    return f"{parts.scheme}://{bracketed(parts.hostname.encode('idna').decode())}{port}"


def bracketed(host: str) -> str:
    return f"[{host}]" if ":" in host else host


def _check_origin(key: str, url: str) -> None:
    problem = ValueError(f"{key} takes an address like https://hub.example.com, with no path")
    try:
        origin_of(url)
    except ValueError:
        raise problem from None
    if any(part.strip("/") for part in urlsplit(url)[2:]):
        raise problem
