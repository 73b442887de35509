"""A hub's own lossless export: a header, then the journal's lines."""

from pathlib import Path

import msgspec

from acphub.protocol import events, jsonrpc, updates
from acphub.protocol.framer import repair
from acphub.protocol.history import EXPORT
from acphub.protocol.jsonrpc import Json
from acphub.protocol.rows import Tokens
from acphub.transcripts.formats.base import Format, Identity, Origin
from acphub.transcripts.recorder import Naming, Recorder

_VERSION = 1


class Export(Format):
    name = "acphub"
    agent = ""
    origin = Origin.EXPORT

    @classmethod
    def identify(cls, record: Json, path: Path) -> Identity | None:
        if record.get("method") != EXPORT:
            return None
        match record.get("params"):
            case {"version": version, "session": {"sessionId": str(session)} as row}:
                if version != _VERSION:
                    raise OSError(f"it is an export of version {version}; upgrade acphub")
                if peer := row.get("peer"):
                    session = session.removesuffix(f"@{peer}")
                parent = row.get("parent")
                return Identity(session, parent if isinstance(parent, str) else None)
        return None

    def read(self, record: Json, out: Recorder, path: Path) -> None:
        method, params = record.get("method"), record["params"]
        if method == EXPORT:
            row = params["session"]
            out.time(row.get("createdAt"))
            out.folder(row.get("cwd"))
            out.title(row.get("title"), Naming.USER)
            out.time(row.get("updatedAt"))
            out.story.updated_at = out.story.at
            out.story.agent, out.story.name = (
                value if isinstance(value := row.get(field), str) else None
                for field in ("agent", "name")
            )
            return
        if method == updates.SESSION_UPDATE:
            if params["update"]["sessionUpdate"] == "tool_call":
                out.count_call(msgspec.convert(params["update"], updates.ToolCall))
        elif method != events.EVENT:
            out.unknown(method)
            return
        elif params["event"]["type"] == "tokens_used":
            out.count_tokens(msgspec.convert(params["event"]["tokens"], Tokens))
        line = out.source_line
        is_sound = (
            params["sessionId"] == out.session_id
            and line.startswith(events.EVENT_PREFIX) == (method == events.EVENT)
            and line.endswith(b"}\n")
            and b"\r" not in line
        )
        if not is_sound:
            line = jsonrpc.notification(method, params | {"sessionId": out.session_id})
        out.output.lines.append(line if line.isascii() and b"\\ud" not in line else repair(line))
