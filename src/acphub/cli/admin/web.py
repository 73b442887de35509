"""`acphub open`."""

import sys
from urllib.parse import quote, urlencode, urlsplit

import click

from acphub.cli.common import Failure, call, command, complete_sessions, hub_option, note

_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_WEB_SCHEMES = {"ws": "http", "wss": "https", "http": "http", "https": "https"}


@command("acphub open", "acphub open fix-login --print", "acphub open --qr", name="open")
@click.argument("session", required=False, shell_complete=complete_sessions)
@click.option("--print", "only_print", is_flag=True, help="Print the link, and open nothing.")
@click.option("--qr", is_flag=True, help="Show the link as a QR code, for a phone.")
@click.option("--read-only", is_flag=True, help="The browser may look, but change nothing.")
@hub_option
def open_(
    session: str | None, only_print: bool, qr: bool, read_only: bool, hub: str | None
) -> None:
    """Open the web page, through a link that signs a browser in once."""
    place = {}
    if session:
        session_id = call(hub, "_acphub/info", {"session": session})["session"]["sessionId"]
        place["to"] = f"/s/{quote(session_id, safe='')}"
    login = call(hub, "_acphub/view/link", {"readOnly": read_only})
    is_elsewhere = qr or bool(hub)
    base = _web_address(hub) or (is_elsewhere and login["publicUrl"]) or login["url"]
    is_loopback = urlsplit(base).hostname in _LOOPBACK
    if qr and is_loopback:
        raise Failure(
            f"A phone cannot reach {base}. Put the hub behind HTTPS or a private network such as "
            "Tailscale, set `public_url` under [network] in config.toml, and run `acphub restart`."
        )
    link = f"{base.rstrip('/')}/#{urlencode({'login': login['code']} | place, safe='/')}"
    if qr:
        import segno

        segno.make(link, error="l").terminal(sys.stdout, compact=True)
    click.echo(link)
    if only_print:
        return
    note(f"The link works once, within {login['seconds'] // 60} minutes.")
    if hub and hub.startswith("ssh:") and is_loopback:
        port = urlsplit(base).port
        note(f"Forward its port first: ssh -N -L {port}:127.0.0.1:{port} {urlsplit(hub).hostname}")
    elif not qr:
        from acphub.cli.admin.browser import open_secret_link

        if not open_secret_link(link):
            note("No browser here took the link. Open it yourself.")


def _web_address(hub: str | None) -> str | None:
    """A hub that was reached at a network address serves its page there too."""
    url = urlsplit(hub or "")
    if url.scheme not in _WEB_SCHEMES:
        return None
    host, folder = url.netloc.rpartition("@")[2], url.path.rstrip("/").removesuffix("/acp")
    return f"{_WEB_SCHEMES[url.scheme]}://{host}{folder}"
