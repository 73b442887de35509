"""Lists of a whole fleet, through real hubs: each row once, in pages that fit."""

import json
import random

import pytest

from acphub.protocol.limits import MAX_PAGE_BYTES, MIB
from acphub.store.records import Record
from acphub.store.store import open_store
from tests.support.processes import until

pytestmark = pytest.mark.lane


async def fill(hub, records):
    hub.stop()
    async with open_store(hub.home.database) as store:
        for record in records:
            await store.create(record).flush()
    hub.start()


async def pages(client, method, **params):
    """The ids on each page, which must fit."""
    while True:
        page = await client.call(method, **params)
        assert len(json.dumps(client.seen.pop(), separators=(",", ":"))) <= MAX_PAGE_BYTES
        yield [row["sessionId"] for row in page["sessions"]]
        if "nextCursor" not in page:
            return
        assert len(page["nextCursor"]) <= 33
        params["cursor"] = page["nextCursor"]


async def test_copies_on_peers_are_separate_rows_on_stable_pages(fleet):
    server, ada, bob = fleet.server(), fleet.hub(), fleet.hub()
    title = "x" * 400_000
    for hub in (ada, bob):
        rows = [
            Record(id=f"s{n}", cwd="/", title=title, created_at=1000 + n // 4) for n in range(24)
        ]
        await fill(hub, rows)
    ada.join(server.url, "ada", "read")
    bob.join(server.url, "bob")
    await until(lambda: bob.call("_acphub/status")["sessions"] == 48)
    everyone = {f"s{n}{at}" for n in range(24) for at in ("", "@ada")}
    client, owner = await bob.connect({"probe": False}), await ada.connect({"probe": False})

    waited = [ids async for ids in pages(client, "_acphub/wait", sessionIds=[*everyone])]
    assert sorted(waited[0] + waited[1]) == sorted(everyone)

    listing = pages(client, "session/list")
    first = await anext(listing)
    assert {"s23", "s23@ada"} <= set(first[:8])
    await owner.call("session/delete", sessionId="s23")
    await owner.call("_acphub/configure", sessionId="s0", name="changed")
    await until(lambda: bob.length("s23@ada") is None and bob.length("changed@ada") == 0)
    [second] = [ids async for ids in listing]
    assert sorted(first + second) == sorted(everyone)
    assert len(bob.acphub("ls", "--all", "--json").stdout.splitlines()) == 47


async def test_odd_rows_reach_peers(fleet):
    server, ada, bob = fleet.server(), fleet.hub(), fleet.hub()
    noise = random.Random(1).randbytes(2 * MIB).hex()
    secret_id = "sk-" + noise[:32]
    await fill(
        ada,
        [
            Record(id=noise[:MIB], cwd="/", title="long id"),
            Record(id=secret_id, cwd="/", title="secret id"),
            Record(id="a.b >*@bob\n", cwd="/", title="odd id"),
            Record(id="noisy", cwd="/", title=noise),
            # It fits a page until masking lengthens it.
            Record(id="huge", cwd="/", title="a://b:c@d " * 1000 + "x" * (MAX_PAGE_BYTES - 12_000)),
        ],
    )
    ada.join(server.url, "ada", "control")
    bob.join(server.url, "bob")
    await until(lambda: len(bob.rows()) == 5)
    rows = bob.rows()
    assert rows["a.b >*@bob\n@ada"]["title"] == "odd id"
    assert rows["noisy@ada"]["title"].startswith(noise[:1000])
    assert "title" not in rows["huge@ada"] and rows["huge@ada"]["omitted"]["bytes"] > MAX_PAGE_BYTES
    assert "title" in ada.call("_acphub/info", {"session": "huge"})["session"]
    assert secret_id not in str(rows)
    for session in [key for key, row in rows.items() if row.get("title", "").endswith(" id")]:
        assert bob.call("_acphub/queue", {"sessionId": session}) == {"turns": [], "running": None}
