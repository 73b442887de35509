"""Carrying out a tool call, on a connection of its own to the hub."""

import asyncio
import os
from collections.abc import Callable

import msgspec

from acphub.client.client import Client
from acphub.client.errors import Unreachable
from acphub.mcp import control, tools
from acphub.mcp.changes import changes_page
from acphub.mcp.conversation import read_page
from acphub.mcp.tools import Tool, ToolError
from acphub.protocol.delegation import CALLER
from acphub.protocol.events import now
from acphub.protocol.history import SEARCH, Hits
from acphub.protocol.jsonrpc import Json, RpcError
from acphub.protocol.rows import Policy, Row, iso_time
from acphub.protocol.text import one_line
from acphub.system import timeouts

_DAY = 86_400_000
# Even while the hub restarts or hangs.
_LONGEST_WAIT = tools.MAX_WAIT_SECONDS + 4


def run(connect: Callable[[], Client], policy: Policy | None, call: Tool, meta: Json) -> str:
    """`policy` is for the sessions that an agent outside the hub starts."""

    limit = _LONGEST_WAIT if isinstance(call, tools.Wait) else None

    async def connected() -> str:
        async with timeouts.timeout(limit), connect() as client:
            return await _run(client, policy, call, meta)

    try:
        return asyncio.run(connected())
    except TimeoutError:
        raise ToolError("The hub did not answer in time. Call `wait` again.") from None
    except (RpcError, Unreachable) as error:
        raise ToolError(one_line(str(error), 2000)) from None


async def _run(client: Client, policy: Policy | None, call: Tool, meta: Json) -> str:
    match call:
        case tools.Search():
            return _json(await _search(client, call, await _own_session(client, meta)))
        case tools.List():
            return _json(await _list(client, call, await _own_session(client, meta)))
        case tools.Read():
            return await read_page(client, call)
        case tools.Changes():
            return await changes_page(client, call)
        case tools.Start():
            return _json(await control.start(client, call, policy))
        case tools.Prompt():
            return _json(await control.prompt(client, call))
        case tools.Wait():
            return _json(await control.wait(client, call))
        case tools.Cancel():
            return _json(await control.cancel(client, call))
    raise AssertionError(call)


async def _own_session(client: Client, meta: Json) -> object:
    """Outside the hub, Codex and Claude say which session is theirs. It may be imported."""
    hosted = (await client.request(CALLER, {"pid": os.getpid()}))["sessionId"]
    return hosted or meta.get("threadId") or os.environ.get("CLAUDE_CODE_SESSION_ID")


async def _search(client: Client, call: tools.Search, own: object) -> Json:
    params = {
        "query": call.query,
        "kinds": [call.kind] if call.kind else [],
        "session": call.session,
        "agent": call.agent,
        "folder": call.folder and os.path.abspath(call.folder),
        "since": call.days and now() - call.days * _DAY,
    }
    hits: list[Json] = []
    cursor = call.cursor
    while True:
        more = {"limit": call.limit - len(hits), "cursor": cursor}
        page = await client.request(SEARCH, params | more, Hits)
        hits += [
            _short(session=hit.session_id, title=hit.title, agent=hit.agent, folder=hit.cwd)
            | {"at": iso_time(hit.at), "position": hit.position, hit.kind: hit.snippet}
            for hit in page.hits
            if call.session or hit.session_id != own
        ]
        if not (cursor := page.next_cursor) or len(hits) >= call.limit:
            break
    note = page.behind and "The index is still being built, so hits may be missing."
    return {"hits": hits} | _short(cursor=cursor, note=note)


async def _list(client: Client, call: tools.List, own: object) -> Json:
    end = call.offset + call.limit
    # One more for the caller's own, and one to tell whether there are more.
    found = client.sessions(
        limit=end + 2,
        cwd=call.folder,
        subfolders=True,
        agent=call.agent,
        status=call.status,
        archived="include",
    )
    rows = [row async for row in found if row.session_id != own]
    listed = [_row(row) for row in rows[call.offset : end]]
    return {"sessions": listed} | _short(nextOffset=end if len(rows) > end else None)


def _row(row: Row) -> Json:
    return _short(
        session=row.session_id,
        name=row.name,
        title=row.title,
        agent=row.agent,
        folder=row.cwd,
        status=row.status,
        outcome=row.outcome,
        updatedAt=row.updated_at,
    )


def _short(**fields: object) -> Json:
    """The fields that have a value. No text is longer than a page can bear for each row."""
    return {
        name: one_line(value, 200) if isinstance(value, str) and len(value) > 200 else value
        for name, value in fields.items()
        if value is not None
    }


def _json(value: Json) -> str:
    return msgspec.json.encode(value).decode()
