import pytest

from acphub.protocol.events import TurnStarted
from acphub.protocol.jsonrpc import RpcError
from acphub.store.search import find
from tests.search.library import answer, call, prompt, result


def ids(hits):
    return [hit.session_id for hit in hits]


async def test_messages_come_first_and_then_the_best_match(library):
    filler = " filler" * 20
    await library.add("together", answer(f"flaky test{filler}"))
    await library.add("apart", answer(f"test{filler} flaky"))
    await library.add("diluted", answer(f"test{filler * 20} flaky"))
    await library.add("tool", call("a"), result("a", "flaky test flaky test"))
    for number in range(10):
        await library.add(f"other{number}", answer(filler))
    assert ids(library.search("flaky test")) == ["together", "apart", "diluted", "tool"]


async def test_starts_of_words_match_only_if_no_whole_word_does(library):
    await library.add("longer", answer("testing"))
    assert ids(library.search("test")) == ["longer"]
    await library.add("whole", answer("test"))
    assert ids(library.search("test")) == ["whole"]
    assert sorted(ids(library.search("test*"))) == ["longer", "whole"]


async def test_filters(library):
    def turn(at):
        return [TurnStarted("t", "me", at=at), prompt("word")]

    await library.add("a", *turn(1000), agent="codex", cwd="/srv/app")
    await library.add("b", *turn(2000), agent="claude", cwd="/srv/app/sub")
    await library.add("c", *turn(3000), agent="codex", cwd="/srv/app-2")
    await library.add("d", call("x", "word"), cwd="/w%", created_at=4000)

    def found(**params):
        return "".join(sorted(ids(library.search("word", **params))))

    assert found() == found(folder="/") == "abcd"
    assert found(agent="codex") == "ac"
    assert found(folder="/srv/app") == found(folder="/srv/app/") == "ab"
    assert found(folder="/w%") == found(kinds=["command"]) == found(since=4000) == "d"
    assert found(since=2000, until=3000) == found(session="b") == "b"
    assert found(agent="codex", folder="/srv/app") == "a"
    assert found(kinds=["answer", "output"]) == found(agent="' OR 1 --") == ""


@pytest.mark.parametrize("query", ["common", "commo"])
async def test_paging_reaches_every_hit_once(library, monkeypatch, query):
    monkeypatch.setattr(find, "WINDOW", 10)
    entries = [
        entry
        for number in range(30)
        for entry in (answer("common " + "x " * (number % 7)), call(str(number), "common"))
    ]
    await library.add("s", *entries)
    library.index()
    positions, cursor = [], None
    while not positions or cursor:
        page = library.page(query, limit=7, cursor=cursor)
        positions += [hit.position for hit in page.hits]
        cursor = page.next_cursor
    assert sorted(positions[:30]) == [*range(0, 60, 2)]
    assert sorted(positions[30:]) == [*range(1, 60, 2)]
    with pytest.raises(RpcError, match="cursor"):
        library.page(query, cursor="nonsense")
