"""`search` and `usage` through a real hub."""

import base64
import csv
import io
import json
import sqlite3
import sys
from contextlib import closing
from datetime import datetime
from functools import partial

import psutil
import pytest

from acphub.protocol.events import TurnStarted
from tests.search.library import answer, fill, json_lines, prompt, used
from tests.support.processes import command_of, until
from tests.support.raw import Failed
from tests.support.scripted_agent import steps

NOON = int(datetime.fromisoformat("2026-10-01T12:00Z").timestamp() * 1000)
DAY = 86_400_000


def found(hub, *arguments, **options):
    return json_lines(hub.acphub("search", "--json", "--wait", *arguments, **options))


def workers(hub):
    return [p for p in psutil.Process(hub.pid).children() if "search.worker" in str(command_of(p))]


async def test_a_running_turn_is_searchable_and_a_removed_session_is_not(hub):
    client = await hub.connect()
    session = await client.new({"name": "mine"})
    turn = client.start(
        session, steps(["say", "a kanga"], ["gate", "go"], ["say", "roo \x1b]0;hopped\a"])
    )
    await client.hear("a kanga")
    assert [hit["snippet"] for hit in found(hub, "kanga", "--in", "answer")] == ["a kanga"]
    hub.open_gate("go")
    await client.result(turn)

    [hit] = found(hub, "kangaroo")
    assert (hit["sessionId"], hit["name"], hit["kind"]) == (session, "mine", "answer")
    entry = await client.call("_acphub/read", sessionId=session, position=hit["position"])
    assert b"a kanga" in base64.b64decode(entry["data"])
    assert "answer: a kangaroo \\x1b]0;hopped\\x07\n" in hub.acphub("search", "kangaroo").stdout

    assert hub.acphub("rm", session).returncode == 0
    assert found(hub, "kangaroo") == []
    assert not any(b"angaroo" in file.read_bytes() for file in hub.home.root.glob("search.db*"))
    assert "No hits" in hub.acphub("search", "kangaroo").stderr


@pytest.mark.slow
async def test_the_worker_comes_unasked_and_goes_when_done(hub):
    await fill(hub, {"id": "s", "entries": [prompt("wombat")]})
    await until(lambda: workers(hub))
    await until(lambda: not workers(hub))
    reply = hub.call("_acphub/search", {"query": "wombat", "wait": 0})
    assert (len(reply["hits"]), reply.get("behind"), workers(hub)) == (1, None, [])


@pytest.mark.slow
async def test_it_says_when_it_is_behind(hub):
    await fill(hub, {"id": "s", "entries": [prompt("early")]})
    assert len(found(hub, "early")) == 1
    with closing(sqlite3.connect(hub.home.root / "search.db")) as blocker:
        blocker.execute("BEGIN IMMEDIATE")
        client = await hub.connect()
        await client.prompt(await client.new(), "early again")
        done = hub.acphub("search", "early")
        assert done.stdout.count("prompt:") == 1 and "Still indexing 1 session" in done.stderr
        assert hub.call("_acphub/usage", {"wait": 0})["behind"]["messages"]
    assert len(found(hub, "early", "--in", "prompt")) == 2


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only on Linux, which has prlimit")
async def test_a_full_disk_is_reported_and_indexing_goes_on_afterwards(hub):
    await fill(hub, {"id": "s", "entries": [prompt(" ".join(map(str, range(200_000))))]})
    limit = partial(psutil.Process(hub.pid).rlimit, psutil.RLIMIT_FSIZE)
    limit((200_000, psutil.RLIM_INFINITY))
    done = hub.acphub("search", "--wait", "199999")
    assert "Indexing has stopped" in done.stderr and "Indexing has stopped" in hub.log()
    limit((psutil.RLIM_INFINITY, psutil.RLIM_INFINITY))
    assert len(found(hub, "199999")) == 1


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["deleted", "garbled", "garbled while stopped"])
async def test_a_lost_index_is_made_anew(hub, fault):
    await fill(hub, {"id": "s", "entries": [prompt("wombat")]})
    assert len(found(hub, "wombat")) == 1
    path = hub.home.root / "search.db"
    if "stopped" in fault:
        hub.stop()
    path.unlink() if fault == "deleted" else path.write_bytes(b"garbage!" * 9000)
    if "stopped" in fault:
        hub.start()
    assert len(found(hub, "wombat")) == 1


@pytest.mark.slow
async def test_filters_limits_and_errors_over_the_network(hub):
    def session(number, **record):
        turn = [TurnStarted("t", "me", at=NOON + number * DAY), prompt("word"), answer("word")]
        return {"id": f"session-{number}", "entries": turn, **record}

    here = str(hub.home.root.parent)
    await fill(hub, session(0, cwd=here, name="zero"), session(1, agent="pi"), session(2))
    token = hub.call("_acphub/tokens/create", {"name": "reader", "readOnly": True})["token"]
    remote = {"ACPHUB_URL": hub.url.replace("http", "ws"), "ACPHUB_TOKEN": token, "TZ": "UTC"}

    def numbers(*arguments):
        hits = found(hub, "word", *arguments, env=hub.environment | remote)
        return "".join(sorted(hit["sessionId"][-1] for hit in hits))

    assert numbers("-n", "0") == "001122" and len(numbers("-n", "4")) == 4
    assert numbers("--folder", ".") == numbers("--session", "zero") == "00"
    assert numbers("--agent", "pi", "--in", "prompt") == "1"
    assert numbers("--since", "2026-10-02", "--until", "2026-10-02") == "11"
    assert numbers("--since", "2026-10-02T12:00:01") == "22"
    assert "There are more" in hub.acphub("search", "word", "-n", "1").stderr

    for wrong in (["--since", "soon"], ["--since", "9" * 30 + "d"], ["--since=1d", "--until=2d"]):
        done = hub.acphub("search", "word", *wrong)
        assert done.returncode == 2 and "--since" in done.stderr
    assert "several sessions" in hub.acphub("search", "word", "--session", "session-").stderr
    with pytest.raises(Failed, match="limit"):
        await (await hub.connect()).call("_acphub/search", query="x", limit=0)


@pytest.mark.slow
async def test_usage_as_a_table_json_and_csv(hub):
    await fill(
        hub,
        {"id": "a", "title": "=cmd|'x'\x1b[2J", "entries": [used(NOON, "small", input=1200)]},
        {"id": "b", "entries": [used(NOON + DAY // 2, "claude-opus-4-5", input=5000, output=7)]},
    )
    done = hub.acphub("usage", "--by", "model", "--wait")
    assert [line.split() for line in done.stdout.splitlines()[1:]] == [
        ["claude-opus-4-5", "1", "5,000", "7", "5,007", "$0.03"],
        ["small", "1", "1,200", "1,200", "unpriced"],
        ["total", "2", "6,200", "7", "6,207", "$0.03+"],
    ]
    assert "No price for small." in done.stderr
    tokens = {"input": 6200, "cacheRead": None, "cacheWrite": None, "output": 7}
    done = hub.acphub("usage", "--json", "--timezone", "America/Lima", "--until", "2026-10-01")
    priced = {"sessions": 2, "tokens": tokens, "cost": 0.025175, "unpriced": 1200}
    assert json.loads(done.stdout) == {"day": "2026-10-01", **priced}
    rows = csv.DictReader(io.StringIO(hub.acphub("usage", "--csv", "--by", "session").stdout))
    assert [(row["title"], row["total"], row["cost"]) for row in rows] == [
        ("", "5007", "0.025175"),
        ("'=cmd|'x'\\x1b[2J", "1200", ""),
    ]
    assert "IANA" in hub.acphub("usage", "--timezone", "Mars").stderr
