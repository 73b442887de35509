"""`session/list`."""

import asyncio
import contextlib
import os
from pathlib import Path
from typing import Annotated

import msgspec

from acphub.hub import errors
from acphub.hub.methods.call import Call, Count, Extended, Params
from acphub.hub.session.setup import check_absolute
from acphub.hub.table import Methods
from acphub.protocol.history import MAX_WAIT_SECONDS
from acphub.protocol.jsonrpc import Json
from acphub.protocol.rows import Archived, Status
from acphub.store import catalogue
from acphub.store.database import open_reader
from acphub.store.folders import Folders

methods = Methods()


class _ListOptions(Params):
    limit: Count | None = None
    agent: str | None = None
    status: Status | None = None
    parent: str | None = None
    peer: str | None = None
    unread: bool | None = None
    archived: Archived | None = None
    subfolders: bool | None = None
    touched: str | None = None
    #: How long `touched` waits for the index.
    wait: Annotated[float, msgspec.Meta(ge=0, le=MAX_WAIT_SECONDS)] = 3
    priced: bool | None = None


class _ListParams(Extended[_ListOptions]):
    cwd: str | None = None
    cursor: str | None = None


@methods.add("session/list")
async def list_sessions(call: Call, params: _ListParams) -> Json:
    ours, store, history = params.ours or _ListOptions(), call.hub.store, call.hub.history
    only = catalogue.Filter(None, ours.agent, ours.status, ours.parent, ours.peer)
    only.unread = bool(ours.unread)
    archived = ours.archived or ("include" if ours.parent else None)
    only.archived = None if archived == "include" else archived == "only"
    if call.connection.is_editor:
        check_absolute(params.cwd)
        only.agent, only.subagents = call.connection.agent or ours.agent, ours.parent is not None
    reply: Json = {}
    if history and ours.priced and params.cursor is None:
        await history.priced()
    if history and ours.touched is not None:
        if not ours.touched.startswith("/"):
            raise errors.invalid("`touched` must be an absolute path.")
        only.key, behind = await history.touching(ours.touched, 0 if params.cursor else ours.wait)
        reply |= {"_meta": {"acphub": {"behind": behind}}} if behind else {}
    if params.cwd is not None:
        only.cwd = await asyncio.to_thread(_folders, store.path, params.cwd, bool(ours.subfolders))
        folder, below = os.path.realpath(params.cwd), bool(ours.subfolders)
        if not only.cwd and (keys := catalogue.working_in(store.db, folder, below=below)):
            only.cwd, only.key = None, [*(keys if only.key is None else keys & {*only.key})]
    if ours.limit is None:
        page, cursor = catalogue.list_page(store.db, only, params.cursor)
    else:
        page, cursor = catalogue.latest(store.db, only, params.cursor, ours.limit)
    return reply | {"sessions": page.array()} | ({"nextCursor": cursor} if cursor else {})


def _folders(store: Path, folder: str, with_subfolders: bool) -> list[str]:
    with contextlib.closing(open_reader(store)) as db:
        folders = Folders(db)
    return folders.within(folder) if with_subfolders else folders.same_as(folder)
