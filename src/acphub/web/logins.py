"""One-time links, and the token that a browser gets for one."""

import secrets
import time

import msgspec

from acphub.hub.api import Hub, call_inside
from acphub.protocol.framer import DECODE_ERRORS
from acphub.protocol.jsonrpc import RpcError
from acphub.store import tokens
from acphub.transport.pages import PageRequest, Response
from acphub.web.files import HEADERS

LINK_SECONDS = 600
MAX_OPEN_LINKS = 100


class _Link(msgspec.Struct):
    expires: float
    read_only: bool


class _Form(msgspec.Struct):
    code: str = ""
    #: The token that the browser has already, if any.
    token: str = ""


class Logins:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._links: dict[bytes, _Link] = {}

    def new_code(self, *, read_only: bool) -> str:
        if len(self._links) >= MAX_OPEN_LINKS:
            del self._links[next(iter(self._links))]
        code = secrets.token_urlsafe(18)
        # The wall clock, because the monotonic one stands still while a laptop sleeps.
        self._links[tokens.hashed(code)] = _Link(time.time() + LINK_SECONDS, read_only)
        return code

    async def post(self, request: PageRequest) -> Response:
        """`/login` and `/logout`."""
        try:
            form = msgspec.json.decode(request.body, type=_Form)
            return await (self._sign_in if request.path == "/login" else self._sign_out)(form)
        except DECODE_ERRORS:
            return plain(400, "Send a JSON object with `code` or `token`.")
        except RpcError as error:
            return plain(503, error.message)

    async def _sign_in(self, form: _Form) -> Response:
        self._hub.check_writable()
        link = self._links.pop(tokens.hashed(form.code), None)
        if link is None or link.expires < time.time():
            return plain(403, "That link was used already, or has expired.")
        store = self._hub.store
        # A browser that signs in again keeps its token, so that the list of tokens stays short.
        present = tokens.find(store, form.token)
        secret = form.token if present and present.read_only == link.read_only else None
        while secret is None:
            name = f"browser-{secrets.token_hex(3)}"
            secret = await tokens.create(store, name, read_only=link.read_only)
        headers = {"Content-Type": "application/json", "Cache-Control": "no-store"}
        return Response(200, HEADERS | headers, msgspec.json.encode({"token": secret}))

    async def _sign_out(self, form: _Form) -> Response:
        if present := tokens.find(self._hub.store, form.token):
            await call_inside(
                self._hub, "_acphub/tokens/revoke", {"name": present.name}, present.name
            )
        return plain(200, "Signed out.")


def plain(status: int, text: str) -> Response:
    return Response(status, HEADERS | {"Content-Type": "text/plain; charset=utf-8"}, text.encode())
