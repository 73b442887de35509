import shutil
from random import Random

import pytest

from acphub.protocol.events import TurnEnded, TurnStarted
from acphub.store.search import index, indexer, passages
from tests.search.library import answer, call, prompt, result, terminal, thought, used


def index_bytes(library):
    return b"".join(path.read_bytes() for path in library.store.path.parent.glob("search.db*"))


@pytest.mark.parametrize("seed", range(6))
async def test_words_are_found_wherever_chunks_passes_and_passages_end(library, monkeypatch, seed):
    monkeypatch.setattr(passages, "PASSAGE_CHARACTERS", 2000)
    random = Random(seed)
    entries, expected = [], {}
    for number in range(8):
        kind = ["prompt", "thought", "output", "answer"][number % 4]
        if kind == "output":
            entries.append(call(str(number)))
        words = [f"w{number}x{n}z" for n in range(random.choice([3, 600]))]
        text, owners = " ".join(words), []
        while len(owners) < len(text):
            piece = text[len(owners) : len(owners) + random.choice([1, 3, 9, 40, 300])]
            owners += [len(entries)] * len(piece)
            makers = {"prompt": prompt, "thought": thought, "answer": answer}
            entries.append(makers[kind](piece) if kind in makers else terminal(str(number), piece))
            if random.random() < 0.1:
                entries.append({"sessionUpdate": "usage_update", "used": 1, "size": 2})
        for n in random.sample(range(len(words) - 1), min(25, len(words) - 1)):
            expected[f"{words[n]} {words[n + 1]}"] = (kind, owners[text.index(words[n])])
    while entries:
        count = random.choice([1, 2, 30])
        await library.add("s", *entries[:count])
        library.index()
        del entries[:count]
    for phrase, place in expected.items():
        assert [(hit.kind, hit.position) for hit in library.page(f'"{phrase}"').hits] == [place]


async def test_a_pass_does_not_join_separate_messages(library):
    for entries in (
        [answer("frag")],
        [answer("ment")],
        [TurnEnded("t"), TurnStarted("u", "me", at=77)],
        [answer("next")],
        [call("a")],
        [answer("last")],
    ):
        await library.add("s", *entries)
        library.index()
    assert [[hit.snippet for hit in library.search(w)] for w in ("fragment", "next", "last")] == [
        ["fragment"],
        ["next"],
        ["last"],
    ]
    assert library.search('"frag"') == []
    assert library.search("next")[0].at == 77


async def test_long_tool_output_parts_messages_as_short_output_does(library):
    for size in (1, 9000):
        during = [call("a"), answer("jo"), result("a", "x" * size), answer("ined")]
        between = [call("b", "x" * size), answer("two"), result("c", "x" * size), answer("three")]
        await library.add(str(size), *during, *between)
    for word in ("joined", "two", "three"):
        assert [hit.snippet for hit in library.search(word)] == [word, word]


async def test_output_that_each_update_repeats_is_indexed_once(library):
    lines = [f"line{number}" for number in range(300)]
    updates = [result("a", "\n".join(lines[: n + 1]), "in_progress") for n in range(len(lines))]
    await library.add("s", call("a"), *updates[:150])
    library.index()
    await library.add("s", *updates[150:])
    assert len(library.search("line7")) == len(library.search("line299")) == 1
    with index.reading(library.store.path) as db:
        assert db.execute("SELECT count(*) FROM passages").get == 3


async def test_messages_of_all_sessions_are_indexed_before_the_rest(library):
    for name in "ab":
        await library.add(name, thought("word"), answer("word"))
    library.indexer.discover()
    library.indexer.step()
    assert [hit.kind for hit in library.page("word").hits] == ["answer", "answer"]
    backlog = library.indexer.backlog()
    assert (backlog.sessions, backlog.sizes[0], backlog.sizes[1] > 0) == (2, 0, True)
    library.indexer.step(usage_first=True)
    assert (backlog.usage > 0, library.indexer.backlog().usage) == (True, 0)


async def test_lines_added_to_an_indexed_session_are_found(library):
    await library.add("other", answer("early"))
    await library.store.upkeep.tidy_now()
    await library.add("s", prompt("first"))
    library.index()
    await library.add("s", answer("second"))
    await library.store.upkeep.tidy_now()
    assert [hit.position for hit in library.search("second")] == [1]


async def test_a_damaged_batch_is_named_and_the_rest_is_indexed(library):
    for word in ("before", "broken", "after"):
        await library.add("s", answer(f"{word} " * 50_000, messageId=word))
        await library.store.upkeep.tidy_now()
    await library.store.write(
        lambda db: db.execute("UPDATE batches SET data = x'00' WHERE position = 1").fetchall()
    )
    assert [len(library.search(word)) for word in ("before", "broken", "after")] == [1, 0, 1]
    assert "Positions 1 to 1 of session 's'" in library.indexer.warnings[0]


@pytest.mark.parametrize("passes", [1, 12])
async def test_removal_leaves_no_trace(library, monkeypatch, passes):
    monkeypatch.setattr(indexer, "_PURGE_STEP_PAGES", 2)
    for number in range(passes):
        filler = " ".join(f"w{number}x{n}" for n in range(3000))
        await library.add("kept", prompt(filler), call(str(number), filler))
        entries = [prompt("qsecretq"), call(str(number), "zprivatez"), used(5, "hidden", input=1)]
        gone = await library.add("gone", *entries)
        library.index()
    traces = (b"secretq", b"privatez", b"hidden")
    assert all(trace in index_bytes(library) for trace in traces)

    await library.store.remove(gone)
    assert library.page("qsecretq").hits == []
    library.index()
    assert not any(trace in index_bytes(library) for trace in traces)
    assert library.usage("model").rows == []
    assert len(library.search("w0x7")) == 2


async def test_an_index_that_does_not_fit_its_store_is_replaced(library, tmp_path):
    await library.add("s", answer("early"))
    await library.store.upkeep.tidy_now()
    (tmp_path / "older").mkdir()
    older = shutil.copy(library.store.path, tmp_path / "older/acphub.db")
    assert index.prepare(library.store.path, "test")
    await library.add("s", prompt("late"))
    library.index()
    assert not index.prepare(library.store.path, "test")

    library.indexer.tidy()
    for content in (index.index_path(library.store.path).read_bytes(), b"x" * 5000):
        index.index_path(older).write_bytes(content)
        assert index.prepare(older, "test")
        with index.reading(older) as db:
            assert db.execute("SELECT count(*) FROM passages").get == 0
    assert index.prepare(library.store.path, "another store")
