"""Where the hub may post. A browser names the address, so it could name any."""

import re
from collections.abc import Iterable

from yarl import URL

from acphub.protocol.jsonrpc import Code, RpcError

_KNOWN_DOMAINS = (
    "fcm.googleapis.com",  # Chrome, and most browsers on Android
    "push.apple.com",
    "push.services.mozilla.com",
    "notify.windows.com",  # Edge
)
_PRIVATE_ENDINGS = ("localhost", "local", "invalid", "test", "internal", "lan", "arpa")


class PushError(RpcError):
    def __init__(self, message: str) -> None:
        super().__init__(Code.INVALID_REQUEST, message)


def allowed_url(endpoint: str, configured: Iterable[str]) -> URL:
    """The address to post to, parsed by the library that will post to it."""
    try:
        url = URL(endpoint, encoded=True)
        origin, host = str(url.origin()), url.host or ""
    except ValueError:
        raise PushError("The browser's push address is not a URL.") from None
    is_plain = re.fullmatch(r"https://[a-z0-9.-]+", origin) is not None
    is_known = is_plain and any(f".{host}".endswith(f".{domain}") for domain in _KNOWN_DOMAINS)
    is_configured = any(origin == each.rstrip("/").lower() for each in configured)
    if "@" in url.raw_authority or not (is_known or is_configured):
        raise PushError(
            f"{origin[:200]} is not a known push service. If you trust it, add it to "
            "`push_services` in config.toml."
        )
    return url


def subject(public_url: str | None) -> str:
    """Who the hub says it is. Apple refuses a private name, and py-vapid a port."""
    host = URL(public_url or "").raw_host or ""
    ending = host.rpartition(".")[2]
    is_public = "." in host and ending.isalpha() and ending not in _PRIVATE_ENDINGS
    return f"https://{host}" if is_public else "mailto:acphub@example.com"
