"""Plugs the page into a hub: its files, its login and its methods."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator
from typing import get_args

import msgspec

from acphub.hub.api import OWNER, Call, Hub, Params
from acphub.protocol.jsonrpc import Code, Json, RpcError
from acphub.store.journal import Journal
from acphub.transport.pages import PageHandler, PageRequest, Response
from acphub.web import codes, logins
from acphub.web.files import Files
from acphub.web.folders import folders_starting
from acphub.web.push.methods import serve_pushes
from acphub.web.view import requests
from acphub.web.view.renderer import Renderer

# A full disk changes no revision, so the page must get to ask about it.
_CHANGE_SECONDS = 5


class _LinkParams(Params):
    read_only: bool = False
    #: A code to type, in place of one for a link.
    short: bool = False


class _ChangeParams(Params):
    revision: int | None = None


class _FolderParams(Params):
    start: str = ""


@contextlib.asynccontextmanager
async def serve_web(hub: Hub) -> AsyncIterator[PageHandler]:
    renderer, files = Renderer(hub.store.path), Files()
    _add_view_methods(hub, renderer)

    @hub.methods.add("_acphub/view/link")
    async def link(call: Call, params: _LinkParams) -> Json:
        # Otherwise a token could make itself a successor before it is revoked.
        if call.connection.visitor.grant.name != OWNER:
            raise RpcError(Code.INVALID_REQUEST, "Only the owner's token may make login links.")
        renderer.warm()
        hub.check_writable()
        code = await codes.new_code(hub.store, read_only=params.read_only, short=params.short)
        places = {"url": hub.url, "publicUrl": hub.public_url}
        return {"code": code, "seconds": codes.CODE_SECONDS} | places

    async def handle(request: PageRequest) -> Response:
        if request.method == "POST" and request.path in ("/login", "/logout"):
            return await logins.post(hub, request)
        if request.method == "GET" and (response := files.get(request)):
            if request.path == "/":
                renderer.warm()
            return response
        return logins.plain(404, "There is no such page. The page is at / and ACP is at /acp.")

    async with hub.services.running("rendering", renderer.run), serve_pushes(hub):
        yield handle


def _add_view_methods(hub: Hub, renderer: Renderer) -> None:
    async def render(call: Call, params: requests.AboutSession) -> msgspec.Raw:
        if isinstance(params, requests.Next):
            await _grown(hub.session(params.session_id).journal, params.position)
        if isinstance(params, requests.Export) and params.cursor is None:
            await hub.store.settle()  # It reads the subagents' journals too.
        journal = hub.session(params.session_id).journal
        tail = await journal.tail_from(params.position if isinstance(params, requests.Next) else 0)
        return await renderer.render(requests.Job(params, journal.key, tail))

    for kind in get_args(requests.AboutSession):
        hub.methods.add(f"_acphub/view/{kind.__name__.lower()}", kind)(render)

    @hub.methods.add("_acphub/view/sessions", requests.Sessions)
    @hub.methods.add("_acphub/view/highlight", requests.Highlight)
    async def render_alone(
        call: Call, params: requests.Sessions | requests.Highlight
    ) -> msgspec.Raw:
        return await renderer.render(requests.Job(params))

    @hub.methods.add("_acphub/view/changed")
    async def changed(call: Call, params: _ChangeParams) -> Json:
        """Unlike `_acphub/watch` this sends no rows, of which an import changes thousands."""
        if params.revision == hub.store.revision:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_CHANGE_SECONDS):
                    await hub.store.revised_after(hub.store.revision)
        return {"revision": hub.store.revision, "problem": hub.store.problem}

    @hub.methods.add("_acphub/view/folders")
    async def folders(call: Call, params: _FolderParams) -> Json:
        found = await asyncio.to_thread(folders_starting, params.start)
        return {"home": os.path.expanduser("~"), "folders": found}


async def _grown(journal: Journal, position: int) -> None:
    grew = asyncio.Event()
    journal.listeners.add(grew.set)
    try:
        while journal.committed <= position and not journal.removed:
            await grew.wait()
            grew.clear()
    finally:
        journal.listeners.discard(grew.set)
