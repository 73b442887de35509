"""A window of the session list, by offset, so that the page's scroll bar spans all of it."""

import re
from typing import Any

import apsw
import msgspec

from acphub.protocol.jsonrpc import Json
from acphub.protocol.rows import SessionInfo
from acphub.protocol.text import one_line
from acphub.store.database import value_of
from acphub.web.view.requests import Sessions

MAX_WAITING_ROWS = 100

#: An offline peer's status is old, and one that shares only its list shows no question.
IN_REACH = (
    "(peer IS NULL OR (CAST(row AS TEXT) ->> '$._meta.acphub.offline' IS NOT TRUE AND"
    " (status != 'waiting' OR CAST(row AS TEXT) ->> '$._meta.acphub.share' != 'list')))"
)
# Conditions on `key` alone let SQLite count and skip rows in an index, without reading them.
_BUSY = f"SELECT key FROM sessions WHERE status IN ('waiting', 'running') AND {IN_REACH}"
_QUIET_SUBAGENTS = (
    "SELECT key FROM sessions WHERE parent IS NOT NULL"
    " EXCEPT SELECT key FROM sessions WHERE status = 'waiting'"
)
_SEARCHED = "concat_ws(' ', CAST(row AS TEXT) ->> 'title', name, cwd, peer, id)"
# Hops through the index from one agent to the next.
_AGENTS = (
    "WITH RECURSIVE agents (agent) AS (SELECT min(agent) FROM sessions UNION ALL"
    " SELECT (SELECT min(agent) FROM sessions WHERE agent > agents.agent) FROM agents"
    " WHERE agent IS NOT NULL) SELECT agent FROM agents WHERE agent IS NOT NULL LIMIT 200"
)

_decode_row = msgspec.json.Decoder(SessionInfo).decode


def list_sessions(db: apsw.Connection, request: Sessions) -> Json:
    with db:  # One snapshot, so that no row is in two groups or in none.
        listing = _list(db, request)
    return listing | {"agents": [agent for (agent,) in db.execute(_AGENTS)]}


def _list(db: apsw.Connection, request: Sessions) -> Json:
    text = request.text.strip()
    contains, pattern = _containing(text)
    values = {"pattern": pattern, "status": request.status, "agent": request.agent}
    conditions = [f"{_SEARCHED} {contains}" if text else f"key NOT IN ({_QUIET_SUBAGENTS})"]
    if text and msgspec.json.encode(text)[1:-1].decode() == text:
        # The row's JSON has such text as it is, and a look at that saves parsing most rows.
        conditions.insert(0, f"CAST(row AS TEXT) {contains}")
    conditions += [f"{name} = :{name}" for name in ("status", "agent") if values[name]]
    if request.status in ("waiting", "running"):
        conditions.append(IN_REACH)
    where = " AND ".join(conditions)

    def column(query: str) -> list[Any]:
        return [value for (value,) in db.execute(query, values)]

    def rows(keys: list[int]) -> list[SessionInfo]:
        query = "SELECT row FROM sessions WHERE key = ?"
        return [_brief(value_of(db, query, key)) for key in keys]

    busy = column(
        f"SELECT key FROM sessions WHERE key IN ({_BUSY}) AND {where}"
        " ORDER BY status DESC, created_at DESC"
    )
    keys = busy[request.offset : request.offset + request.limit]
    rest = f"FROM sessions WHERE key NOT IN ({_BUSY}) AND {where}"
    keys += column(
        f"SELECT key {rest} ORDER BY updated_at DESC, key DESC"
        f" LIMIT {request.limit - len(keys)} OFFSET {max(request.offset - len(busy), 0)}"
    )
    waiting = f"{_BUSY} AND status = 'waiting' LIMIT {MAX_WAITING_ROWS}"
    return {
        "rows": rows(keys),
        "total": len(busy) + column(f"SELECT count(*) {rest}")[0],
        "waiting": rows(column(waiting)),
    }


def _containing(text: str) -> tuple[str, str]:
    """An SQL comparison and its `:pattern`, which find `text` in any case."""
    if text.isascii():  # LIKE is the quicker, but knows the case of no other letters.
        return "LIKE :pattern ESCAPE '\\'", "%" + re.sub(r"[\\%_]", r"\\\g<0>", text) + "%"

    def any_case(character: str) -> str:
        cases = {each for each in (character.lower(), character.upper()) if len(each) == 1}
        is_plain = cases == {character} and character not in "*?["
        return character if is_plain else f"[{''.join(cases | {character})}]"

    return "GLOB :pattern", f"*{''.join(map(any_case, text))}*"


def _brief(row: bytes) -> SessionInfo:
    info = _decode_row(row)
    info.title, info.cwd = info.title and one_line(info.title, 200), info.cwd[:4096]
    if info.meta:
        info.meta.acphub.recent_tool_calls = []
    return info
