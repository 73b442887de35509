"""What survives a kill or a power cut, and what streaming costs.

A copy of an open store's folder is what a kill at that moment would leave.
"""

import asyncio
import contextlib
import errno
import fcntl
import itertools
import os
import random
import shutil
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest

from acphub.protocol.limits import MIB
from acphub.store.backup import copy_store
from acphub.store.database import value_of
from acphub.store.records import Process, Record
from acphub.store.store import open_store
from acphub.system import platforms
from tests.store.test_journal import line, read_from
from tests.support.processes import until

_copies = itertools.count()


@pytest.fixture
def path(tmp_path):
    (tmp_path / "live").mkdir()
    return tmp_path / "live" / "store.db"


def killed(path):
    folder = path.parent.with_name(f"killed-{next(_copies)}")
    shutil.copytree(path.parent, folder, ignore=shutil.ignore_patterns("*-shm"))
    return folder / path.name


def segments(path):
    return list(path.parent.glob("*-append-*"))


async def found_in(path, name="s"):
    async with open_store(path) as store:
        journal = store.open(name)
        return journal and (read_from(journal, 0), journal.source, journal.record.title)


async def created(store, name="s"):
    journal = store.create(Record(id=name, cwd="/"))
    await journal.flush()
    return journal


@contextlib.asynccontextmanager
async def writer_held(store):
    """No transaction commits inside this block."""
    started, go = threading.Event(), threading.Event()
    holding = asyncio.create_task(store.write(lambda db: (started.set(), go.wait())))
    await until(started.is_set)
    try:
        yield
    finally:
        go.set()
        await holding


async def test_streamed_lines_commit_without_the_database_and_survive_a_kill(path):
    async with open_store(path) as store:
        journal = await created(store)
        async with writer_held(store):
            for number in range(3):
                journal.source = number
                journal.append([line(number)])
                await journal.commit()
            journal.record.title = "soon"
            journal.save_soon()
            await journal.commit()
            assert await found_in(killed(path)) == ([line(n) for n in range(3)], 2, "soon")
        await until(lambda: b"soon" in value_of(store.db, "SELECT row FROM sessions"))
    assert [file.name for file in path.parent.iterdir()] == [path.name]


@pytest.mark.parametrize("size", [10, 3 * MIB])
async def test_lines_commit_with_their_transaction_or_not_at_all(path, size):
    async with open_store(path) as store:
        journal, other = await created(store), await created(store, "other")
        journal.append([line(0, size)])
        await journal.commit()
        async with writer_held(store):
            journal.source, journal.record.title = 1, "ended"
            journal.append([line(1)])
            journal.save()
            await asyncio.sleep(0)
            journal.append([line(2)])
            other.append([line(0)])
            await other.commit()
            assert journal.committed == 1
            early = killed(path)
        await journal.commit()
        late = killed(path)
    leftovers = {file: file.read_bytes() for file in segments(early)}
    for _ in range(2):
        assert await found_in(early) == ([line(0, size)], 0, None)
        assert await found_in(early, "other") == ([line(0)], 0, None)
        for (
            file,
            data,
        ) in leftovers.items():  # As if the recovery was killed before it deleted them.
            file.write_bytes(data)
    assert await found_in(late) == ([line(0, size), line(1), line(2)], 1, "ended")


@pytest.mark.parametrize("seed", range(4))
async def test_a_kill_or_a_backup_at_any_moment_has_all_that_was_committed(path, seed):
    rng, lines, title = random.Random(seed), [], None
    async with open_store(path) as store:
        journal = await created(store)
        for step in range(40):
            sizes = rng.choices([1, 300, 40_000, MIB], [60, 30, 8, 2], k=rng.randint(1, 5))
            new = [line(len(lines) + index, size) for index, size in enumerate(sizes)]
            lines += new
            journal.source = step
            journal.append(new)
            if rng.random() < 0.3:
                journal.record.title = title = str(step)
                rng.choice([journal.save, journal.save_soon])()
            await rng.choices([journal.commit, journal.flush, store.upkeep.tidy_now], [20, 1, 1])[
                0
            ]()
            start = rng.randrange(len(lines))
            assert read_from(journal, start) == lines[start:]
            if step % 10 == 9:
                async with writer_held(store):
                    copy, backup = killed(path), path.parent.with_name(f"{step}.db")
                    copy_store(path, backup, lambda *_: None)
                assert await found_in(copy) == await found_in(backup) == (lines, step, title)


async def test_a_torn_log_gives_its_whole_entries(path):
    async with open_store(path) as store:
        journal = await created(store)
        for number in range(3):
            journal.append([line(number)])
            await journal.commit()
        cut, zeroed = killed(path), killed(path)
    [segment] = segments(cut)
    segment.write_bytes(segment.read_bytes()[:-1])
    [segment] = segments(zeroed)
    segment.write_bytes(segment.read_bytes().replace(line(1), bytes(len(line(1)))))
    assert (await found_in(cut))[0] == [line(0), line(1)]
    assert (await found_in(zeroed))[0] == [line(0)]


async def test_what_the_log_refuses_goes_to_the_database(path, monkeypatch):
    def half_written(descriptor, data, offset, write=os.pwrite):
        write(descriptor, data[:60], offset)
        raise OSError(errno.ENOSPC, "No space left on device")

    async with open_store(path) as store:
        journal = await created(store)
        for number in range(3):
            with monkeypatch.context() as patch:
                if number == 1:
                    patch.setattr(os, "pwrite", half_written)
                journal.append([line(number)])
                await journal.commit()
        assert (await found_in(killed(path)))[0] == [line(n) for n in range(3)]


async def test_a_power_cut_costs_at_most_two_seconds(path, monkeypatch):
    """The disk has of each file only what it held when its last sync began."""
    synced, named = {}, set()

    def sync_file(descriptor):
        for file in [path.parent, *path.parent.iterdir()]:
            if os.path.samestat(file.stat(), os.fstat(descriptor)):
                if file.is_dir():
                    named.update(each.name for each in file.iterdir())
                else:
                    synced[file.name] = file.read_bytes()

    monkeypatch.setattr(platforms, "sync_file", sync_file)
    async with open_store(path) as store:
        await store.upkeep.tidy_now()
        synced[path.name] = Path(shutil.copy(path, path.parent.with_name("db"))).read_bytes()
        journal, times = await created(store), []
        while not times or times[-1] < times[0] + 3:
            journal.append([line(len(times))])
            if len(times) == 10:
                journal.record.title = "saved"
                journal.save()
            await journal.commit()
            times.append(time.monotonic())
            await asyncio.sleep(0.02)
        disk = {name: synced[name] for name in named & synced.keys()}
    for name, data in disk.items():
        (path.parent.parent / name).write_bytes(data)
    lines, _, title = await found_in(path.parent.with_name(path.name))
    assert lines == [line(number) for number in range(len(lines))]
    assert (title, times[-1] - times[len(lines) - 1] < 2) == ("saved", True)


def test_macos_is_asked_to_empty_the_drives_cache(monkeypatch):
    asked = []
    monkeypatch.setattr(platforms, "IS_LINUX", False)
    monkeypatch.setattr(fcntl, "fcntl", lambda *arguments: asked.append(arguments))
    platforms.sync_file(7)
    assert asked == [(7, 51)]


@pytest.mark.skipif(sys.platform != "linux", reason="only on Linux")
async def test_streaming_writes_little_more_than_its_own_bytes(path):
    async with open_store(path) as store:
        journal = await created(store)
        await store.upkeep.tidy_now()
        before = psutil.Process().io_counters().write_chars
        for number in range(1500):
            journal.append([line(number, 200)])
            await journal.commit()
        await store.upkeep.tidy_now()
        assert psutil.Process().io_counters().write_chars - before < 2 * journal.size


async def test_a_reader_of_the_database_is_given_the_tail(path):
    async with open_store(path) as store:
        journal = await created(store)
        journal.append([line(0), line(1), line(2)])
        await journal.commit()
        assert (await journal.tail_from(1)).lines() == [line(1), line(2)]
        journal.append([line(3, 2 * MIB)])
        await journal.commit()
        assert await journal.tail_from(0) is None
        assert value_of(store.db, "SELECT sum(count) FROM batches") == 4


@pytest.mark.parametrize("seed", range(8))
async def test_the_source_is_the_latest_through_kills_and_saves(path, seed):
    choose, source = random.Random(seed), 0
    async with open_store(path) as store:
        await created(store)
    for life in range(6):
        async with open_store(path) as store:
            journal = store.open("s")
            assert journal.source == source
            journal.record.run.process = journal.record.run.process or Process("keeper", {})
            journal.save()
            for step in range(choose.randrange(4)):
                await journal.commit()
                journal.source = source = choose.randrange(1000)
                if choose.random() < 0.5:
                    journal.append([line(life * 10 + step)])
                else:
                    choose.choice([journal.save, journal.save_soon])()
            await journal.commit()
            path = killed(path) if choose.random() < 0.5 else path
