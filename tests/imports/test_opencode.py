import json
import sqlite3
from contextlib import closing

from acphub.protocol.events import now
from tests.transcripts import writing as w

TOKENS = {"input": 5, "output": 2, "reasoning": 1, "cache": {"read": 7, "write": 0}}
SESSION = "(id, parent_id, directory, title, time_created, time_updated)"
V1 = f"""
CREATE TABLE session {SESSION};
CREATE TABLE message (id PRIMARY KEY, session_id, time_created, time_updated, data);
CREATE TABLE part (id PRIMARY KEY, message_id, data);
CREATE TABLE session_message (id, session_id, type, seq, time_created, time_updated, data);
"""


def put(db, session, name, at, info, *parts):
    info = {"time": {"created": at}} | info
    db.execute(
        "REPLACE INTO message VALUES (?, ?, ?, ?, ?)", (name, session, at, now(), json.dumps(info))
    )
    for number, part in enumerate(parts):
        db.execute(
            "REPLACE INTO part VALUES (?, ?, ?)", (f"{name}{number}", name, json.dumps(part))
        )


def text(words):
    return {"type": "text", "text": words}


def answer(at):
    return {"role": "assistant", "tokens": TOKENS, "time": {"created": at, "completed": at}}


async def test_a_live_database(history):
    path = history.home / ".local/share/opencode/opencode.db"
    path.parent.mkdir(parents=True)
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.executescript("PRAGMA journal_mode = wal;" + V1)
        db.execute("INSERT INTO session VALUES ('ses_a', NULL, '/p', 'Title', 1, 1)")
        db.execute("INSERT INTO session VALUES ('ses_b', 'ses_a', '/p', 'Child', 1, 1)")
        put(db, "ses_b", "b1", 2, {"role": "user"}, text("task"))
        put(db, "ses_a", "a1", 2, {"role": "user"}, text("hi"), text("added") | {"synthetic": True})
        put(db, "ses_a", "a2", now(), {"role": "assistant"}, text("Hel"))
        assert history.take()["sessions"] == 2
        assert await history.said("ses_a") == ["hi"]
        state = {"status": "completed", "input": {"command": "false"}, "metadata": {"exit": 1}}
        tool = {"type": "tool", "tool": "bash", "callID": "c", "state": state}
        step = {"type": "step-finish", "tokens": TOKENS}
        db.execute("BEGIN")
        put(db, "ses_a", "a2", now(), answer(now()), text("Hello"), tool, step)
        db.execute("COMMIT")
        history.until(lambda rows: rows["ses_a"]["toolCalls"])
        # SQLite removes the log only if the last connection to close is one that writes.
        history.take(watch=False)
        history.hub.stop()
    history.hub.start()
    assert await history.said("ses_a") == ["hi", "Hello"]
    assert (await history.loaded("ses_a")).updates("tool_call_update")[0]["status"] == "failed"
    rows = history.rows()
    assert rows["ses_a"]["tokens"] == {"input": 5, "cacheRead": 7, "cacheWrite": 0, "output": 3}
    assert (rows["ses_a"]["title"], rows["ses_b"]["parent"]) == ("Title", "ses_a")
    history.remove("ses_b")
    assert history.take(path)["sessions"] == 0
    assert [file.name for file in path.parent.iterdir()] == ["opencode.db"]


async def test_only_one_generation_is_read(history, tmp_path):
    storage, at = tmp_path / "data/storage", w.START
    info = {"id": "ses_a", "directory": "/p", "title": "Old", "time": {"created": at}}
    w.write(storage / "session/project/ses_a.json", [info])
    w.write(storage / "message/ses_a/m1.json", [{"id": "m1", "role": "user"}])
    w.write(storage / "part/m1/p1.json", [text("hi")])
    assert history.take(storage.parent)["sessions"] == 1
    with closing(sqlite3.connect(storage.with_name("opencode.db"), isolation_level=None)) as db:
        db.executescript(f"{V1} CREATE TABLE session_v2 {SESSION};")
        for table in ("session", "session_v2"):
            db.execute(f"INSERT INTO {table} VALUES ('ses_a', NULL, '/p', 'New', ?, ?)", (at, at))
        put(db, "ses_a", "m1", at, {"role": "user"}, text("hi"))
        put(db, "ses_a", "left-behind", at, answer(at), text("old copy"))
        messages = [
            ("user", {"text": "hi"}),
            ("assistant", answer(at) | {"content": [text("yes")]}),
        ]
        for seq, (role, data) in enumerate(messages, 1):
            row = (f"m{seq}", role, seq, at, at, json.dumps(data))
            db.execute("INSERT INTO session_message VALUES (?, 'ses_a', ?, ?, ?, ?, ?)", row)
    history.take(storage.parent)
    assert await history.said("ses_a") == ["hi", "yes"]
    assert history.rows()["ses_a"]["tokens"]["output"] == 3
