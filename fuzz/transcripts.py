"""The transcript readers: any file is refused by name or becomes a valid journal."""

import json
from contextlib import nullcontext
from io import BytesIO
from itertools import chain
from types import GenericAlias
from typing import Any

import msgspec

from acphub.conversation.fold import Fold
from acphub.protocol.events import TurnEnded, TurnStarted
from acphub.protocol.messages import decode_entries
from acphub.transcripts.documents import Document, Records, Unfinished, Unrecognised, recognise
from acphub.transcripts.formats.base import Origin
from acphub.transcripts.jsonl import collect_text, read_lines
from acphub.transcripts.matching import saved_state
from acphub.transcripts.recording.recorder import Recorder
from acphub.transcripts.recording.story import Story
from acphub.transcripts.sources import File

_ID = "019e0000-0000-7000-8000-000000000001"
_AT = {"timestamp": "2026-01-02T03:04:05.000Z"}
_TEXT = [{"type": "text", "text": "Hello"}]
_CLAUDE = {"sessionId": _ID, "uuid": "u", "parentUuid": None, "cwd": "/project", **_AT}
_CALL = {
    "type": "function_call",
    "call_id": "c",
    "name": "shell",
    "arguments": '{"command":["ls"]}',
}
_USE = {
    "type": "tool_use",
    "id": "t",
    "name": "Edit",
    "input": {"file_path": "a", "new_string": "b"},
}

# A start. Pass real transcripts as samples to reach every format.
_RECORDS: list[list[Any]] = [
    [
        {"type": "session_meta", "payload": {"id": _ID, "cwd": "/project", **_AT}, **_AT},
        {"type": "event_msg", "payload": {"type": "user_message", "message": "Hello"}, **_AT},
        {"type": "response_item", "payload": _CALL, **_AT},
    ],
    [
        {"type": "user", "message": {"role": "user", "content": _TEXT}, **_CLAUDE},
        {"type": "assistant", "message": {"id": "m", "content": [_USE], "usage": {}}, **_CLAUDE},
    ],
    [
        {"type": "session", "version": 3, "id": _ID, "cwd": "/project", **_AT},
        {"type": "message", "id": "a", "message": {"role": "user", "content": _TEXT}, **_AT},
    ],
]
SEEDS = ["".join(f"{json.dumps(record)}\n" for record in file).encode() for file in _RECORDS]


def check(data: bytes) -> None:
    streamed, collected = list(read_lines(BytesIO(data))), collect_text(data)
    assert len(streamed) == len(collected.entries) + collected.malformed

    file = File(b"/nowhere/session.jsonl", len(data), 1, "1")
    document = Document(file, lambda: nullcontext(BytesIO(data)))
    try:
        found = recognise(document)
    except (Unrecognised, Unfinished, OSError):
        return
    format, story = found.format(), Story()
    out = Recorder(found.identity.session_id, story, lambda _: True, file.modified)
    format.begin(found.identity)
    records = Records(is_one_value=found.is_one_value, at_start=True)
    for out.source_line, record in [*records.feed(data), *records.finish()]:
        if isinstance(record, dict):
            out.guarded(format.read, record, out, document.path)
    out.guarded(lambda _: format.pause(out, document.path), None)
    out.pause(final=True)

    lines = out.take().lines
    assert all(line.count(b"\n") == 1 and b"\r" not in line for line in lines)
    fold = Fold()
    entries = decode_entries(lines)
    list(chain(fold.feed(entries), fold.finish()))
    if found.format.origin is not Origin.EXPORT:
        kinds = list(map(type, entries))
        assert kinds.count(TurnStarted) == kinds.count(TurnEnded)
    # The next import goes on from this state.
    kind: Any = GenericAlias(tuple, (Story, found.format))
    msgspec.msgpack.decode(saved_state(story, format), type=kind)
