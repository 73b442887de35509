"""Giving the user's browser a secret link."""

import os
import sys
import webbrowser
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Event, Thread

from acphub.system import platforms

_PATIENCE_SECONDS = 30
_LOOPBACK = "127.0.0.1"


def open_secret_link(link: str) -> bool:
    """Returns whether a browser took it."""
    if not platforms.IS_LINUX:
        return webbrowser.open(link)  # It goes to the browser through a pipe.
    # Without a display, `webbrowser` would start a text browser, which cannot show the page.
    if not any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER"))):
        return False
    # Every user can read a browser's command line, and a confined browser no private file. So it
    # gets an address that redirects this user's connections alone.
    taken = Event()

    class Redirect(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            if _owner(self.client_address[1], server.server_port) not in (os.getuid(), 0):
                self.send_error(HTTPStatus.FORBIDDEN, "Use the link that `acphub open` printed")
                return
            self.send_response(HTTPStatus.SEE_OTHER)
            self.send_header("Location", link)
            self.end_headers()
            taken.set()

        def log_message(self, format: str, *args: object) -> None:
            pass

    with ThreadingHTTPServer((_LOOPBACK, 0), Redirect) as server:
        Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            address = f"http://{_LOOPBACK}:{server.server_port}/"
            return webbrowser.open(address) and taken.wait(_PATIENCE_SECONDS)
        finally:
            server.shutdown()


def _owner(from_port: int, to_port: int) -> int | None:
    """The user who holds the near end of an open connection on loopback. See proc_net(5)."""
    host = int.from_bytes(bytes([127, 0, 0, 1]), sys.byteorder)
    established = [f"{host:08X}:{from_port:04X}", f"{host:08X}:{to_port:04X}", "01"]
    rows = map(str.split, Path("/proc/net/tcp").read_text().splitlines())
    return next((int(row[7]) for row in rows if row[1:4] == established), None)
