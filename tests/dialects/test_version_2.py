"""The translation to version 2, without a hub."""

import base64
import json
import random
import subprocess

import pytest

from acphub.conversation import condense
from acphub.dialects.base import Opening
from acphub.dialects.v2 import tools
from acphub.dialects.v2.narrator import Narrator
from acphub.protocol import events
from acphub.protocol.framer import split_lines
from acphub.protocol.updates import update_line
from tests.conversation.test_condense import random_line
from tests.support import schema


class Journal(list):
    def lines(self, session_id, start, end):
        return self[start:end]

    def settings(self, session_id):
        return {}

    def told(self, start=0, step=10**6):
        narrator, data = Narrator("s", self), b""
        narrator.begin(Opening.CATCH_UP, start)
        while start < len(self):
            twin, positions = narrator.fork(), range(start, len(self))
            piece, count = narrator.tell(self[start : start + step], positions)
            assert twin.tell(self[start : start + step], positions) == (piece, count)
            data, start = data + piece, start + count
        return [json.loads(line) for line in data.splitlines()]


def line(kind, **fields):
    return update_line("s", {"sessionUpdate": kind, **fields})


def chunk(kind="agent_message_chunk", text="x", **fields):
    return line(kind, content={"type": "text", "text": text}, **fields)


ENTRIES = [
    *[chunk()] * 6,
    chunk(text="sessionUpdate"),
    chunk(messageId=None),
    chunk(messageId="named"),
    chunk("agent_thought_chunk"),
    line("tool_call", toolCallId="t", title="T"),
    line("tool_call_update", toolCallId="t", title=None, status="completed"),
    line("usage_update", used=1, size=2, cost=None),
    line("plan", entries=[]),
    line("available_commands_update", availableCommands=[{"name": "a", "description": "b"}]),
    events.event_line("s", events.TurnQueued("t", "me", "")),
    events.event_line("s", events.TurnEnded("t", "end_turn")),
    events.event_line("s", events.Noted("Mind this", "warning")),
]


@pytest.mark.parametrize("seed", range(10))
def test_every_cursor_tells_the_same_however_it_is_cut(seed):
    rng = random.Random(seed)
    journal = Journal(rng.choices(ENTRIES, k=60))
    whole = journal.told()
    for message in whole[:20]:
        schema.check(message, version=2)
    assert None not in [value for it in whole for value in it["params"]["update"].values()]
    for start in range(len(journal)):
        rest = journal.told(start, rng.randint(1, 9))
        assert rest == whole[len(whole) - len(rest) :]


def said(data):
    """Each message's text, by its id, and each call's last status and terminal output."""
    found = {}
    for update in (json.loads(it)["params"].get("update", {}) for it in split_lines(data)):
        if "messageId" in update and isinstance(content := update["content"], dict):
            key = update["sessionUpdate"], update["messageId"]
            found[key] = found.get(key, "") + content.get("text", "<image>")
        elif "status" in update:
            found[update["toolCallId"]] = update["status"]
        elif "data" in update:
            key = "output", update["terminalId"]
            found[key] = found.get(key, b"") + base64.b64decode(update["data"])
    return {key: value for key, value in found.items() if value}


def test_a_condensed_replay_says_the_same_under_the_same_ids(monkeypatch):
    for seed in range(500):
        rng = random.Random(seed)
        monkeypatch.setattr(condense, "PORTION_BYTES", rng.choice([20, 1000, 10**6]))
        journal = Journal(random_line(rng) for _ in range(rng.randrange(1, 60)))
        narrator, condenser, data = Narrator("s", journal), condense.Condenser(), b""
        narrator.begin(Opening.REPLAY, 0)
        expected = said(narrator.fork().tell(journal, range(len(journal)))[0])
        loaded = rng.randint(1, len(journal))
        while condenser.position < loaded:
            condenser.feed(journal[condenser.position : loaded][: rng.randint(1, 20)])
            if portion := condenser.finish() if condenser.position == loaded else condenser.take():
                lines = split_lines(b"".join(portion.pieces))
                data += narrator.tell(lines, portion.positions())[0]
        data += narrator.tell(journal[loaded:], range(loaded, len(journal)))[0]
        assert said(data) == expected, seed


def test_a_message_without_an_id_lasts_until_something_else_is_said():
    usage, call = line("usage_update", used=1, size=2), line("tool_call", toolCallId="t", title="T")
    journal = Journal(
        [call, *[chunk()] * 5000, usage, chunk(), call, chunk(), chunk(messageId="m")]
    )
    ids = [it["params"]["update"].get("messageId") for it in journal.told(5002)]
    assert ids == ["at-1", None, "at-5004", "m"]


def test_a_commands_output_becomes_a_terminal():
    meta = {
        "terminal_info": {"terminal_id": "t", "cwd": "/p"},
        "terminal_output_delta": {"terminal_id": "t", "data": "héllo\n"},
        "terminal_exit": {"terminal_id": "t", "exit_code": 3, "signal": None},
    }
    told = Journal([line("tool_call", toolCallId="t", title="echo", _meta=meta)]).told()
    began, output, ended, call = (it["params"]["update"] for it in told)
    assert (began["command"], began["cwd"], ended["exitStatus"]["exitCode"]) == ("echo", "/p", 3)
    assert base64.b64decode(output["data"]).decode() == "héllo\n"
    assert call == {"sessionUpdate": "tool_call_update", "toolCallId": "t", "title": "echo"}


@pytest.mark.parametrize(
    ("operation", "old", "new"),
    [("add", None, "a\n"), ("modify", "a\nb\n", "a\nc"), ("delete", "a\n", "")],
)
def test_a_whole_files_diff_is_a_patch_that_git_applies(tmp_path, operation, old, new):
    file = tmp_path / 'my "file".txt'
    if old:
        file.write_text(old)
    part = {"type": "diff", "path": str(file), "oldText": old, "newText": new}
    [diff] = tools.tool_call({"content": [part | {"_meta": {"kind": operation}}]})["content"]
    assert diff["changes"] == [{"operation": operation, "path": str(file)}]
    patch = diff["patch"]["text"].replace(f"{tmp_path}/", "a/")
    subprocess.run(["git", "apply"], input=patch, text=True, cwd=tmp_path, check=True)
    assert (file.read_text() if file.exists() else "") == new


def test_a_snippet_is_shown_as_text_and_gets_no_invented_patch():
    part = {"type": "diff", "path": "/a", "oldText": "one", "newText": "```two"}
    diff, shown = tools.tool_call({"content": [part]})["content"]
    assert diff == {"type": "diff", "changes": [{"operation": "modify", "path": "/a"}]}
    assert shown["content"]["text"] == "````diff\n@@\n-one\n+```two\n````"
