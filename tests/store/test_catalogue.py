import json
import random

import pytest

from acphub.protocol.jsonrpc import RpcError
from acphub.protocol.limits import KIB, MAX_PAGE_BYTES, MIB
from acphub.store import catalogue, pages
from acphub.store.catalogue import Filter
from acphub.store.records import Record
from acphub.store.store import open_store


@pytest.fixture
async def store(tmp_path):
    async with open_store(tmp_path / "store.db") as store:
        yield store


async def add(store, *records):
    journals = [store.create(record) for record in records]
    await journals[-1].flush()
    return journals


def listed(store, cursor=None, **only):
    page, cursor = catalogue.list_page(store.db, Filter(**only), cursor)
    assert len(page.array()) <= MAX_PAGE_BYTES
    assert cursor is None or len(cursor) <= 33
    return json.loads(bytes(page.array())), cursor


async def test_a_list_that_fits_is_in_order_of_activity(store):
    times = {"a": (1, 30), "b": (2, 10), "c": (3, 20)}
    await add(
        store,
        *(Record(id=i, cwd=f"/{i}", created_at=c, updated_at=u) for i, (c, u) in times.items()),
    )
    rows, cursor = listed(store)
    assert ([row["sessionId"] for row in rows], cursor) == (["a", "c", "b"], None)
    assert [row["sessionId"] for row in listed(store, cwd=["/b"])[0]] == ["b"]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
async def test_changes_between_pages_make_no_other_row_skip_or_repeat(store, seed):
    rng = random.Random(seed)
    records = [
        Record(id=f"s{n}", cwd="/", title="t" * rng.randrange(2 * MIB), created_at=rng.randrange(4))
        for n in range(40)
    ]
    journals = await add(store, *records)
    found, cursor = listed(store)
    assert found[0]["_meta"]["acphub"]["createdAt"].endswith(".003Z")
    while cursor:
        changed, gone = rng.sample([j for j in journals if not j.removed], 2)
        changed.record.updated_at += 10**6
        changed.save()
        await store.remove(gone)
        rows, cursor = listed(store, cursor)
        found += rows
    ids = [row["sessionId"] for row in found]
    assert len(ids) == len(set(ids))
    assert set(ids) >= {journal.record.id for journal in journals if not journal.removed}


async def test_the_latest_rows_page_in_order_of_activity(store):
    title = "t" * 5 * MIB
    await add(store, *(Record(id=str(n), cwd="/", title=title, updated_at=n % 3) for n in range(6)))
    found, cursor = [], None
    while not found or cursor:
        page, cursor = catalogue.latest(store.db, Filter(), cursor, 5)
        found.append([row["sessionId"] for row in json.loads(bytes(page.array()))])
    assert found == [["5", "2"], ["4", "1"], ["3", "0"]]


async def test_a_row_larger_than_a_page_goes_as_a_stub(store):
    await add(store, Record(id="é" * MIB, cwd="/" * MIB, title="t" * 14 * MIB))
    [stub], _ = listed(store)
    assert (stub["sessionId"], stub["cwd"]) == ("é" * 2 * KIB, "/" * 4 * KIB)
    assert "title" not in stub
    assert stub["_meta"]["acphub"]["omitted"]["reason"] == "too_large"


def test_a_cursor_that_was_not_given_is_refused():
    good = pages.Key(5, pages.digest("a")).cursor()
    assert pages.Key.parse(good) == (5, pages.digest("a"))
    for bad in ("", "é", "abc", good[:-1], good + "A", "B" + good[1:], "A" * 32, "A" * 400):
        with pytest.raises(RpcError, match="cursor"):
            pages.Key.parse(bad)


def test_any_reply_pages_by_bytes_with_at_least_one_row():
    rows = [(pages.Key(n, pages.digest(str(n))), b'"%s"' % (b"x" * 5 * MIB * n)) for n in (1, 3, 2)]
    sizes, cursor = [], None
    while not sizes or cursor:
        reply = pages.reply("rows", rows, cursor)
        sizes.append([len(row) // (5 * MIB) for row in json.loads(bytes(reply["rows"]))])
        cursor = reply.get("nextCursor")
    assert sizes == [[3], [2], [1]]


async def test_a_watcher_gets_each_change_and_removal_once(store):
    first, second = await add(store, Record(id="a", cwd="/"), Record(id="b", cwd="/"))
    revision = store.revision
    first.save()
    await store.remove(second)
    changed = catalogue.changed_since(store.db, revision)
    assert (changed.keys, changed.removed) == ([first.key], ["b"])
    assert changed.revision == store.revision
    assert catalogue.changed_since(store.db, changed.revision).rows == []
