"""After `rm`, the text is in no file."""

from random import Random

import pytest

from acphub.history import erasing
from acphub.store.batches import Packed
from acphub.store.search import index
from tests.search.library import answer, call, fill, prompt, result
from tests.support.scripted_agent import steps

SECRET = "zqxsecretvjk"


def files_with(folder, *traces):
    files = [file for file in folder.rglob("*") if file.is_file()]
    return sorted(file.name for file in files if any(t in file.read_bytes() for t in traces))


async def session_with_the_secret_everywhere(hub):
    client = await hub.connect()
    session = await client.new()
    edit = call("c", SECRET, kind="edit", locations=[{"path": f"/{SECRET}"}])
    await client.result(client.start(session, steps(["say", SECRET], ["update", edit])))
    await client.call("session/set_title", sessionId=session, title=SECRET)
    assert SECRET in hub.acphub("search", "--wait", SECRET).stdout
    assert SECRET in hub.acphub("send", session, f'[["exit", 3, "{SECRET}"]]').stderr
    assert files_with(hub.home.root, SECRET.encode())
    return client, session


async def test_rm_returns_when_no_file_has_the_text(hub, tmp_path):
    await fill(hub, {"id": "kept", "entries": [prompt("a kept word")]})
    _, session = await session_with_the_secret_everywhere(hub)
    hub.acphub("rm", session, check=True)
    hub.acphub("backup", "copy", check=True)
    for folder in (hub.home.root, tmp_path / "copy"):
        assert files_with(folder, SECRET[3:].encode()) == []
    assert "kept" in hub.acphub("search", "kept").stdout


async def test_a_stop_right_after_an_editor_s_delete_leaves_no_text(hub):
    client, session = await session_with_the_secret_everywhere(hub)
    await client.call("session/delete", sessionId=session)
    hub.stop()
    assert files_with(hub.home.root, SECRET[3:].encode()) == []
    assert index.index_path(hub.home.database).exists()


async def test_an_index_that_is_not_purged_by_the_stop_is_deleted(library):
    journal = await library.add("s", prompt(SECRET))
    library.index()
    erasing.drop_unpurged_index(library.store)
    assert index.index_path(library.store.path).exists()
    await library.store.remove(journal)
    erasing.drop_unpurged_index(library.store)
    assert [*library.store.path.parent.glob("search.db*")] == []


async def test_a_new_command_is_found_before_a_purge_has_ended(library):
    journal = await library.add("gone", prompt(SECRET), call("c", SECRET))
    library.index()
    await library.store.remove(journal)
    await library.add("new", result("c", "a quokka"))
    library.indexer.discover()
    for _ in index.TIERS:
        library.indexer.step()
    assert library.indexer.backlog().purging
    assert len(library.page("quokka").hits) == 1
    assert library.search(SECRET) == []


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
async def test_rows_that_grew_and_moved_leave_nothing_behind(library, monkeypatch, seed):
    """Uncompressed, so that any remnant can be seen."""
    monkeypatch.setattr(
        Packed,
        "of",
        lambda batch, level=0: Packed(batch.count, len(batch.data), batch.plain, batch.data),
    )
    random, store, journals = Random(seed), library.store, {}
    for _ in range(1500):
        name = f"{random.randrange(200):03}"
        mark = f"q{name}q "
        journal = journals[name] = await library.add(
            name, answer(mark * random.choice([5, 90, 2000]))
        )
        journal.record.title = mark * random.randrange(1, 33)
        journal.save()
    gone = random.sample(sorted(journals), 70)
    for name in gone:
        await store.remove(journals[name])
    assert await store.upkeep.tidy_now()
    data = store.path.read_bytes()
    assert [name for name in gone if f"q{name}q".encode() in data] == []
