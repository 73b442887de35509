"""Downloads, through the proxy and the certificates that the environment names."""

import http.client
import ipaddress
import urllib.error
import urllib.request
from collections.abc import Callable
from typing import IO, Any, TypeAlias
from urllib.parse import urlsplit

from acphub import __version__
from acphub.protocol.limits import KIB, MIB

#: Takes the bytes so far, and the total if that is known.
Progress: TypeAlias = Callable[[int, int | None], object]

_SILENCE_SECONDS = 30
_PIECE_BYTES = 256 * KIB


class DownloadError(Exception):
    """An agent cannot be found or installed. The message has the cause."""


def download(url: str, file: IO[bytes], limit: int, progress: Progress | None = None) -> None:
    request = {"User-Agent": f"acphub/{__version__}"}
    opener = urllib.request.build_opener(_Redirects)
    try:
        _check_address(url)
        with opener.open(
            urllib.request.Request(url, None, request), None, _SILENCE_SECONDS
        ) as body:
            total, done = body.length, 0
            while (total or done) <= limit and (piece := body.read(_PIECE_BYTES)):
                done += file.write(piece)
                if progress:
                    progress(done, total)
    except urllib.error.HTTPError as error:
        raise DownloadError(f"{_shown(url)} answers {error.code} {error.reason}.") from None
    except (OSError, ValueError, http.client.HTTPException) as error:
        cause = error.reason if isinstance(error, urllib.error.URLError) else error
        words = getattr(cause, "strerror", None) or cause
        raise DownloadError(f"Cannot download {_shown(url)}: {words}.") from None
    if (total or done) > limit:
        raise DownloadError(f"{_shown(url)} is over the limit of {limit // MIB:,} MiB.")
    if total is not None and done < total:
        raise DownloadError(f"{_shown(url)} broke off at {done:,} of {total:,} bytes. Try again.")


class _Redirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *arguments: Any) -> urllib.request.Request | None:
        _check_address(arguments[-1])
        return super().redirect_request(*arguments)


def _check_address(url: str) -> None:
    """What is downloaded gets run, so nobody on the way may be able to change it."""
    parts = urlsplit(url)
    if parts.scheme != "https" and not (parts.scheme == "http" and _is_loopback(parts.hostname)):
        raise DownloadError(f"{_shown(url)} is refused: an address must start with https://.")


def _is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def _shown(url: str) -> str:
    """Without its query, which may be signed."""
    return url.partition("?")[0][:300]
