"""Long sessions, live streams, links, search and the list."""

import asyncio
import base64
import re
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest
from playwright.sync_api import expect

from acphub.protocol.updates import update_line
from acphub.store.records import Record
from acphub.store.store import open_store
from acphub.stress.demo.commands import BigList
from acphub.stress.workloads import MARKER
from acphub.web.view.views import MAX_LIVE_WINDOWS
from bench.browser.driving import submit
from tests.conversation.test_fold import call, chunk, update
from tests.web.browser.conftest import PHONE, alter_replies, choose, until
from tests.web.test_render import HOSTILE

pytestmark = pytest.mark.lane

# Scrolls to one end as a reader would, and gathers the numbers that pass, and the most nodes.
WALK = """async ([selector, direction, goal, within = selector]) => {
  const box = document.querySelector(selector);
  const seen = new Set();
  let nodes = 0;
  for (const end = Date.now() + 60000; Date.now() < end; ) {
    const { textContent } = document.querySelector(within);
    const numbers = [...textContent.matchAll(/№(\\d+)\\./g)].map((match) => Number(match[1]));
    if (numbers.some((n, i) => i && n !== numbers[i - 1] + 1)) throw new Error(`${numbers}`);
    for (const number of numbers) seen.add(number);
    nodes = Math.max(nodes, box.querySelectorAll("*").length);
    if (numbers.includes(goal)) break;
    box.scrollBy(0, direction * box.clientHeight * 1.5);
    await new Promise(requestAnimationFrame);
    await new Promise(requestAnimationFrame);
  }
  return [seen.size, nodes];
}"""


def updates(*parts):
    return [["update", part] for part in parts]


@pytest.fixture(scope="module")
def long_session(hub):
    """300 numbered messages between tool calls, each of which ends three messages later."""
    parts = []
    for n in range(300):
        parts += [call(f"t{n}", title=f"tool {n}"), chunk(f"№{n}. " + "Some words. " * 12)]
        parts += [update(f"t{n - 3}", status="completed", rawOutput=f"result{n - 3}x")] * (n >= 3)
    session_id = hub.script(*updates(*parts))
    hub.wait(session_id)
    return session_id


def test_scrolling_passes_every_item_once_and_keeps_few(visit, long_session):
    page = visit(f"/s/{long_session}")
    expect(page.locator(".turn-end")).to_be_in_viewport()
    for direction, goal in ((-1, 0), (1, 299)):
        seen, nodes = page.evaluate(WALK, [".transcript", direction, goal])
        assert seen == 300 and nodes < 3000
    titles = page.locator(".tool .title").all_text_contents()
    assert len(set(titles)) == len(titles) and "Tool call" not in titles


def test_loading_earlier_cards_does_not_move_the_text(visit, long_session):
    page = visit(f"/s/{long_session}")
    expect(page.locator(".turn-end")).to_be_in_viewport()
    first, top = page.evaluate(
        """() => {
          document.querySelector(".transcript").scrollTop = 0;
          const card = document.querySelector(".message");
          return [card.id, card.getBoundingClientRect().top];
        }"""
    )
    expect(page.locator(".message").first).not_to_have_id(first)
    assert page.locator(f"#{first}").bounding_box()["y"] == pytest.approx(top, abs=1.5)
    page.get_by_label("Go to the latest").click()
    expect(page.locator(".turn-end")).to_be_in_viewport()


def test_search_jumps_to_a_hit_in_a_folded_result(visit, long_session):
    page = visit()
    alter_replies(page, "_acphub/search", {"hits": [], "behind": {"percent": 7}})
    page.keyboard.press("Control+k")
    page.keyboard.type("result123x\n")
    page.get_by_label("Kind of text").select_option("output")
    expect(page.get_by_text("The index is 7% built.")).to_be_visible()
    alter_replies(page, "_acphub/search", {})
    expect(page.locator(".hits small")).to_have_text([re.compile("· output ·")])
    page.locator(".hits a").click()
    expect(page.locator("[data-target] .title")).to_have_text("tool 123")
    expect(page.locator("[data-target] .body .output").last).to_be_in_viewport()
    assert page.evaluate("[...CSS.highlights.get('found')].map(String)") == ["result123x"]


def test_a_message_has_a_link_and_its_code_copies_whole(visit, hub):
    code = "".join(f"value_{n} = {n}\n" for n in range(2000))
    step = "1. Install:\n\n   ```sh\n   pip install it\n   ```\n\n"
    session_id = hub.script(*updates(chunk(f"{step}Then:\n\n```python\n{code}```\n")))
    hub.wait(session_id)
    page = visit(f"/s/{session_id}", permissions=["clipboard-read", "clipboard-write"])

    def copied(control):
        page.evaluate("navigator.clipboard.writeText('')")
        control.press("Enter")
        while not (text := page.evaluate("navigator.clipboard.readText()")):
            page.wait_for_timeout(20)
        return text

    page.goto(copied(page.locator(".message.agent").get_by_text("Link")))
    expect(page.locator("[data-target] p").first).to_be_in_viewport()
    buttons = page.locator(".message.agent .code-bar button")
    assert [copied(buttons.first), copied(buttons.last)] == ["pip install it\n", code]


def test_a_large_result_loads_as_it_is_read(visit, hub):
    output = "".join(f"№{n}.\n" for n in range(2500))
    page = visit(f"/s/{hub.script(*updates(call('t', status='completed', rawOutput=output)))}")
    page.locator(".tool summary").click()
    expect(page.locator(".tool .piece").first).to_be_visible()
    assert "№2499." not in page.locator(".tool .body").text_content()
    assert page.evaluate(WALK, [".tool .body", 1, 2499])[0] == 2500


def test_a_fence_that_streamed_in_bursts_reads_back_whole(visit, hub):
    lines = [f"x = '№{n}.'  # {'words ' * 8}\n" for n in range(1200)]
    actions = [["say", "```python\n"]]
    for start, end in pairwise([0, 3, 70, 71, 700, 760, 1200]):
        actions += [["gate", f"line{end - 1}"], ["say", "".join(lines[start:end])]]
    page = visit(f"/s/{hub.script(*actions)}")
    for last in (2, 69, 70, 699, 759, 1199):
        hub.open_gate(f"line{last}")
        expect(page.locator(".message.agent .s", has_text=f"№{last}.")).to_be_in_viewport()
    seen, nodes = page.evaluate(WALK, [".transcript", -1, 0])
    assert seen == 1200 and nodes < 2000


def test_the_live_thinking_row_shows_the_newest_words_and_folds_away(visit, hub):
    session_id = hub.demo()
    page = visit(f"/s/{session_id}")
    submit(hub, session_id, "/reasoning 5000 hold=600")
    page.locator(".thought[data-live] summary").click()
    expect(page.locator(".thought .piece p").last).to_contain_text(MARKER)
    expect(page.locator(".thought .piece p").last).to_be_in_viewport()
    page.locator(".thought summary").click()
    expect(page.locator(".thought .piece")).to_have_count(0)
    expect(page.locator(".thought summary")).to_have_text(re.compile(f"^Thinking.*{MARKER}$"))
    page.get_by_label("Stop the turn").click()
    expect(page.locator(".thought .title")).to_have_text("Thought")


def test_a_reader_who_scrolled_up_is_left_there(visit, hub):
    session_id = hub.demo("/help", "/help")
    page = visit(f"/s/{session_id}")
    expect(page.locator(".turn-end").last).to_be_in_viewport()
    page.locator(".transcript").evaluate("(box) => { box.scrollTop = 0; }")
    submit(hub, session_id, "/fence 20000 batch=1000")
    hub.wait(session_id)
    expect(page.locator(".status")).to_have_text("Idle")
    expect(page.locator(".message.user").first).to_be_in_viewport()
    page.get_by_label("Go to the latest").click()
    expect(page.locator(".cards").get_by_text("Emitted 20000 deltas")).to_be_in_viewport()
    expect(page.locator(".code.continued").last).to_contain_text(MARKER)


def test_a_reader_keeps_place_and_text_when_the_renderer_forgets_the_page(visit, hub):
    before = 500
    lines = [f"№{n}. {'words ' * 16}\n\n" for n in range(before + 200)]
    first, rest = ["say", "".join(lines[:before])], ["say", "".join(lines[before:])]
    session_id = hub.script(first, ["gate", "forgotten"], rest)
    page = visit(f"/s/{session_id}")
    answer = page.locator(".message.agent")
    expect(answer.get_by_text(f"№{before - 1}.")).to_be_in_viewport()
    page.locator(".transcript").evaluate("(box) => box.scrollBy(0, -300)")
    expect(page.get_by_label("Go to the latest")).to_be_visible()
    line = answer.get_by_text(f"№{before - 8}.")
    top = line.evaluate("(line) => line.getBoundingClientRect().top")
    for _ in range(MAX_LIVE_WINDOWS):
        hub.call("_acphub/view/window", {"sessionId": session_id})
    hub.open_gate("forgotten")
    expect(answer.get_by_text(f"№{before}.")).to_be_attached()
    now = answer.evaluate(
        """(card, text) => [...card.querySelectorAll("p")]
          .find((line) => line.textContent.startsWith(text)).getBoundingClientRect().top""",
        f"№{before - 8}.",
    )
    assert now == pytest.approx(top, abs=5)
    assert page.evaluate(WALK, [".transcript", 1, before + 199, ".message.agent"])[0] > 200


def test_a_call_from_far_back_is_finished_in_place(visit, hub):
    others = [call(str(n), status="completed") for n in range(30)]
    session_id = hub.script(
        *updates(call("slow", status="in_progress"), *others),
        ["gate", "slow"],
        *updates(update("slow", status="failed", rawOutput="it broke")),
    )
    page = visit(f"/s/{session_id}")
    expect(page.locator(".tool")).to_have_count(31)
    page.reload()
    expect(page.locator(".tool")).to_have_count(31)
    hub.open_gate("slow")
    expect(page.locator(".tool").first).to_contain_text("it broke")
    expect(page.locator(".tool")).to_have_count(31)


def test_an_update_to_a_call_that_has_ended_shows_in_its_card(visit, hub):
    late = update("t", _meta={"terminal_output_delta": {"data": "It has stopped."}})
    session_id = hub.script(
        *updates(call("t", status="completed"), chunk("It runs.")), ["gate", "late"], *updates(late)
    )
    page = visit(f"/s/{session_id}")
    page.locator(".tool summary").click()
    expect(page.locator(".tool .body")).to_have_text("No details")
    hub.open_gate("late")
    expect(page.locator(".tool .body")).to_contain_text("It has stopped.")
    page.reload()
    expect(page.locator(".tool .preview")).to_have_text(["It has stopped."])


def test_a_result_that_is_megabytes_after_its_call_joins_it(visit, hub):
    noise = {"sessionUpdate": "session_info_update", "_meta": {"padding": "x" * 600_000}}
    between = [call("other", status="completed"), *[noise] * 8, chunk("Meanwhile."), noise]
    ending = update("slow", status="failed", rawOutput="it broke")
    session_id = hub.script(*updates(call("slow"), *between, ending, chunk("The end.")))
    hub.wait(session_id)
    page = visit(f"/s/{session_id}")
    expect(page.locator(".tool .title")).to_have_text(["slow", "other"])
    expect(page.locator(".tool").first).to_contain_text("it broke")


def test_hostile_text_runs_and_loads_nothing(visit, hub):
    text = "\n\n".join(HOSTILE)
    session_id = hub.script(
        *updates(
            {"sessionUpdate": "session_info_update", "title": text},
            chunk(text),
            call("t", title=text, kind="execute", rawOutput=text),
            {"sessionUpdate": "hologram", "html": text},
        )
    )
    page = visit(f"/s/{session_id}")
    page.locator(".unknown summary", has_text="hologram").click()
    expect(page.locator(".unknown .body")).to_contain_text("<script>alert(1)</script>")
    expect(page.locator(".message.agent")).to_contain_text("<script>alert(1)</script>")
    expect(page.locator("main :is(script, img, iframe, svg, style, [onerror])")).to_have_count(0)


def test_an_export_stands_alone(browser, hub, tmp_path):
    path = tmp_path / "session.html"
    path.write_text(hub.acphub("export", hub.demo("hello"), "--format", "html").stdout)
    with browser.new_context(java_script_enabled=False, offline=True) as context:
        page = context.new_page()
        page.goto(path.as_uri())
        expect(page.locator(".preview ins").first).to_have_css("display", "block")
        page.locator(".thought summary").first.click()
        expect(page.locator(".thought .piece").first).to_be_visible()


def test_a_long_list_holds_few_rows_and_works_by_keyboard(visit, empty_hub):
    empty_hub.stop()
    with ThreadPoolExecutor() as pool:  # This thread runs Playwright's loop.
        pool.submit(empty_hub.fill, BigList(count=3000, size=400)).result()
    empty_hub.start()
    page = visit(hub=empty_hub)
    expect(page.locator("#count")).to_have_text("3,000")
    page.locator("#sessions").evaluate("(box) => { box.scrollTop = box.scrollHeight; }")
    expect(page.locator("#sessions [aria-posinset='3000']")).to_be_in_viewport()
    assert page.locator("#sessions li").count() < 60
    page.keyboard.press("Control+k")
    page.keyboard.type("session 1234")
    expect(page.locator("#sessions li")).to_have_count(1)
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("Session 1234")
    phone = visit(hub=empty_hub, **PHONE)
    expect(phone.locator("#count")).to_have_text("3,000")
    phone.locator("#sessions").evaluate("(box) => { box.scrollTop = 54 * 998; }")
    row = phone.locator("#sessions [aria-posinset='1000']")
    row.tap()
    phone.get_by_label("All sessions").tap()
    expect(row).to_be_in_viewport()


def test_every_subagent_is_in_the_menu_and_the_export(visit, empty_hub):
    async def fill():
        async with open_store(empty_hub.home.database) as store:
            await store.create(Record(id="parent", cwd="/")).flush()
            for n in range(30):
                child = store.create(Record(id=f"c{n}", cwd="/", title=f"№{n}", parent="parent"))
                child.append([update_line(f"c{n}", chunk(f"Report {n}."))])
                await child.flush()

    empty_hub.stop()
    with ThreadPoolExecutor() as pool:
        pool.submit(asyncio.run, fill()).result()
    empty_hub.start()
    page = visit("/s/parent", empty_hub)
    choose(page, "Subagents")
    expect(page.get_by_role("dialog").get_by_role("link")).to_have_count(30)
    page.get_by_role("link", name="№29").click()
    expect(page.locator(".message")).to_contain_text("Report 29.")
    exported = empty_hub.acphub("export", "parent", "--format", "html").stdout
    assert len(re.findall(r"Report \d+", exported)) == 30


# Where a line is in the whole text, by its number, and where it is on the screen.
TOP_LINE = """() => {
  const box = document.querySelector(".transcript").getBoundingClientRect();
  const lines = [...document.querySelectorAll(".message.agent p")];
  const line = lines.find((each) => each.getBoundingClientRect().bottom > box.top);
  return [Number(line.textContent.match(/\\d+/)), line.getBoundingClientRect().top];
}"""
# Down by about a page. Where it can, it stops in the margin between two pieces.
PAGE_DOWN = """() => {
  const box = document.querySelector(".transcript");
  const top = box.getBoundingClientRect().top;
  const tops = [...box.querySelectorAll(".piece")].map((p) => p.getBoundingClientRect().top - top);
  box.scrollBy(0, (tops.find((each) => each > 100 && each < 700) ?? 570) - 2);
}"""
LOADED_BELOW = """() => {
  const piece = [...document.querySelectorAll(".message.agent .piece")].at(-1);
  return piece.getBoundingClientRect().bottom > innerHeight + 700;
}"""


@pytest.fixture(scope="module")
def long_answer(hub):
    """One message of 3,000 numbered paragraphs, of which one has three words together."""
    lines = [f"№{n}. An amber word, and then some more of the usual.\n\n" for n in range(3000)]
    lines[1700] = "№1700. The amber heron sings.\n\n"
    encoded = update_line("$SESSION", chunk("".join(lines)))
    session_id = hub.script(["raw", base64.b64encode(encoded).decode()])
    hub.wait(session_id)
    return session_id


def test_home_page_down_and_end_go_through_a_long_answer_without_skipping(visit, long_answer):
    page = visit(f"/s/{long_answer}")
    expect(page.locator(".turn-end")).to_be_in_viewport()
    page.keyboard.press("Escape")
    page.keyboard.press("Home")
    expect(page.locator(".message.user")).to_be_in_viewport()
    page.goto(page.url + "/3?find=№0.")
    expect(page.get_by_text("№0.")).to_be_in_viewport()
    page.locator(".transcript").focus()
    tops = []
    for _ in range(40):
        page.evaluate(PAGE_DOWN)
        tops.append(page.evaluate(TOP_LINE)[0])
        until(page, lambda: page.evaluate(LOADED_BELOW))
    steps = [after - before for before, after in pairwise(tops)]
    assert min(steps) > 0 and max(steps) < 30, steps
    page.keyboard.press("End")
    expect(page.locator(".turn-end")).to_be_in_viewport()


def test_a_hit_of_several_words_opens_in_view_and_back_keeps_each_place(visit, long_answer):
    page = visit("/search?q=amber+heron+sings")
    hit = page.locator(".hits a", has_text="· answer")
    hit.click()
    expect(page.locator(".message.agent").get_by_text("№1700.")).to_be_in_viewport()
    page.evaluate("document.querySelector('.transcript').scrollBy(0, 700)")
    place = page.evaluate(TOP_LINE)
    page.get_by_role("link", name="Usage").click()
    expect(page.locator("h1")).to_have_text("Usage")
    page.go_back()
    expect(page.locator(".message.agent").get_by_text(f"№{place[0]}.")).to_be_in_viewport()
    assert page.evaluate(TOP_LINE) == pytest.approx(place, abs=1)
    page.go_back()
    expect(hit).to_be_focused()


def test_the_menu_exports_the_session(visit, hub):
    page = visit(f"/s/{hub.demo('/echo for the file')}")
    with page.expect_download() as download:
        choose(page, "Export as HTML")
    assert download.value.path().read_text().count("for the file") >= 2
