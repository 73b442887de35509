"""The sessions as the page lists them: by offset, so that a scroll bar spans them all."""

import re
from collections.abc import Iterator
from typing import Annotated, Any

import apsw
import msgspec

from acphub.protocol.jsonrpc import Json
from acphub.protocol.rows import Row, SessionInfo
from acphub.protocol.text import one_line
from acphub.store.database import value_of

MAX_WAITING_ROWS = 100

_DETAIL = "CAST(row AS TEXT) ->> '$._meta.acphub.{}'".format
# An offline peer's status is old, and a peer's question can be answered only with `control`.
_IN_REACH = (
    f"(peer IS NULL OR ({_DETAIL('offline')} IS NOT TRUE AND"
    f" (status != 'waiting' OR {_DETAIL('share')} = 'control')))"
)
# Conditions on `key` alone let SQLite count and skip rows in an index, without reading them.
_BUSY = f"SELECT key FROM sessions WHERE status IN ('waiting', 'running') AND {_IN_REACH}"
_ARCHIVED = "SELECT key FROM sessions WHERE archived"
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


class Sessions(msgspec.Struct, tag_field="view", tag=True, rename="camel"):
    """Lines of the list, which has waiting sessions first, then running ones, then the latest."""

    #: In the title, name, folder or id.
    text: Annotated[str, msgspec.Meta(max_length=1000)] = ""
    #: A status, `unread` or `archived`.
    status: str = ""
    agent: str = ""
    #: The quiet sessions stand under a line for their project, unless that is `folded`.
    by_project: bool = False
    folded: list[str] = []
    offset: Annotated[int, msgspec.Meta(ge=0, lt=2**53)] = 0
    limit: Annotated[int, msgspec.Meta(ge=0, le=200)] = 50


class _Project(msgspec.Struct):
    project: str
    count: int = 0
    folded: bool = False


def list_sessions(db: apsw.Connection, request: Sessions) -> Json:
    with db:  # One snapshot, so that no row is in two groups or in none.
        listing = _Selection(db, request).listing()
    return listing | {"agents": [agent for (agent,) in db.execute(_AGENTS)]}


def busy_statuses(db: apsw.Connection) -> dict[str, str]:
    """By id, for the sessions that are known to be running or to need a person here."""
    rows: Any = db.execute(f"SELECT id, status FROM sessions WHERE key IN ({_BUSY})")
    return dict(rows)


def find_row(db: apsw.Connection, session_id: str) -> Row | None:
    stored = value_of(db, "SELECT row FROM sessions WHERE id = ?", session_id)
    return None if stored is None else Row.of(_decode_row(stored))


def family(db: apsw.Connection, key: int) -> list[tuple[int, Row]]:
    """A session, then its subagents and theirs, each with its key."""
    rows: Any = db.execute(
        "WITH RECURSIVE family (key, id) AS (SELECT key, id FROM sessions WHERE key = ? UNION"
        " SELECT sessions.key, sessions.id FROM family JOIN sessions ON parent = family.id)"
        " SELECT key, row FROM family CROSS JOIN sessions USING (key)",
        (key,),
    )
    return [(key, Row.of(_decode_row(row))) for key, row in rows]


class _Selection:
    """The sessions that one request's filters leave."""

    def __init__(self, db: apsw.Connection, request: Sessions) -> None:
        self._db = db
        self._request = request
        text = request.text.strip()
        contains, pattern = _containing(text)
        self._values = {"pattern": pattern, "status": request.status, "agent": request.agent}
        conditions = [f"{_SEARCHED} {contains}" if text else f"key NOT IN ({_QUIET_SUBAGENTS})"]
        if text and msgspec.json.encode(text)[1:-1].decode() == text:
            # The row's JSON has such text as it is, and a look at that saves parsing most rows.
            conditions.insert(0, f"CAST(row AS TEXT) {contains}")
        if request.agent:
            conditions.append("agent = :agent")
        if request.status in ("unread", "archived"):
            conditions.append(request.status)
        elif request.status:
            conditions.append("status = :status")
        if request.status in ("waiting", "running"):
            conditions.append(_IN_REACH)
        if request.status != "archived" and not text:
            conditions.append(f"key NOT IN ({_ARCHIVED})")
        self._where = " AND ".join(conditions)
        self._quiet = f"FROM sessions WHERE key NOT IN ({_BUSY}) AND {self._where}"

    def listing(self) -> Json:
        """`total` counts the sessions, and `lines` what there is to scroll through."""
        request = self._request
        busy = self._column(
            f"SELECT key FROM sessions WHERE key IN ({_BUSY}) AND {self._where}"
            " ORDER BY status DESC, created_at DESC"
        )
        rows: list[SessionInfo | _Project] = [*self._rows(busy[request.offset :][: request.limit])]
        start = max(request.offset - len(busy), 0)
        wanted = range(start, start + request.limit - len(rows))
        if request.by_project:
            count = lines = 0
            for project, folders in self._projects():
                size = 1 + (0 if project.folded else project.count)
                inside = range(max(wanted.start - lines, 0), min(wanted.stop - lines, size))
                rows += self._lines_of(project, folders, inside)
                count, lines = count + project.count, lines + size
        else:
            rows += self._latest(wanted)
            count = lines = self._column(f"SELECT count(*) {self._quiet}")[0]
        waiting = self._column(f"{_BUSY} AND status = 'waiting' LIMIT {MAX_WAITING_ROWS}")
        sizes = {"total": len(busy) + count, "lines": len(busy) + lines}
        return {"rows": rows, "waiting": self._rows(waiting)} | sizes

    def _projects(self) -> Iterator[tuple[_Project, list[str]]]:
        """With their folders, the most recently active first. One row speaks for each folder."""
        groups: Any = self._db.execute(
            "WITH folders AS (SELECT cwd, count(*) AS size, key, max(updated_at) AS latest"
            f" {self._quiet} GROUP BY cwd)"
            f" SELECT folders.cwd, size, coalesce({_DETAIL('project')}, folders.cwd)"
            " FROM folders JOIN sessions USING (key) ORDER BY latest DESC, key DESC",
            self._values,
        )
        found: dict[str, tuple[_Project, list[str]]] = {}
        folded = set(self._request.folded)
        for folder, size, path in groups:
            project, folders = found.setdefault(path, (_Project(path, 0, path in folded), []))
            project.count += size
            folders.append(folder)
        return iter(found.values())

    def _lines_of(
        self, project: _Project, folders: list[str], lines: range
    ) -> Iterator[SessionInfo | _Project]:
        if 0 in lines:
            yield project
        if sessions := range(max(lines.start - 1, 0), lines.stop - 1):
            self._values["folders"] = msgspec.json.encode(folders).decode()
            yield from self._latest(sessions, "AND cwd IN (SELECT value FROM json_each(:folders))")

    def _latest(self, part: range, condition: str = "") -> list[SessionInfo]:
        order = f"ORDER BY updated_at DESC, key DESC LIMIT {len(part)} OFFSET {part.start}"
        return self._rows(self._column(f"SELECT key {self._quiet} {condition} {order}"))

    def _column(self, query: str) -> list[Any]:
        return [value for (value,) in self._db.execute(query, self._values)]

    def _rows(self, keys: list[int]) -> list[SessionInfo]:
        query = "SELECT row FROM sessions WHERE key = ?"
        return [_brief(value_of(self._db, query, key)) for key in keys]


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
