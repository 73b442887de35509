"""The catalogue: sessions' records, and their rows ready to send."""

from collections.abc import Iterator
from contextlib import contextmanager
from operator import itemgetter
from typing import Any, NamedTuple, Self

import apsw
import msgspec

from acphub.protocol.limits import KIB, MAX_PAGE_BYTES
from acphub.protocol.rows import Details, SessionInfo, Status, iso_time
from acphub.protocol.standin import omitted
from acphub.store import pages
from acphub.store.database import SqlValue, value_of
from acphub.store.pages import Key, Page
from acphub.store.records import Record

# Leaves room in a page for the reply around its rows.
_PAGE_ROW_BYTES = MAX_PAGE_BYTES - KIB
_STUB_FIELD_BYTES = 4 * KIB
# In the status column while a fork is copied. Such a session is in no list.
_CREATING = "creating"
_IS_WHOLE = f"status != '{_CREATING}'"

_encode = msgspec.json.Encoder().encode
_decode_record = msgspec.json.Decoder(Record).decode


def place_of(record: Record) -> Key:
    return Key(max(record.created_at, 0), pages.digest(record.id, record.peer))


def row_of(record: Record) -> bytes:
    """A session's row, or its stub if the row would not fit in a page."""
    row = _encode(record.info())
    if len(row) < _PAGE_ROW_BYTES:
        return row
    session_id, cwd = (
        text.encode()[:_STUB_FIELD_BYTES].decode(errors="ignore")
        for text in (record.id, record.cwd)
    )
    details = Details(peer=record.peer, status=record.status, omitted=omitted(len(row)))
    return _encode(SessionInfo.of(session_id, cwd, None, iso_time(record.updated_at), details))


class Saved(NamedTuple):
    """A record as the values to write, so that the writer thread shares nothing that changes."""

    revision: int
    columns: tuple[SqlValue, ...]
    record: tuple[int, bytes]
    worktree: tuple[int, str, str] | None

    @classmethod
    def of(cls, key: int, revision: int, record: Record) -> Self:
        status = _CREATING if record.run.life == "creating" else record.status
        columns = (
            *(key, *place_of(record), record.updated_at, revision, status, record.is_hosted),
            *(record.agent, record.peer, record.name, record.parent, record.request_key),
            *(record.id, record.project or record.cwd, row_of(record)),
            *(record.unread is not None, record.archived),
        )
        worktree = (key, record.cwd, record.branch) if record.branch else None
        return cls(revision, columns, (key, _encode(record)), worktree)


def write(db: apsw.Connection, saved: list[Saved]) -> None:
    if not saved:
        return
    db.executemany(
        "INSERT INTO sessions VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
        " ON CONFLICT (key) DO UPDATE SET"
        " (updated_at, revision, status, hosted, agent, name, parent, cwd, row, unread, archived)"
        " = (?4, ?5, ?6, ?7, ?8, ?10, ?11, ?14, ?15, ?16, ?17)",
        [each.columns for each in saved],
    )
    db.executemany("REPLACE INTO records VALUES (?, ?)", [each.record for each in saved])
    if left := [each.record[:1] for each in saved if not each.worktree]:
        db.executemany("DELETE FROM worktree_sessions WHERE session = ?", left)
    if entered := [each.worktree for each in saved if each.worktree]:
        db.executemany("REPLACE INTO worktree_sessions VALUES (?, ?, ?)", entered)


def working_in(db: apsw.Connection, folder: str, *, below: bool) -> set[int]:
    """The keys of the sessions whose folder in a worktree is `folder`, or `below` it."""
    rows: list[Any] = db.execute("SELECT session, cwd FROM worktree_sessions").fetchall()
    return {key for key, cwd in rows if cwd == folder or (below and cwd.startswith(f"{folder}/"))}


def in_worktrees(db: apsw.Connection, branch: str) -> list[str]:
    """The ids of the sessions in a worktree, of any repository, that was made for `branch`."""
    query = "SELECT id FROM worktree_sessions JOIN sessions ON key = session WHERE branch = ?"
    return [str(found) for (found,) in db.execute(query, (branch,))]


def read(db: apsw.Connection, key: int) -> Record | None:
    data = value_of(db, "SELECT data FROM records WHERE session = ?", key)
    return None if data is None else _decode_record(data)


def key_of(db: apsw.Connection, session_id: str) -> int | None:
    key: int | None = value_of(db, "SELECT key FROM sessions WHERE id = ?", session_id)
    return key


def matching(db: apsw.Connection, text: str, limit: int) -> list[str]:
    """The session with this id, else the one with this name, else those whose ids start so."""
    for condition in ("id = ?1", "name = ?1", "id > ?1 AND id < ?1 || char(1114111)"):
        query = f"SELECT id FROM sessions WHERE {condition} AND {_IS_WHOLE} LIMIT ?2"
        if text and (found := db.execute(query, (text, limit)).fetchall()):
            return [str(session_id) for (session_id,) in found]
    return []


def hosted(db: apsw.Connection) -> list[str]:
    """The ids of the sessions that a hub has to take up as it starts."""
    return [str(found) for (found,) in db.execute("SELECT id FROM sessions WHERE hosted")]


def busy(db: apsw.Connection) -> list[str]:
    query = "SELECT id FROM sessions WHERE status IN ('running', 'waiting')"
    return [str(found) for (found,) in db.execute(query)]


def count(db: apsw.Connection) -> int:
    return int(value_of(db, "SELECT count(*) FROM sessions"))


def made_by(db: apsw.Connection, request_key: str) -> str | None:
    found: str | None = value_of(db, "SELECT id FROM sessions WHERE request_key = ?", request_key)
    return found


def called(db: apsw.Connection, name: str) -> list[str]:
    """The ids of this hub's sessions that have this name, or have it as their id."""
    query = "SELECT id FROM sessions WHERE id = ?1 OR (name = ?1 AND peer IS NULL)"
    return [str(found) for (found,) in db.execute(query, (name,))]


def subagents(db: apsw.Connection, session_id: str) -> list[str]:
    """The ids of a session's subagents and of theirs, the deepest first."""
    rows = db.execute(
        "WITH RECURSIVE tree (id) AS (SELECT ?1 UNION"
        " SELECT sessions.id FROM tree JOIN sessions ON parent = tree.id AND peer IS NULL)"
        " SELECT id FROM tree WHERE id != ?1",
        (session_id,),
    )
    return [str(found) for (found,) in rows][::-1]


class Filter(msgspec.Struct):
    """Columns to match. None matches all."""

    #: Any of these.
    cwd: list[str] | None = None
    agent: str | None = None
    status: Status | None = None
    parent: str | None = None
    peer: str | None = None
    #: False leaves out the sessions that have a parent.
    subagents: bool = True
    archived: bool | None = None
    #: True leaves out the sessions that have been seen.
    unread: bool = False
    key: list[int] | None = None

    def where(self) -> tuple[str, list[SqlValue]]:
        chosen = {k: v for k, v in msgspec.structs.asdict(self).items() if v is not None}
        others = [_IS_WHOLE] + ["parent IS NULL"] * (not chosen.pop("subagents"))
        others += ["unread"] * bool(chosen.pop("unread"))  # Spelled as in its index.
        tests = [_test(column, wanted) for column, wanted in chosen.items()]
        return " AND ".join([*(sql for sql, _ in tests), *others]), [value for _, value in tests]


def _test(column: str, wanted: Any) -> tuple[str, SqlValue]:
    match wanted:
        case [only]:
            return f"{column} = ?", only
        case list():
            return f"{column} IN (SELECT value FROM json_each(?))", _encode(wanted).decode()
    return f"{column} = ?", wanted


def list_page(
    db: apsw.Connection, only: Filter, cursor: str | None
) -> tuple[Page[Any], str | None]:
    """A page of rows and the next cursor. A list that fits in one is in order of activity."""
    where, values = only.where()
    # Left to itself the planner may pick a filter's index, and sort the whole list for each page.
    index = "sessions_by_cwd" if only.cwd and len(only.cwd) == 1 else "sessions_by_creation"
    hint = f"INDEXED BY {index}" if only.parent is None else ""
    with _keyed_rows(
        db,
        f"SELECT row, updated_at, created_at, digest FROM sessions {hint} WHERE {where}"
        " AND (created_at, digest) < (?, ?) ORDER BY created_at DESC, digest DESC",
        [*values, *Key.parse(cursor)],
    ) as rows:
        page = pages.cut(rows, _PAGE_ROW_BYTES)
    if page.more:
        return page, Key(*page.keys[-1][2:]).cursor()
    if cursor is None:
        page.keys.sort(key=itemgetter(1), reverse=True)
        page.rows = [found[0] for found in page.keys]
    return page, None


def latest(
    db: apsw.Connection, only: Filter, cursor: str | None, limit: int
) -> tuple[Page[Any], str | None]:
    """The `limit` most recently active rows, with a cursor if they do not fit in a page."""
    where, values = only.where()
    after = Key.parse(cursor)
    with _keyed_rows(
        db,
        f"SELECT row, updated_at, key FROM sessions WHERE {where}"
        " AND (updated_at, key) < (?, ?) ORDER BY updated_at DESC, key DESC LIMIT ?",
        [*values, after.rank, int.from_bytes(after.digest[-6:]), limit],
    ) as rows:
        page = pages.cut(rows, _PAGE_ROW_BYTES)
    if not page.more:
        return page, None
    _, updated_at, key = page.keys[-1]
    return page, Key(max(updated_at, 0), key.to_bytes(pages.DIGEST_BYTES)).cursor()


class Changed(msgspec.Struct):
    """Rows changed and sessions removed, up to `revision`. Apply the removals first."""

    revision: int
    keys: list[int]
    rows: list[bytes]
    removed: list[str]
    removed_keys: list[int]


def changed_since(db: apsw.Connection, revision: int) -> Changed:
    """One page of what changed after `revision`."""
    with _keyed_rows(
        db,
        f"SELECT row, revision, key, 0 FROM sessions WHERE revision > ?1 AND {_IS_WHOLE} UNION ALL"
        " SELECT CAST(json_quote(id) AS BLOB), revision, session, 1 FROM removals"
        " WHERE revision > ?1 ORDER BY revision",
        [revision],
    ) as rows:
        page = pages.cut(rows, _PAGE_ROW_BYTES)
    changed = Changed(revision, [], [], [], [])
    for row, row_revision, key, is_removal in page.keys:
        changed.revision = row_revision
        if is_removal:
            changed.removed.append(msgspec.json.decode(row))
            changed.removed_keys.append(key)
        else:
            changed.rows.append(row)
            changed.keys.append(key)
    return changed


@contextmanager
def _keyed_rows(
    db: apsw.Connection, query: str, values: list[SqlValue]
) -> Iterator[Iterator[tuple[Any, bytes]]]:
    """A query whose first column is the encoded row, as the pager takes it."""
    found = db.execute(query, values)
    try:
        yield ((columns, columns[0]) for columns in found)
    finally:
        found.close(force=True)
