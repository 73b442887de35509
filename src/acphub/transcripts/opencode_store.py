"""OpenCode's database and its older folders, as one JSONL document a session.

The first line is `{"info": session}`, and each later one a message as `{"info", "parts"}`: the
pieces of what `opencode export` prints, and `opencode import` reads.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import apsw
import msgspec

from acphub.protocol.events import now
from acphub.protocol.framer import LineDecoder
from acphub.protocol.jsonrpc import Json
from acphub.transcripts.documents import Document, UnknownFormat, Unrecognised
from acphub.transcripts.formats.base import beside
from acphub.transcripts.opening import as_file
from acphub.transcripts.sources import File

SQLITE_MAGIC = b"SQLite format 3\0"

# A message that is still incomplete after this long was left so by a crash.
_ABANDONED_MILLISECONDS = 3_600_000
_SESSION_FIELDS = {
    "id": "id",
    "slug": "slug",
    "project_id": "projectID",
    "directory": "directory",
    "parent_id": "parentID",
    "title": "title",
    "version": "version",
}
_objects: LineDecoder[Json] = LineDecoder(Json)


def open_database(path: Path) -> apsw.Connection:
    # With no log beside it nobody has it open, and a plain read-only open would create one.
    mode = "mode=ro" if path.with_name(path.name + "-wal").exists() else "immutable=1"
    db = apsw.Connection(
        f"{path.as_uri()}?{mode}", flags=apsw.SQLITE_OPEN_READONLY | apsw.SQLITE_OPEN_URI
    )
    db.set_busy_timeout(5000)
    return db


def has_session(path: Path, session_id: str) -> bool:
    with closing(open_database(path)) as db:
        return any(_sessions(db, _tables(db), session_id))


def database_documents(file: File, only: str | None = None) -> Iterator[Document]:
    """A document for each session, oldest first. Raises `Unrecognised` and `apsw.Error`."""
    with closing(open_database(Path(os.fsdecode(file.path)))) as db:
        tables = _tables(db)
        if not ({"session", "message", "part"} <= tables or "session_v2" in tables):
            talks = any("message" in name or "conversation" in name for name in tables)
            raise UnknownFormat if talks else Unrecognised
        for row, is_v2 in list(_sessions(db, tables, only)):
            # A migration leaves the older generation behind, and the newer may be empty.
            is_v2 = is_v2 and ("message" not in tables or _changes(db, "session_message", row)[0])
            count, latest = _changes(db, "session_message" if is_v2 else "message", row)
            modified = max(row["time_updated"], latest)
            key = file.path + b"#" + row["id"].encode()
            info = {name: row[key] for key, name in _SESSION_FIELDS.items() if row.get(key)}
            info["time"] = {"created": row["time_created"], "updated": row["time_updated"]}
            read = partial(_v2_messages, "session_part" in tables) if is_v2 else _messages
            # A message that a crash left incomplete is read once it counts as abandoned.
            is_recent = now() - modified < _ABANDONED_MILLISECONDS
            yield Document(
                File(key, 0, modified, f"{count} {modified} {is_recent} {row.get('title')}"),
                partial(_rendered, info, partial(read, db, row["id"])),
            )


def folder_document(file: File) -> Document | None:
    """The document for `storage/session/PROJECT/ID.json`, if that is what `file` is."""
    if b"/storage/session/" not in file.path:
        return None
    path = Path(os.fsdecode(file.path))
    info, storage = beside(path), path.parent.parent.parent
    if info.get("id") != path.stem:
        return None

    def messages() -> Iterator[Json]:
        for message in sorted((storage / "message" / path.stem).glob("*.json")):
            parts = sorted((storage / "part" / message.stem).glob("*.json"))
            yield {"info": beside(message), "parts": list(map(beside, parts))}

    return Document(file, partial(_rendered, {"directory": ""} | info, messages))


def as_export(document: BinaryIO) -> Iterator[bytes]:
    """One of these documents as the single object that `opencode import` takes."""
    header = document.readline()
    if "messages" in _object(header) or not _object(header):
        yield header
        yield from document
        return
    yield header.rstrip().removesuffix(b"}") + b',"messages":['
    for number, line in enumerate(document):
        yield b"," + line if number else line
    yield b"]}"


def _tables(db: apsw.Connection) -> set[Any]:
    return {name for (name,) in db.execute("SELECT name FROM sqlite_schema WHERE type = 'table'")}


def _sessions(
    db: apsw.Connection, tables: set[str], only: str | None
) -> Iterator[tuple[Json, bool]]:
    found = set()
    for table in (name for name in ("session_v2", "session") if name in tables):
        rows = db.execute(
            f"SELECT * FROM {table} WHERE ?1 IS NULL OR id = ?1 ORDER BY time_created", (only,)
        )
        for values in rows:
            row: Json = dict(zip((name for name, _ in rows.get_description()), values, strict=True))
            if row["id"] not in found:
                found.add(row["id"])
                yield row, "session_message" in tables


def _changes(db: apsw.Connection, table: str, session: Json) -> Any:
    query = f"SELECT count(*), coalesce(max(time_updated), 0) FROM {table} WHERE session_id = ?"
    return db.execute(query, (session["id"],)).get


def _object(data: Any) -> Json:
    value = _objects.decode(data)
    return value if isinstance(value, dict) else {}


def _messages(db: apsw.Connection, session: str) -> Iterator[Json]:
    for message, data in db.execute(
        "SELECT id, CAST(data AS BLOB) FROM message WHERE session_id = ? ORDER BY time_created, id",
        (session,),
    ):
        parts = db.execute(
            "SELECT id, CAST(data AS BLOB) FROM part WHERE message_id = ? ORDER BY id", (message,)
        )
        ids = {"sessionID": session, "messageID": message}
        yield {
            "info": _object(data) | {"id": message, "sessionID": session},
            "parts": [_object(data) | {"id": part} | ids for part, data in parts],
        }


def _v2_messages(has_parts: bool, db: apsw.Connection, session: str) -> Iterator[Json]:
    for message, role, created, data in db.execute(
        "SELECT id, type, time_created, CAST(data AS BLOB) FROM session_message"
        " WHERE session_id = ? ORDER BY seq",
        (session,),
    ):
        info = {"time": {"created": created}} | _object(data)
        parts: Any = info.pop("content", [])
        if role == "user":
            files: Any = info.pop("files", None) or []
            parts = [{"type": "text", "text": info.pop("text", "")}]
            parts += [{"type": "file"} | attached for attached in files]
        elif has_parts:
            query = (
                "SELECT CAST(data AS BLOB) FROM session_part WHERE message_id = ? ORDER BY ordinal"
            )
            parts = [_object(part) for (part,) in db.execute(query, (message,))] + parts
        yield {"info": info | {"id": message, "sessionID": session, "role": role}, "parts": parts}


def _settled(messages: Iterable[Json]) -> Iterator[Json]:
    """Rows change in place, so a message waits until it is complete or an answer follows it."""
    waiting: list[Json] = []
    for message in messages:
        if message["info"].get("role") == "assistant":
            yield from waiting
            waiting.clear()
        if waiting or _is_under_way(message):
            waiting.append(message)
        else:
            yield message


def _is_under_way(message: Json) -> bool:
    match message["info"]:
        case {"time": {"completed": _}} | {"error": _}:
            return False
        case {"role": "assistant" | "user" as role, "time": {"created": int(created)}}:
            is_recent = now() - created < _ABANDONED_MILLISECONDS
            return is_recent and (role == "assistant" or not message["parts"])
    return False


@contextmanager
def _rendered(info: Json, messages: Any) -> Iterator[BinaryIO]:
    def lines() -> Iterator[bytes]:
        yield msgspec.json.encode({"info": info}) + b"\n"
        for message in _settled(messages()):
            yield msgspec.json.encode(message) + b"\n"

    with as_file(lines()) as file:
        yield file
