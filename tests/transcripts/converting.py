"""Converting records in this process, both at once and a record at a time from saved state."""

import json
from pathlib import Path

from acphub.conversation.changes import file_changes
from acphub.conversation.items import ToolCall
from acphub.conversation.whole import whole_items
from acphub.protocol.messages import decode_entries
from acphub.store.imports import Transcript
from acphub.transcripts.formats import FORMATS
from acphub.transcripts.matching import restored_state, saved_state
from acphub.transcripts.recording.recorder import Recorder
from acphub.transcripts.recording.story import Story
from tests.support import schema

SAID = {"user_message_chunk": ">", "agent_message_chunk": "<", "agent_thought_chunk": "~"}


class Converted:
    def __init__(self, records, path=Path("/nowhere/wire.jsonl"), resuming=False):
        self.format, self.identity = next(
            (format, identity)
            for record in records
            for format in FORMATS.values()
            if (identity := format.identify(record, path))
        )
        format, claimed = self.format(), set()
        out = Recorder("s", Story(), lambda key: not (key in claimed or claimed.add(key)), 1)
        format.begin(self.identity)
        for record in records:
            out.guarded(format.read, record, out, path)
            if resuming:
                state = saved_state(out.story, format)
                out.story, format = restored_state(Transcript("s", 0, format.name, state=state))
        format.pause(out, path)
        out.pause()
        self.story, self.unknown, self.output = out.story, dict(out.unknown_kinds), out.take()
        self.left_out = dict(out.left_out)
        self.messages = list(map(json.loads, self.output.lines))
        self.entries = [m["params"].get("update") or m["params"]["event"] for m in self.messages]

    def of(self, kind):
        return [e for e in self.entries if kind in (e.get("sessionUpdate"), e.get("type"))]

    @property
    def said(self):
        return [
            SAID[entry["sessionUpdate"]] + entry["content"].get("text", entry["content"]["type"])
            for entry in self.entries
            if entry.get("sessionUpdate") in SAID
        ]

    @property
    def prompts(self):
        return [text[1:] for text in self.said if text[0] == ">"]

    @property
    def calls(self):
        wholes = whole_items([decode_entries(self.output.lines)])
        return [whole.item for whole in wholes if isinstance(whole.item, ToolCall)]

    @property
    def results(self):
        """Each call's title, status and text."""
        return [
            (c.title, c.status, "".join(part.content.text for part in c.content if part.content))
            for c in self.calls
        ]

    @property
    def changes(self):
        """Each changed file's label, and its changed lines after their numbers."""
        return [
            (
                change.label,
                [
                    f"{line.new_number or line.old_number or ''}{line}"
                    for line in change.lines()
                    if line.mark in "+-"
                ],
            )
            for call in self.calls
            for change in file_changes(call)
        ]

    @property
    def endings(self):
        return [end.get("stopReason") or end["error"]["message"] for end in self.of("turn_ended")]


def convert(records, *path):
    whole = Converted(records, *path)
    assert Converted(records, *path, resuming=True).entries == whole.entries
    for message in whole.messages:
        schema.check(message)
    return whole
