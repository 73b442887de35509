"""The transcript readers: any file is refused by name or becomes a valid journal."""

from contextlib import nullcontext
from io import BytesIO
from itertools import chain
from types import GenericAlias
from typing import Any

import msgspec

from acphub.conversation.fold import Fold
from acphub.protocol.events import TurnEnded, TurnStarted
from acphub.protocol.history import EXPORT
from acphub.protocol.jsonrpc import notification
from acphub.protocol.messages import decode_entries
from acphub.transcripts.documents import Document, Records, Unfinished, Unrecognised, recognise
from acphub.transcripts.formats.base import Origin
from acphub.transcripts.jsonl import collect_text, read_lines
from acphub.transcripts.matching import saved_state
from acphub.transcripts.recording.recorder import Recorder
from acphub.transcripts.recording.story import Story
from acphub.transcripts.sources import File
from fuzz import journals
from tests.transcripts import test_formats as formats
from tests.transcripts import writing as w

_PATCH = "*** Begin Patch\n*** Add File: a\n+x\n*** Update File: b\n*** Move to: c\n@@\n-a\n+b\n"
_TOOL = {"status": "completed", "input": {"filePath": "/a"}, "metadata": {"diff": "@@ -1 +1 @@\n"}}
_PARTS = [
    {"type": "text", "text": "Hello"},
    {"type": "tool", "tool": "edit", "callID": "c", "state": _TOOL},
    {"type": "step-finish", "tokens": {"input": 5, "output": 2, "cache": {"read": 7}}},
]
_EXPORTED = {"version": 1, "entries": 12, "session": {"sessionId": "s", "cwd": "/p"}}

# One for each format.
_RECORDS: list[list[Any]] = [
    [
        *w.rollout(1),
        w.codex(
            "response_item", type="custom_tool_call", call_id="p", name="apply_patch", input=_PATCH
        ),
    ],
    formats.exec_run(5),
    formats.claude_records(),
    [
        {"type": "assistant", "session_id": "s", "message": w.claude_turn(1)[2]["message"]},
        {"type": "result", "session_id": "s", "modelUsage": {"opus": {"outputTokens": 5}}},
    ],
    formats.gemini_records(),
    [
        {"info": {"id": "ses", "directory": "/p", "title": "Title", "time": {"created": 1}}},
        {"info": {"id": "a", "role": "user"}, "parts": _PARTS[:1]},
        {"info": {"id": "b", "role": "assistant", "finish": "stop"}, "parts": _PARTS},
    ],
    [{"type": "part", "sessionID": "ses", "timestamp": 1, "part": part} for part in _PARTS],
    formats.pi_records(),
    formats.kimi_records(),
    [
        {"type": "metadata", "protocol_version": "1.4", "created_at": w.START},
        {"type": "turn.prompt", "input": [{"text": "Hello"}], "time": w.START},
        {"type": "usage.record", "usage": {"inputOther": 4, "output": 2}},
    ],
    w.copilot_session(),
    w.qwen_session(),
    w.cursor_session(),
]
SEEDS = [*map(w.jsonl, _RECORDS), notification(EXPORT, _EXPORTED) + journals.SEEDS[-1]]


def document_of(data: bytes) -> Document:
    file = File(b"/nowhere/wire.jsonl", len(data), 1, "1")
    return Document(file, lambda: nullcontext(BytesIO(data)))


def check(data: bytes) -> None:
    streamed, collected = list(read_lines(BytesIO(data))), collect_text(data)
    assert len(streamed) == len(collected.entries) + collected.malformed

    document = document_of(data)
    try:
        found = recognise(document)
    except (Unrecognised, Unfinished, OSError):
        return
    format, story = found.format(), Story()
    out = Recorder(found.identity.session_id, story, lambda _: True, document.file.modified)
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
