"""Signing a browser in, for which it gets a token of its own, and out."""

import secrets

import msgspec

from acphub.hub.api import Hub, call_inside
from acphub.protocol.framer import DECODE_ERRORS
from acphub.protocol.jsonrpc import RpcError
from acphub.store import tokens
from acphub.transport.pages import PageRequest, Response
from acphub.web import codes
from acphub.web.files import HEADERS


class _Form(msgspec.Struct):
    code: str = ""
    #: The token that the browser has already, if any. To sign out, its receipt will do.
    token: str = ""


async def post(hub: Hub, request: PageRequest) -> Response:
    """`/login` and `/logout`."""
    try:
        form = msgspec.json.decode(request.body, type=_Form)
        if request.path == "/login":
            return await _sign_in(hub, form)
        await _end(hub, form.token)
        return plain(200, "Signed out.")
    except DECODE_ERRORS:
        return plain(400, "Send a JSON object with `code` or `token`.")
    except RpcError as error:
        return plain(503, error.message)


async def _sign_in(hub: Hub, form: _Form) -> Response:
    hub.check_writable()
    read_only = await codes.spend(hub.store, form.code)
    if read_only is None and codes.is_short(form.code):
        return plain(403, "That code is wrong or has expired. `acphub open --code` makes another.")
    if read_only is None:
        return plain(403, "That link was used already, or has expired.")
    # A browser has one token, so that signing out leaves none behind in another tab.
    present = tokens.find(hub.store, form.token)
    secret = form.token if present and present.read_only == read_only else None
    if secret is None:
        await _end(hub, form.token)
    while secret is None:
        name = f"browser-{secrets.token_hex(3)}"
        secret = await tokens.create(hub.store, name, read_only=read_only)
    headers = {"Content-Type": "application/json", "Cache-Control": "no-store"}
    body = {"token": secret, "receipt": tokens.receipt(secret)}
    return Response(200, HEADERS | headers, msgspec.json.encode(body))


async def _end(hub: Hub, token: str) -> None:
    name = tokens.named_by(hub.store, token) or tokens.named_by(hub.store, tokens.receipt(token))
    if name is not None:
        await call_inside(hub, "_acphub/tokens/revoke", {"name": name}, name)


def plain(status: int, text: str) -> Response:
    return Response(status, HEADERS | {"Content-Type": "text/plain; charset=utf-8"}, text.encode())
