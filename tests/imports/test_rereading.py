"""Sessions are read anew from their archives.

`stored_by_0.1.db.zst` is a store that release 0.1 wrote. The transcripts in it are gone:

- `roses`, of Claude Code. Its first prompt has a reminder, and a result was saved beside the file.
  The hub sent "continue" and "Rest". "Prune the quince" was typed elsewhere during the first.
- A Codex subagent that replays its parent's turn.
- `pears`, of Gemini CLI, with a chosen title. Its second turn left the file when the third came.
"""

import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest
import zstandard

from acphub.protocol.events import now
from acphub.protocol.rows import iso_time
from acphub.store.imports import READERS
from acphub.transcripts.recording.recorder import ABANDONED_MILLISECONDS
from tests.imports.conftest import History
from tests.imports.test_importing import long_rollout
from tests.support import hub as support
from tests.transcripts import writing as w

ROSES = [
    *("Water the roses", "Watered", "continue", "continue"),
    *("Prune the quince", "answer 3", "Rest", "Rest"),
]


@pytest.fixture
def upgraded(tmp_path):
    """A hub on that store, not yet started."""
    hub = support.TestHub(tmp_path)
    stored = Path(__file__).with_name("stored_by_0.1.db.zst").read_bytes()
    hub.home.database.write_bytes(zstandard.decompress(stored))
    yield hub
    hub.stop()
    hub.check()


def sql(hub, script):
    with closing(sqlite3.connect(hub.home.database, timeout=30, isolation_level=None)) as db:
        return [db.execute(query).fetchall() for query in script.split(";;")][-1]


def until(hub, query):
    deadline = time.monotonic() + 60
    while sql(hub, query) != [(1,)]:
        assert time.monotonic() < deadline, hub.log()
        time.sleep(0.005)


def until_current(hub):
    until(
        hub, "SELECT min(readers) > 0 AND NOT EXISTS (SELECT 1 FROM replacements) FROM transcripts"
    )


async def check_all(hub):
    history = History(hub)
    rows = history.rows()
    assert {name: (row["title"], row["name"]) for name, row in rows.items()} == {
        w.SESSION: ("Water the roses", "roses"),
        w.THREAD: ("prompt 2", None),
        "pears": ("My pears", None),
    }
    assert await history.said(w.SESSION) == ROSES
    assert await history.said("pears") == [
        f"{who} {n}" for n in "123" for who in ("prompt", "answer")
    ]
    assert [rows[name]["tokens"]["output"] for name in (w.THREAD, "pears")] == [10, 9]
    assert b"the whole output" in history.exported(w.SESSION, "jsonl")
    assert history.exported(w.SESSION).count(b"\n") == 10
    assert sql(hub, "SELECT id FROM staged_steps UNION ALL SELECT id FROM tombstones") == []
    for client in hub.clients:
        client.close()


async def test_an_upgrade_reads_them_anew_by_itself(upgraded):
    upgraded.start()
    until_current(upgraded)
    await check_all(upgraded)
    assert w.SESSION[:8] in upgraded.acphub("search", "quince", "--json").stdout


async def test_reading_anew_twice_changes_nothing(upgraded):
    upgraded.start()
    until_current(upgraded)
    history = History(upgraded)
    before = {name: history.exported(name, "jsonl") for name in history.rows()}
    sql(upgraded, "UPDATE transcripts SET readers = 0")
    history.take(upgraded.state)
    assert sql(upgraded, "SELECT min(readers) FROM transcripts") == [(READERS,)]
    for name, export in before.items():
        assert history.exported(name, "jsonl").splitlines()[1:] == export.splitlines()[1:]


@pytest.mark.slow
@pytest.mark.parametrize(
    "moment",
    [
        "SELECT count(*) > 2 FROM staged_steps",
        "SELECT 1 FROM replacements WHERE session NOT IN (SELECT key FROM sessions)",
    ],
)
def test_a_hub_that_dies_meanwhile_loses_nothing(hub, history, tmp_path, moment):
    path = long_rollout(tmp_path / "a.jsonl", 1000, 20_000)
    history.take(path)
    original = path.read_bytes()
    path.unlink()
    hub.stop()
    sql(hub, "UPDATE transcripts SET readers = 0")
    hub.start()
    until(hub, f"SELECT ({moment}) OR (SELECT min(readers) FROM transcripts)")
    hub.kill()
    hub.start()
    until_current(hub)
    row = history.rows()[w.THREAD]
    assert (row["toolCalls"], row["tokens"]["output"]) == (1000, 10_000)
    assert history.exported(w.THREAD) == original
    assert sql(hub, "SELECT id FROM staged_steps") == []


def test_a_damaged_archive_leaves_its_session_as_it_is(hub, history, tmp_path):
    history.take(long_rollout(tmp_path / "a.jsonl", 40, 20_000))
    before = history.exported(w.THREAD, "jsonl")
    sql(hub, "DELETE FROM archive WHERE start > 0;; UPDATE transcripts SET readers = 0")
    report = history.take(hub.state, again=True)
    assert [failure["cause"] for failure in report["failures"]] == ["its archive lacks a part"]
    # The first line is the row, whose cost comes a moment after the import.
    assert history.exported(w.THREAD, "jsonl").splitlines()[1:] == before.splitlines()[1:]


@pytest.mark.slow
def test_a_turn_that_stays_unfinished_is_ended_without_its_file(hub, history, tmp_path):
    almost_an_hour_ago = iso_time(now() - ABANDONED_MILLISECONDS + 3000)
    call = {"type": "tool_use", "id": "t", "name": "Bash", "input": {}}
    record = w.claude_reply("m", call, stop="tool_use", timestamp=almost_an_hour_ago)
    history.take(w.write(tmp_path / "a.jsonl", [record]))
    (tmp_path / "a.jsonl").unlink()

    def has_ended(rows):
        history.take(hub.state)  # Or else it takes up to a minute.
        return rows[w.SESSION]["recentToolCalls"][0]["status"] == "failed"

    history.until(has_ended)
    assert b'"stopReason":"cancelled"' in history.exported(w.SESSION, "jsonl")
