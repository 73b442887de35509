import base64
import unicodedata
from random import Random

import pytest

from acphub.protocol.events import Noted, TurnEnded
from acphub.protocol.jsonrpc import ErrorObject, RpcError
from tests.search.library import answer, call, prompt, result, terminal, thought, update

TEXT = (
    "The WebSocket in src/acphub/hub/session.py calls getUserById and parseHTTPHeader, then "
    "load_config_file. Connection refused by 10.0.0.7:8080 at commit 9fceb02d0ae598e9. "
    "Größe café ΛΌΓΟΣ Ошибка 合計を確認してくださいjson 데이터베이스를 ภาษาไทย हिन्दी 🦀crab "
    "⏺done ⚠️careful "
    "\x1b[31merror\x1b[0m git push --force-with-lease NOT NEAR "
    + unicodedata.normalize("NFD", "データ.txt")
)


@pytest.mark.parametrize(
    ("query", "marked"),
    [
        ("websocket", ["WebSocket"]),
        ("socket", ["Socket"]),
        ("hub/session.py", ["hub/session.py"]),
        ("getuserbyid", ["getUserById"]),
        ("UserById", ["UserById"]),
        ("get_user_by_id", ["getUserById"]),
        ("http header", ["HTTP", "Header"]),
        ("config_file", ["config_file"]),
        ("loadConfigFile", ["load_config_file"]),
        ('"connection refused"', ["Connection refused"]),
        ("“connection refused”", ["Connection refused"]),
        ('"connection refused', ["Connection refused"]),
        ("refused connection", ["Connection", "refused"]),
        ("10.0.0.7:8080", ["10.0.0.7:8080"]),
        ("9fceb02", ["9fceb02d0ae598e9"]),
        ("refus*", ["refused"]),
        ("größe CAFE", ["Größe", "café"]),
        ("λόγος", ["ΛΌΓΟΣ"]),
        ("ОШИБКА", ["Ошибка"]),
        ("確認", ["確認"]),
        ("計", ["計"]),
        ("くださいjson", ["くださいjson"]),
        ("json", ["json"]),
        ("데이터베이스", ["데이터베이스"]),
        ("ไทย", ["ไทย"]),
        ("हिन्दी", ["हिन्द"]),
        ("データ", ["データ"]),
        ("crab", ["crab"]),
        ("done careful", ["done", "careful"]),
        ("error", ["error"]),
        ("--force-with-lease", ["force-with-lease"]),
        ("NOT NEAR", ["NOT", "NEAR"]),
        ('"refused connection"', None),
        ('"refus"', None),
        ("session.py/hub", None),
        ("認確", None),
        ("id_parse", None),
        ("header_get", None),
        ("websocket absent", None),
        ("websocket OR absent", None),
        ("words:websocket", None),
        ("->", None),
        ("", None),
    ],
)
async def test_query(library, query, marked):
    await library.add("s", answer(TEXT))
    assert library.marked(query) == ([marked] if marked else [])


async def test_any_text_is_a_query(library):
    await library.add("s", answer(TEXT))
    library.index()
    random = Random(5)
    pieces = [*"\"'*^:+-(){},\\%_ \0\n\ue000\u0301\u19b0𰀀合İ", "AND", "NEAR(", "the", "Web"]
    for _ in range(500):
        query = "".join(random.choices(pieces, k=random.randrange(12)))
        assert len(library.page(query).hits) <= 1
    assert library.page(" ".join(map(str, range(270)))).hits == []
    with pytest.raises(RpcError, match="limit is 1,000"):
        library.page("a" * 1001)


async def test_output_that_shows_once_a_calls_content_is_emptied(library):
    content = [{"type": "terminal", "terminalId": "t"}]
    await library.add("s", call("a", content=content, rawOutput=["word"]), update("a", content=[]))
    assert library.marked("word") == [["word"]]


async def test_each_kind_is_found_at_its_position(library):
    diff = {"type": "diff", "path": "/p/a.py", "oldText": "same\nancient", "newText": "same\nnovel"}
    attached = {"type": "resource", "resource": {"uri": "file:///a", "text": "enclosed"}}
    await library.add(
        "s",
        prompt("asked"),
        {"sessionUpdate": "user_message_chunk", "content": attached},
        thought("pondered"),
        call("a"),
        update("a", rawInput={"command": "first\ngrepped"}),
        terminal("a", "other "),
        call("b", "Edit", content=[diff]),
        terminal("a", "printed"),
        result("b", "replaced"),
        call("c", "Edit", content=[diff], status="completed"),
        call("d", rawOutput={"lines": ["one\nnested"]}),
        {
            "sessionUpdate": "plan",
            "entries": [{"content": "planned", "priority": "", "status": ""}],
        },
        answer("and so "),
        answer("replied"),
    )
    expected = {
        "asked": ("prompt", 0),
        "enclosed": ("prompt", 1),
        "pondered": ("thought", 2),
        "grepped": ("command", 4),
        "printed": ("output", 7),
        "replaced": ("output", 8),
        "ancient": ("output", 9),
        "novel": ("output", 9),
        "nested": ("output", 10),
        "planned": ("thought", 11),
        "replied": ("answer", 13),
    }
    for word, place in expected.items():
        assert [(hit.kind, hit.position) for hit in library.search(word)] == [place]
        assert library.marked(word) == [[word]]


async def test_snippet_is_where_the_words_are_closest(library):
    filler = "lorem ipsum dolor\n" * 100
    await library.add("s", answer(f"alpha {filler} beta {filler} alpha\n\tthen beta {filler}"))
    [hit] = library.search("alpha beta")
    assert hit.snippet.startswith("…") and hit.snippet.endswith("…") and len(hit.snippet) < 250
    assert hit.snippet[hit.marks[0][0] : hit.marks[1][1]] == "alpha then beta"


@pytest.mark.parametrize("size", [300_000, 2_000_000])
async def test_a_phrase_anywhere_in_long_output_is_one_hit(library, size):
    words = [f"w{number}" for number in range(size // 8)]
    await library.add("s", call("a"), result("a", " ".join(words)))
    library.index()
    for start in [*range(10_500, 10_800, 7), len(words) - 20]:
        phrase = " ".join(words[start : start + 20])
        [hit] = library.page(f'"{phrase}"').hits
        assert (hit.position, [hit.snippet[slice(*mark)] for mark in hit.marks]) == (1, [phrase])


async def test_base64_does_not_swell_the_index(library):
    noise = base64.b64encode(Random(1).randbytes(600_000)).decode()
    await library.add("s", call("a"), result("a", f"before {noise} after"))
    assert library.marked("after") == [["after"]]
    library.indexer.tidy()
    assert library.store.path.with_name("search.db").stat().st_size < 150_000


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("Straße", "STRASSE"),
        ("STRASSE", "straße"),
        ("ΟΔΟΣ", "οδος"),
        ("ﬁle", "file"),
        ("İstanbul", "istanbul"),
        ("ᲡᲐᲥᲐᲠᲗᲕᲔᲚᲝ", "საქართველო"),
    ],
)
async def test_case_is_folded_in_full(library, text, query):
    await library.add("s", answer(f"ßß ﬃ before {text} after ß"))
    assert library.marked(query) == [[text]]
    assert library.marked(f"after {query}") == [[text, "after"]]


@pytest.mark.parametrize("seed", range(5))
async def test_a_snippet_shows_where_the_words_meet(library, seed):
    random = Random(seed)
    apart = [random.choice(["test " * 30, "fails "]) + "ß filler " * 30 for _ in range(150)]
    apart.insert(random.randrange(100, 150), "here the test often fails ")
    await library.add("s", answer("".join(apart)))
    [hit] = library.search("fails test")
    assert "here the test often fails" in hit.snippet


async def test_titles_and_errors_are_found(library):
    error = ErrorObject(-32603, "Internal error", {"details": "quota exhausted"})
    notes = [Noted("the agent exited", "warning"), Noted("the policy was set", "info")]
    journal = await library.add("a", prompt("hello"), TurnEnded("t", error=error), *notes)
    await library.add("b", prompt("Fix the wombat and more"), title="Fix the wombat")
    await library.add("empty", title="Only a row")

    def found(query, **params):
        return [(hit.session_id, hit.kind, hit.position) for hit in library.search(query, **params)]

    assert found("quota") == [("a", "error", 1)]
    assert (found("exited"), found("policy")) == ([("a", "error", 2)], [])
    assert found("wombat") == [("b", "prompt", 0)]
    assert found("wombat", kinds=["title"]) == [("b", "title", 0)]
    assert found("row") == [("empty", "title", 0)]
    for title in ("Numbat", "Quokka"):
        journal.record.title = title
        journal.save()
        await journal.flush()
        assert found(title) == [("a", "title", 0)]
    assert found("numbat") == []
