"""What the WebSocket and HTTP links share: the address, credentials, cookies and errors."""

from collections.abc import Iterator
from contextlib import contextmanager
from ssl import SSLContext
from urllib.parse import SplitResult

import aiohttp

from acphub import __version__
from acphub.client.errors import Refused, Unreachable
from acphub.protocol.limits import MIB
from acphub.protocol.text import one_line

CONNECT_SECONDS = 15

_TOKEN_ADVICE = "Set ACPHUB_TOKEN to a token of that hub: `acphub token` prints one there."
_ADVICE = {
    401: _TOKEN_ADVICE,
    403: "Use the host name that the hub is configured with (its `public_url`).",
    404: "Check the URL's path; a hub serves /acp.",
    405: "Check the URL's scheme; this server may speak only WebSocket or only HTTP.",
}


class Endpoint:
    """One server, for all the links that are made to it in turn."""

    def __init__(self, url: SplitResult, token: str | None, ssl: SSLContext | None) -> None:
        self.url = url._replace(path=url.path or "/acp", fragment="").geturl()
        #: For messages. The query is left out, since some servers take a secret there.
        self.name = f"{url.scheme}://{url.netloc}{url.path}"
        self._ssl = ssl
        self._headers = {"User-Agent": f"acphub/{__version__}", "Accept-Encoding": "identity"}
        if token:
            self._headers["Authorization"] = f"Bearer {token}"
        self._cookies: aiohttp.CookieJar | None = None

    def open(self) -> aiohttp.ClientSession:
        """An HTTP session. Cookies outlive it, so that a balancer sends us back where we were."""
        if self._cookies is None:
            self._cookies = aiohttp.CookieJar(unsafe=True)
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=self._ssl or True, limit=0),
            headers=self._headers,
            cookie_jar=self._cookies,
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_SECONDS),
            read_bufsize=MIB,
        )

    def rejection(self, status: int, body: str = "") -> Unreachable:
        """What an unexpected HTTP status means."""
        kind = Unreachable if status >= 500 or status in (408, 429) else Refused
        advice = _ADVICE.get(status, "See that server's log.")
        said = f" ({one_line(body, 300)})" if body.strip() else ""
        return kind(f"{self.name} answered with HTTP {status}{said}. {advice}")

    @contextmanager
    def errors(self) -> Iterator[None]:
        """Turns the network's errors into `Unreachable`."""
        try:
            yield
        except Unreachable:
            raise
        except aiohttp.WSServerHandshakeError as error:
            raise self.rejection(error.status) from None
        except aiohttp.ClientConnectorCertificateError as error:
            raise Refused(
                f"The certificate of {self.name} is not trusted: {error.certificate_error}. "
                "For a private authority, set SSL_CERT_FILE to its certificate."
            ) from None
        except (aiohttp.ClientError, OSError) as error:
            cause = str(getattr(error, "os_error", error)) or "no answer"
            raise Unreachable(
                f"Cannot reach {self.name}: {cause}. Check the URL, and that the hub runs there."
            ) from None
