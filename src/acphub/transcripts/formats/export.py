"""A hub's own lossless export: a header, then the journal's lines."""

from pathlib import Path

import msgspec

from acphub.protocol import events, jsonrpc, updates
from acphub.protocol.framer import repair, without_non_numbers
from acphub.protocol.history import EXPORT
from acphub.protocol.jsonrpc import Json
from acphub.protocol.rows import Tokens
from acphub.transcripts.formats.base import Format, Identity, Origin
from acphub.transcripts.recording.counts import count
from acphub.transcripts.recording.recorder import Recorder, is_aside
from acphub.transcripts.recording.story import Naming

_VERSION = 1


class Export(Format):
    name = "acphub"
    agent = ""
    origin = Origin.EXPORT

    #: How many entries the header announces, and how many have followed.
    announced: int = 0
    entries: int = 0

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
            row, self.announced = params["session"], count(params.get("entries"))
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
        self.entries += 1
        if method == updates.SESSION_UPDATE:
            if params["update"]["sessionUpdate"] == "tool_call":
                call = msgspec.convert(params["update"], updates.ToolCall)
                if not is_aside(call):
                    out.count_call(call)
        elif method != events.EVENT:
            out.unknown(method)
            return
        elif params["event"]["type"] == "tokens_used":
            out.count_tokens(msgspec.convert(params["event"]["tokens"], Tokens))
        line = without_non_numbers(out.source_line)
        is_sound = (
            params["sessionId"] == out.session_id
            and line.startswith(events.EVENT_PREFIX) == (method == events.EVENT)
            and line.endswith(b"}\n")
            and b"\r" not in line
        )
        if not is_sound:
            line = jsonrpc.notification(method, params | {"sessionId": out.session_id})
        out.output.lines.append(line if line.isascii() and b"\\ud" not in line else repair(line))

    def shortfall(self) -> str | None:
        if self.entries >= self.announced:
            return None
        return (
            f"the export was cut short: it has {self.entries:,} of its {self.announced:,} entries"
        )
