"""The page's own files, and the headers that confine it."""

import hashlib
from collections.abc import Iterator
from importlib.resources import files
from importlib.resources.abc import Traversable

from acphub.transport.pages import PageRequest, Response

_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "connect-src 'self'",
    "img-src 'self' data:",
    "media-src data:",
    "manifest-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",
    "trusted-types hub",
)
HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    # Not `no-referrer`, with which browsers send `Origin: null` when they post a login.
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_TYPES = {
    "html": "text/html; charset=utf-8",
    "css": "text/css; charset=utf-8",
    "js": "text/javascript; charset=utf-8",
    "svg": "image/svg+xml",
    "png": "image/png",
    "webmanifest": "application/manifest+json",
}
_WORKER = "static/service-worker.js"


class Files:
    """All read at once, so that no request names a path on disk."""

    def __init__(self) -> None:
        contents = dict(_walk(files(__package__) / "static", "static"))
        # Without these the browser would find the modules one level of imports at a time.
        scripts = sorted(path for path in contents if path.startswith("static/scripts/"))
        preloads = "".join(f'<link rel="modulepreload" href="{path}">' for path in scripts)
        page = contents.pop("static/index.html").replace(b"<!-- preloads -->", preloads.encode())
        self._responses = {f"/{path}": _response(path, body) for path, body in contents.items()}
        self._responses["/"] = _response("index.html", page)

    def get(self, request: PageRequest) -> Response | None:
        response = self._responses.get(request.path)
        if response and request.headers.get("if-none-match") == response.headers["ETag"]:
            return Response(304, response.headers)
        return response


def _walk(folder: Traversable, prefix: str) -> Iterator[tuple[str, bytes]]:
    for entry in folder.iterdir():
        if entry.is_dir():
            yield from _walk(entry, f"{prefix}/{entry.name}")
        elif entry.name.rpartition(".")[2] in _TYPES:
            yield f"{prefix}/{entry.name}", entry.read_bytes()


def _response(path: str, body: bytes) -> Response:
    headers = {
        "Content-Type": _TYPES[path.rpartition(".")[2]],
        "Cache-Control": "no-cache",
        "ETag": f'"{hashlib.sha256(body).hexdigest()[:20]}"',
    }
    if path == _WORKER:
        headers["Service-Worker-Allowed"] = "/"
    return Response(200, HEADERS | headers, body)
