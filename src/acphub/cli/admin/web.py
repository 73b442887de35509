"""`acphub open`."""

import sys
from urllib.parse import quote, urlencode, urlsplit

import click

from acphub.cli.admin.lifecycle import give_environment
from acphub.cli.common import Failure, call, command, complete_sessions, hub_option, note
from acphub.home import Home

_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_WEB_SCHEMES = {"ws": "http", "wss": "https", "http": "http", "https": "https"}
_NO_WAY_IN = """\
A phone cannot reach {base}. Give the hub an HTTPS address, for example with Tailscale:

  1. Install Tailscale on the hub's machine and on the phone, and sign in on both.
  2. On the hub's machine, run:

       tailscale serve --bg {port}

     It prints an address that only your own devices can reach.
  3. Put that address in {config}:

       [network]
       port = {port}
       public_url = "https://MACHINE.TAILNET.ts.net"

  4. Run `acphub restart`, then `acphub open --qr` again.

Any other HTTPS proxy works too: see docs/network.md."""


@command("acphub open", "acphub open fix-login --print", "acphub open --qr", name="open")
@click.argument("session", required=False, shell_complete=complete_sessions)
@click.option("--print", "only_print", is_flag=True, help="Print the link, and open nothing.")
@click.option("--qr", is_flag=True, help="Show the link as a QR code, for a phone.")
@click.option("--code", is_flag=True, help="Print only a short code, to type on the page.")
@click.option("--read-only", is_flag=True, help="The browser may look, but change nothing.")
@hub_option
def open_(
    session: str | None, only_print: bool, qr: bool, code: bool, read_only: bool, hub: str | None
) -> None:
    """Open the web page, through a link that signs a browser in once."""
    if not hub:
        give_environment()
    if code:
        _show_code(hub, read_only)
        return
    place = {}
    if session:
        session_id = call(hub, "_acphub/info", {"session": session})["session"]["sessionId"]
        place["to"] = f"/s/{quote(session_id, safe='')}"
    login = call(hub, "_acphub/view/link", {"readOnly": read_only})
    is_elsewhere = qr or bool(hub)
    base = _web_address(hub) or (is_elsewhere and login["publicUrl"]) or login["url"]
    is_loopback = urlsplit(base).hostname in _LOOPBACK
    if qr and is_loopback:
        raise Failure(_NO_WAY_IN.format(base=base, port=urlsplit(base).port, config=_config(hub)))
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
    elif qr:
        note("An iPhone's Home Screen app does not share Safari's login. Type this in the app:")
        _show_code(hub, read_only)
    else:
        from acphub.cli.admin.browser import open_secret_link

        if not open_secret_link(link):
            note("No browser here took the link. Open it yourself.")


def _show_code(hub: str | None, read_only: bool) -> None:
    login = call(hub, "_acphub/view/link", {"readOnly": read_only, "short": True})
    click.echo(login["code"])
    note(f"The code works once, within {login['seconds'] // 60} minutes.")


def _config(hub: str | None) -> str:
    return "config.toml on the hub's machine" if hub else str(Home.find().config)


def _web_address(hub: str | None) -> str | None:
    """A hub that was reached at a network address serves its page there too."""
    url = urlsplit(hub or "")
    if url.scheme not in _WEB_SCHEMES:
        return None
    host, folder = url.netloc.rpartition("@")[2], url.path.rstrip("/").removesuffix("/acp")
    return f"{_WEB_SCHEMES[url.scheme]}://{host}{folder}"
