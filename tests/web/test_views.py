import html
import random
import re

import pytest

from acphub.protocol import events
from acphub.protocol.jsonrpc import RpcError
from acphub.protocol.updates import update_line
from acphub.store.records import Record
from acphub.store.store import open_store
from acphub.web.render import pieces
from acphub.web.view import deck, requests, views, windows
from tests.conversation.test_fold import call, chunk, update


class Session:
    def __init__(self, store):
        self.journal = store.create(Record(id="s", cwd="/"))
        self.db = store.db
        self.views = views.Views(store.db)

    async def add(self, *parts):
        self.journal.append(
            [
                update_line("s", p) if isinstance(p, dict) else events.event_line("s", p)
                for p in parts
            ]
        )
        await self.journal.flush()

    def ask(self, kind, **fields):
        request = kind(session_id="s", **fields)
        return self.views.answer(requests.Job(request, self.journal.key))

    def text(self, card):
        return self.ask(requests.Text, position=card["position"], last=card["last"])["text"]


@pytest.fixture
async def store(tmp_path):
    async with open_store(tmp_path / "db") as store:
        yield store


@pytest.fixture
async def session(store):
    return Session(store)


def title_of(card):
    return re.search('class="title">([^<]*)', card["html"])[1]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
async def test_windows_in_either_direction_have_every_item_once(session, seed, monkeypatch):
    monkeypatch.setattr(windows, "_FIRST_STEP_BYTES", 600)
    monkeypatch.setattr(windows, "WINDOW_BYTES", 6000)
    rng, texts, running = random.Random(seed), [], []
    for step in range(120):
        parts = [call(f"t{step}", title=f"t{step}")]
        running.append(f"t{step}")
        for n in range(rng.choice([0, 1, 3, 40])):
            texts.append(f"<{step}.{n}>")
            parts.append(chunk(texts[-1]))
            if running and rng.random() < 0.3:
                parts.append(update(running.pop(rng.randrange(len(running))), status="completed"))
        await session.add(*parts)
    await session.add(*(update(id, status="completed") for id in running), events.TurnEnded("1"))

    backward = [session.ask(requests.Window)]
    while backward[0]["start"]:
        backward.insert(0, session.ask(requests.Window, before=backward[0]["start"]))
    forward = [session.ask(requests.Window, start=0)]
    while "live" not in forward[-1]:
        forward.append(session.ask(requests.Window, start=forward[-1]["end"]))

    for pages in (backward, forward):
        assert len(pages) > 5
        cards = [card for page in pages for card in page["cards"]]
        calls = [card for card in cards if card["isCall"]]
        assert [title_of(card) for card in calls] == [f"t{step}" for step in range(120)]
        assert all('data-status="completed"' in card["html"] for card in calls)
        assert "".join(session.text(card) for card in cards if "body" in card) == "".join(texts)


async def test_a_delta_renders_only_the_end_of_an_open_fence(session, monkeypatch):
    await session.add(chunk("```python\n"), *[chunk("x = 1\n")] * 50_000)
    window = session.ask(requests.Window)
    (card,) = window["cards"]
    assert card["position"] == 0 and card["body"]["first"] > 50
    rendered = []
    monkeypatch.setattr(pieces, "section_html", lambda section: rendered.append(section) or "")
    await session.add(chunk("y = 2\n"))
    changes = session.ask(requests.Next, live=window["live"], position=window["end"])
    (section,) = rendered
    assert section.fence.language == "python" and section.text.endswith("x = 1\ny = 2\n")
    assert changes["cards"][0]["body"]["first"] == card["body"]["total"] - 1


async def test_a_folded_thought_sends_only_its_row(session):
    await session.add(chunk("First.\n\n", "agent_thought_chunk"))
    window = session.ask(requests.Window)
    await session.add(chunk("Newest words", "agent_thought_chunk"))
    folded = session.ask(requests.Next, live=window["live"], position=1)["cards"][0]
    assert "body" not in folded and "Newest words" in folded["html"]
    await session.add(chunk(".", "agent_thought_chunk"))
    unfolded = session.ask(requests.Next, live=window["live"], position=2, unfolded=[0])
    assert "<p>Newest words.</p>" in unfolded["cards"][0]["body"]["pieces"][0]


async def test_a_reader_that_is_far_behind_or_out_of_step_starts_again(session):
    live = session.ask(requests.Window)["live"]
    await session.add(*(call(str(n)) for n in range(500)))
    assert session.ask(requests.Next, live=live, position=0) == {"lost": True}
    live = session.ask(requests.Window)["live"]
    assert session.ask(requests.Next, live=live, position=3) == {"lost": True}


async def test_an_endless_message_is_several_cards(session, monkeypatch):
    monkeypatch.setattr(deck, "MAX_CHARACTERS", 300_000)
    monkeypatch.setattr(windows, "MAX_CHARACTERS", 300_000)
    texts = [f"{n} " + "word " * 2000 for n in range(300)]
    await session.add(*map(chunk, texts))
    pages = [session.ask(requests.Window)]
    while pages[0]["start"]:
        pages.insert(0, session.ask(requests.Window, before=pages[0]["start"]))
    assert len(pages) > 3
    assert "".join(session.text(card) for page in pages for card in page["cards"]) == "".join(texts)


async def test_a_large_result_comes_in_parts_and_a_hit_is_found_in_it(session):
    result = "".join(f"line {n}\n" for n in range(200_000))
    await session.add(
        call("t", kind="execute"),
        *(call(str(n), status="completed") for n in range(5)),
        update("t", status="completed", rawOutput=result),
    )
    window = session.ask(requests.Window, around=6)
    assert window["target"] == 0
    assert len(str(window)) < 10_000 and "line 199999" in window["cards"][0]["html"]
    body = session.ask(requests.Body, position=0, find=["LINE 123456"])
    assert "line 123456" in body["pieces"][0] and len(str(body)) < 20_000
    earlier = session.ask(requests.Body, position=0, before=body["first"])
    assert earlier["first"] + len(earlier["pieces"]) == body["first"]


async def test_positions_past_the_end(session):
    await session.add(chunk("only"))
    assert session.ask(requests.Window, around=999)["target"] == 0
    assert session.ask(requests.Window, start=999)["cards"] == []
    with pytest.raises(RpcError, match="No item begins at position 999"):
        session.ask(requests.Body, position=999)


async def test_the_list_puts_waiting_first_and_filters(store):
    for n, (status, more) in enumerate(
        [
            ("idle", {"title": "100% sure"}),
            ("waiting", {}),
            ("running", {"agent": "pi", "title": "Größe [ПРИВЕТ]^* 合計"}),
            ("closed", {"title": "1000 sure", "agent": "codex"}),
            ("idle", {"parent": "s0", "title": "child"}),
            ("waiting", {"parent": "s0"}),
        ]
    ):
        record = Record(id=f"s{n}", cwd="/", status=status, created_at=n, updated_at=n, **more)
        await store.create(record).flush()

    def listed(**fields):
        reply = views.Views(store.db).answer(requests.Job(requests.Sessions(**fields)))
        assert reply["agents"] == ["codex", "pi"] and len(reply["waiting"]) == 2
        return re.sub(r"\D", "", str([row.session_id for row in reply["rows"]])), reply["total"]

    assert listed() == ("51230", 5)
    assert listed(offset=2, limit=2) == ("23", 5)
    assert listed(offset=4) == ("0", 5)
    assert listed(text="100%") == ("0", 1)
    assert listed(text="CHILD") == ("4", 1)
    assert listed(text="gRÖßE [привет]^* 合") == ("2", 1)
    assert listed(text="ö*e") == listed(text="1_0") == ("", 0)
    assert listed(status="idle") == ("0", 1)
    assert listed(agent="pi") == ("2", 1)


def all_calls(session):
    """Each call's title and status, as a page that scrolls up from the end comes to show them."""
    pages = [session.ask(requests.Window)]
    while pages[0]["start"]:
        pages.insert(0, session.ask(requests.Window, before=pages[0]["start"]))
    cards = [card for page in pages for card in page["cards"] if card["isCall"]]
    fresh = [session.ask(requests.Card, position=card["position"]) for card in cards]
    return [(title_of(card), re.search('data-status="(.*?)"', card["html"])[1]) for card in fresh]


@pytest.mark.parametrize("call_id", ["slow", 'é"\\'])
async def test_a_call_that_ends_long_after_it_began_is_one_card(session, call_id):
    await session.add(call(call_id, title="slow", status="in_progress"))
    for n in range(100):
        await session.add(call(f"t{n}", title="quick", status="completed"), chunk("x" * 40_000))
    window = session.ask(requests.Window)
    await session.add(update(call_id, status="completed", rawOutput="found"))
    (changed,) = session.ask(requests.Next, live=window["live"], position=window["end"])["cards"]
    assert (changed["position"], title_of(changed)) == (0, "slow")
    assert all_calls(session) == [("slow", "completed")] + [("quick", "completed")] * 100
    assert session.ask(requests.Window, around=201)["target"] == 0


async def test_a_call_whose_updates_repeat_its_output_is_one_card(session, monkeypatch):
    monkeypatch.setattr(windows, "MAX_SEARCH_BYTES", 1_000_000)
    await session.add(call("t", title="build", status="in_progress"))
    for n in range(0, 3000, 20):
        await session.add(update("t", rawOutput="a line of output\n" * n))
    await session.add(update("t", status="completed"), chunk("Built."))
    assert all_calls(session) == [("build", "completed")]


def output(call_id, text):
    return update(call_id, _meta={"terminal_output_delta": {"data": text}})


@pytest.mark.parametrize("between", [1, 100, 400], ids=["near", "in sight", "megabytes"])
@pytest.mark.parametrize("status", ["completed", "in_progress"])
async def test_an_update_after_a_calls_end_goes_to_its_card(session, status, between):
    await session.add(call("t", title="serve", status=status), output("t", "up\n"))
    await session.add(events.TurnEnded("1"))
    for n in range(between):
        await session.add(chunk("x" * 9000, messageId=str(n)))
    window = session.ask(requests.Window)
    await session.add(output("t", "down\n"), update("t", status="failed"))
    (live,) = session.ask(requests.Next, live=window["live"], position=window["end"])["cards"]
    assert live["position"] == 0 and session.text(live) == "up\ndown\n"

    session.views = views.Views(session.db)
    assert all_calls(session) == [("serve", "failed")]
    session.views = views.Views(session.db)
    hit = session.ask(requests.Window, around=window["end"])
    assert hit["target"] == 0 and session.text(hit["cards"][0]) == "up\ndown\n"


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
async def test_late_updates_and_reused_ids_give_the_cards_of_an_editor(session, seed, monkeypatch):
    monkeypatch.setattr(windows, "_FIRST_STEP_BYTES", 600)
    monkeypatch.setattr(windows, "WINDOW_BYTES", 6000)
    rng, outputs, latest = random.Random(seed), [], {}
    for step in range(300):
        call_id, chance = f"t{rng.randrange(40)}", rng.random()
        if call_id not in latest or chance < 0.2:
            latest[call_id] = len(outputs)
            outputs.append("")
            await session.add(call(call_id, status="completed"))
        elif chance < 0.6:
            outputs[latest[call_id]] += f"<{step}>"
            await session.add(output(call_id, f"<{step}>"))
        else:
            await session.add(chunk("words") if chance < 0.95 else events.TurnEnded(str(step)))

    pages = [session.ask(requests.Window, start=0)]
    while "live" not in pages[-1]:
        pages.append(session.ask(requests.Window, start=pages[-1]["end"]))
    session.views = views.Views(session.db)
    backward = [session.ask(requests.Window)]
    while backward[0]["start"]:
        backward.insert(0, session.ask(requests.Window, before=backward[0]["start"]))
    for each in (pages, backward):
        calls = [card for page in each for card in page["cards"] if card["isCall"]]
        assert list(map(session.text, calls)) == outputs


async def test_a_hit_opens_where_its_words_stand_together(session):
    filler = "Some alpha and other words.\n\n" * 2000
    await session.add(chunk(f"{filler}The gamma of alpha beta.\n\n{filler}"))
    window = session.ask(requests.Window, around=0, find=["alpha", "Beta", "gamma"])
    assert "gamma" in window["cards"][0]["body"]["pieces"][0]


async def test_an_export_comes_in_parts_and_has_subagents_and_long_lines(session, store):
    line = "".join(f"<{n}>" for n in range(3000))
    diff = {"type": "diff", "path": "/a.txt", "newText": line}
    await session.add(call("slow", title="slow", status="in_progress", content=[diff]))
    for n in range(300):
        await session.add(chunk("word " * 400, messageId=str(n)))
    await session.add(update("slow", status="completed"))
    child = store.create(Record(id="child", cwd="/", parent="s"))
    child.append([update_line("child", chunk("From the subagent"))])
    await child.flush()
    parts = [session.ask(requests.Export)]
    while "nextCursor" in parts[-1]:
        parts.append(session.ask(requests.Export, cursor=parts[-1]["nextCursor"]))
    page = "".join(part["html"] for part in parts)
    assert len(parts) > 2 and re.findall('data-status="(.*?)" *>', page) == ["completed"]
    assert line in html.unescape(re.sub("<.*?>|\n", "", page))
    assert 'id="/s/child"' in page and "From the subagent" in page


@pytest.mark.parametrize("size", [1, 3, 200])
async def test_windows_of_the_list_by_project_join_up(store, size):
    for n in range(12):
        record = Record(id=f"s{n}", cwd=f"/p{n % 3}", created_at=n, updated_at=n, archived=n == 9)
        record.status = "running" if n == 0 else "idle"
        if n == 4:
            record.cwd, record.project = "/worktree", "/p1"
        await store.create(record).flush()
    lines = []
    for offset in range(0, 20, size):
        request = requests.Sessions(by_project=True, folded=["/p2"], offset=offset, limit=size)
        reply = views.Views(store.db).answer(requests.Job(request))
        lines += [getattr(line, "session_id", None) or line.project for line in reply["rows"]]
    assert " ".join(lines) == "s0 /p2 /p1 s10 s7 s4 s1 /p0 s6 s3"
    assert (reply["total"], reply["lines"]) == (11, 10)
