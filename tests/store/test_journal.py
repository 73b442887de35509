import asyncio
import random

import pytest

from acphub.protocol.events import Noted, event_line
from acphub.protocol.limits import MIB
from acphub.store.batches import Packed, batches_of, read_batches
from acphub.store.database import open_reader, value_of
from acphub.store.records import Record
from acphub.store.store import open_store


def line(number, size=20):
    return b'{"n":%d,"pad":"%s"}\n' % (number, b"x" * size)


def read_from(journal, position):
    lines = []
    while batch := journal.read(position):
        assert batch.position == position
        assert len(batch.data) <= MIB or batch.count == 1
        lines += batch.lines()
        position = batch.end
    return lines


@pytest.fixture
def path(tmp_path):
    return tmp_path / "store.db"


async def test_readers_see_only_what_is_committed(path):
    async with open_store(path) as store:
        journal = store.create(Record(id="s", cwd="/"))
        journal.append([line(0)])
        assert journal.read(0) is None
        await journal.flush()
        assert read_from(journal, 0) == [line(0)]


@pytest.mark.parametrize("seed", range(5))
async def test_every_position_reads_back_through_packing_and_reopening(path, seed):
    rng = random.Random(seed)
    written = {"a": [], "b": []}
    for _ in range(3):
        async with open_store(path) as store:
            journals = {n: store.open(n) or store.create(Record(id=n, cwd="/")) for n in written}
            journals["a"].listeners.add(lambda: None)
            for _ in range(60):
                name = rng.choice("ab")
                journal, lines = journals[name], written[name]
                sizes = rng.choices([1, 300, 90_000, 2 * MIB], [60, 30, 9, 1], k=rng.randint(1, 9))
                new = [line(len(lines) + index, size) for index, size in enumerate(sizes)]
                lines += new
                if rng.random() < 0.1:
                    for batch in batches_of(new):
                        journal.append_packed(Packed.of(batch))
                else:
                    journal.append(new)
                if rng.random() < 0.3:
                    await journal.flush()
                    start = rng.randrange(len(lines))
                    assert read_from(journal, start) == lines[start:]
                if rng.random() < 0.05:
                    await store.upkeep.tidy_now()
            for name, journal in journals.items():
                await journal.flush()
                assert read_from(journal, 0) == written[name]
                assert journal.size == sum(map(len, written[name]))


async def test_upkeep_merges_and_shrinks_and_keeps_the_source_offset(path):
    async with open_store(path) as store:
        journal = store.create(Record(id="s", cwd="/"))
        for number in range(400):
            journal.source = number
            journal.append([line(number, 20_000)])
        journal.append([event_line("s", Noted("hello", "info"))])
        await journal.flush()
        await store.upkeep.tidy_now()
        assert value_of(store.db, "SELECT count(*) FROM batches") == 8
        assert sum(file.stat().st_size for file in path.parent.iterdir()) < 2 * MIB
        key = journal.key
    assert [batch.plain for batch in read_batches(open_reader(path), key)] == [True] * 7 + [False]
    async with open_store(path) as store:
        assert (store.open("s").source, store.open("s").end) == (399, 401)


async def test_removal_leaves_no_trace_in_the_files(path):
    async with open_store(path) as store:
        journal = store.create(Record(id="s", cwd="/", title="tell-tale"))
        journal.append([b'"%s"\n' % (b"tell-tale " * 50_000), b'"tell-tale"\n'])
        await journal.flush()
        journal.append([line(1)])
        await store.remove(journal)
        assert store.open("s") is None
        await store.upkeep.tidy_now()
        assert not any(b"tell-tale" in file.read_bytes() for file in path.parent.iterdir())
        again = store.create(Record(id="s", cwd="/"))
        assert (again.end, again.key) == (0, journal.key + 1)


async def test_a_failing_job_spares_those_committed_with_it(path):
    async with open_store(path) as store:
        jobs = [
            lambda db: db.execute("INSERT INTO memos VALUES ('a', 1)").fetchall(),
            lambda db: db.execute("INSERT INTO memos VALUES ('b', 2); SELECT nonsense").fetchall(),
            lambda db: db.execute("INSERT INTO memos VALUES ('c', 3)").fetchall(),
        ]
        outcomes = await asyncio.gather(*map(store.write, jobs), return_exceptions=True)
        assert [isinstance(outcome, Exception) for outcome in outcomes] == [False, True, False]
        assert [store.memo(key) for key in "abc"] == [1, None, 3]


async def test_the_end_is_found_by_size(path):
    async with open_store(path) as store:
        journal = store.create(Record(id="s", cwd="/"))
        for _ in range(50):
            journal.append([line(0, 983)] * 20)
        await journal.flush()
        assert len(line(0, 983)) == 1000
        found = [journal.position_of_last(size) for size in (0, 5000, 730_000, 10**9)]
        assert found == [1000, 995, 270, 0]
