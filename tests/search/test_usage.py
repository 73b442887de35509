from collections import Counter
from datetime import datetime
from random import Random
from zoneinfo import ZoneInfo

import pytest

from acphub.protocol.jsonrpc import RpcError
from acphub.protocol.rows import Tokens
from acphub.store import usage
from tests.search.library import used

# The clocks go back in Europe two days later.
START = int(datetime.fromisoformat("2026-10-23T00:00Z").timestamp() * 1000)
DAY = 86_400_000


@pytest.mark.parametrize("zone", ["UTC", "Europe/Paris", "Asia/Kathmandu"])
async def test_every_grouping_adds_up(library, monkeypatch, zone):
    monkeypatch.setattr(usage, "_PAGE_BYTES", 900)
    random, facts = Random(zone), []
    for _ in range(150):
        number, at = random.randrange(9), START + random.randrange(12 * DAY)
        day = datetime.fromtimestamp(at / 1000, ZoneInfo(zone)).date().isoformat()
        model, count = random.choice(["big", "small", None]), random.randrange(1000)
        fact = {"day": day, "month": day[:7], "model": model, "session": f"s{number}"}
        fact |= {"agent": [None, "codex"][number % 2], "project": f"/p{number % 3}"}
        facts.append((fact, count))
        event = used(at, model, output=count)
        await library.add(fact["session"], event, agent=fact["agent"], cwd=fact["project"])
        if random.random() < 0.1:
            library.index()

    for by in [*([name] for name in fact), ["day", "model"], ["month", "session", "agent"]]:
        expected = Counter()
        for fact, count in facts:
            expected[tuple(fact[name] for name in by)] += count
        rows, cursor = [], None
        while not rows or cursor:
            page = library.usage(*by, timezone=zone, cursor=cursor)
            rows, cursor = rows + page.rows, page.next_cursor
        fields = [name.replace("session", "session_id") for name in by]
        found = {tuple(getattr(row, f) for f in fields): row.tokens.output for row in rows}
        assert (found, len(rows)) == (expected, len(expected))
        assert (page.total.sessions, page.total.tokens) == (9, Tokens(output=expected.total()))


async def test_filters_and_unknown_counts(library):
    await library.add("a", used(START, input=1, cache_read=0), agent="codex", cwd="/x", title="A")
    await library.add("b", used(START + DAY, input=10, output=5), agent="pi", cwd="/y")

    assert library.usage().total.tokens == Tokens(11, 0, None, 5)
    for only_a in ({"agent": "codex"}, {"folder": "/x"}, {"session": "a"}, {"until": START + DAY}):
        [row] = library.usage("session", "day", **only_a).rows
        assert (row.session_id, row.title, row.tokens) == ("a", "A", Tokens(1, 0))
    assert library.usage(since=START + DAY).total.tokens == Tokens(10, None, None, 5)
    assert library.usage("day", agent="nobody").rows == []
    with pytest.raises(RpcError, match="IANA"):
        library.usage("day", timezone="../Mars")


async def test_absurd_events_spoil_nothing(library):
    await library.add("s", used(10**30, input=10**30), used(-5, input=-7), used(START, output=3))
    rows = library.usage("day", timezone="UTC").rows
    assert {row.day: row.tokens.output for row in rows}["2026-10-23"] == 3
