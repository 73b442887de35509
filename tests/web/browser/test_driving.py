"""Starting sessions, prompting and answering."""

import base64
import json
import re

import pytest
from playwright.sync_api import expect

from acphub.protocol.events import now
from acphub.protocol.rows import iso_time
from bench.browser.driving import submit
from tests.web.browser.conftest import alter_replies, choose, send

pytestmark = pytest.mark.lane

PNG = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJ"
    "RU5ErkJggg=="
)


def test_a_new_user_tries_the_demo_on_a_phone(visit, empty_hub):
    page = visit(
        hub=empty_hub, viewport={"width": 390, "height": 800}, is_mobile=True, has_touch=True
    )
    page.get_by_label("All sessions").tap()
    expect(page.get_by_label("Settings")).to_be_visible()
    page.get_by_role("link", name="New session").tap()
    page.get_by_text("Try the demo agent").tap()
    expect(page.locator(".ask-form ins").first).to_contain_text("from decimal import")
    expect(page).to_have_title(re.compile(r"^\(1\) "))
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    page.get_by_role("button", name="Allow", exact=True).tap()
    expect(page.locator(".turn-end")).to_be_in_viewport()
    expect(page.locator(".card.ask")).to_contain_text("Allowed")
    expect(page.locator(".message table")).to_be_visible()
    page.get_by_label("All sessions").tap()
    expect(page.locator("#sessions a")).to_contain_text("Fix the rounding of totals")


def test_an_empty_hub_imports_history_and_charts_it(visit, empty_hub, tmp_path):
    common = {"sessionId": "old", "cwd": "/work-tree", "timestamp": iso_time(now() - 3_600_000)}
    answer = {"id": "m", "role": "assistant", "model": "a-model", "content": [text("An answer")]}
    lines = [
        {"type": "user", "uuid": "1", "message": {"role": "user", "content": "An old prompt"}},
        {
            "type": "assistant",
            "uuid": "2",
            "parentUuid": "1",
            "message": answer | {"usage": {"input_tokens": 1234, "output_tokens": 56}},
        },
        {"type": "user", "uuid": "3", "message": {"role": "user", "content": "Thanks"}},
    ]
    transcript = tmp_path / ".claude/projects/-work-tree/old.jsonl"
    transcript.parent.mkdir(parents=True)
    transcript.write_text("".join(json.dumps(common | line) + "\n" for line in lines))
    page = visit(hub=empty_hub)
    page.locator(".offers").get_by_text("Import your history").click()
    expect(page.get_by_text("Imported 1 session.")).to_be_visible()
    page.get_by_role("button", name="Close").click()
    page.get_by_label("Settings").click()
    page.locator("#settings").get_by_text("Import your history").click()
    expect(page.get_by_text("1 transcript had nothing new.")).to_be_visible()
    page.get_by_role("button", name="Close").click()
    page.locator("#sessions a").click()
    expect(page.locator(".message.agent")).to_contain_text("An answer")
    alter_replies(page, "_acphub/usage", {"rows": [], "behind": {"messages": True, "percent": 7}})
    page.get_by_role("link", name="Usage").click()
    expect(page.get_by_text("The index is 7% built.")).to_be_visible()
    alter_replies(page, "_acphub/usage", {})
    expect(page.locator(".breakdown tbody")).to_contain_text("a-model1.2K")
    expect(page.get_by_role("img", name="1,290 tokens")).to_be_visible()
    page.get_by_label("Period").select_option("365")
    expect(page.locator(".chart > div")).to_have_count(365)
    expect(page.get_by_role("img", name="1,290 tokens")).to_be_visible()


def text(words):
    return {"type": "text", "text": words}


def test_a_new_session_has_the_chosen_agent_and_folder(visit, hub, tmp_path):
    (tmp_path / "my project").mkdir()
    page = visit("/new")
    page.get_by_label("Agent").last.select_option("demo")
    page.get_by_label("Folder").fill(f"{tmp_path}/my")
    expect(page.locator("datalist option").last).to_have_text(f"{tmp_path}/my project")
    page.get_by_label("Folder").fill(f"{tmp_path}/my project")
    send(page, "/echo hello")
    expect(page.locator(".message.agent")).to_contain_text("hello")
    expect(page.locator(".bar p")).to_contain_text(f"demo · {tmp_path}/my project")


def test_the_queue_and_cancel(visit, hub):
    page = visit(f"/s/{hub.demo()}")
    send(page, "/sleep 600")
    expect(page.locator(".status")).to_have_text("Running")
    send(page, "/echo withdrawn")
    send(page, "/echo kept")
    expect(page.locator(".queue li")).to_have_count(2)
    page.get_by_label("Withdraw this prompt").first.click()
    expect(page.locator(".queue li")).to_have_count(1)
    page.get_by_label("Stop the turn").click()
    expect(page.locator(".turn-end")).to_have_text([re.compile("^Cancelled"), re.compile("^Done")])
    expect(page.locator("[data-not-run]")).to_contain_text("/echo withdrawnNot run")
    expect(page.locator(".message.agent", has_text="withdrawn")).to_have_count(0)


def test_commands_options_and_the_draft(visit, hub):
    session_id = hub.demo("/empty")
    page = visit(f"/s/{session_id}")
    page.get_by_label("Model").select_option("demo-1-instant")
    page.get_by_label("More options").click()
    page.locator("#options select").select_option("off")
    page.keyboard.press("Escape")
    page.locator("textarea").press_sequentially("/ech")
    expect(page.get_by_role("option", name="/echo")).to_be_visible()
    page.keyboard.press("Tab")
    page.keyboard.type("unsent")
    # A reload would cancel a change that is still on its way.
    while not {"demo-1-instant", "off"} <= {
        option["currentValue"]
        for option in hub.call("_acphub/info", {"session": session_id})["configOptions"]
    }:
        page.wait_for_timeout(20)
    page.reload()
    expect(page.locator("textarea")).to_have_value("/echo unsent")
    expect(page.get_by_label("Model")).to_have_value("demo-1-instant")
    expect(page.locator("#options select")).to_have_value("off")


def test_a_pasted_image_reaches_the_agent(visit, hub):
    session_id = hub.script(["say", "ready"])
    page = visit(f"/s/{session_id}")
    page.locator("textarea").evaluate(
        """(box, bytes) => {
          const clipboardData = new DataTransfer();
          const file = new File([new Uint8Array(bytes)], "a.png", { type: "image/png" });
          clipboardData.items.add(file);
          box.dispatchEvent(new ClipboardEvent("paste", { clipboardData, cancelable: true }));
        }""",
        list(base64.b64decode(PNG)),
    )
    expect(page.get_by_label("Remove image 1")).to_be_visible()
    send(page, "look")
    expect(page.locator(".message.user img")).to_have_js_property("naturalWidth", 1)
    expect(page.locator(".turn-end")).to_have_count(2)
    image = {"type": "image", "mimeType": "image/png", "data": PNG}
    assert hub.received("session/prompt")[-1]["params"]["prompt"] == [text("look"), image]


def test_a_form_answers_in_the_types_that_were_asked_for(visit, hub):
    properties = {
        "name": {"type": "string", "title": "Your name"},
        "count": {"type": "integer", "title": "How many", "minimum": 1},
        "sure": {"type": "boolean", "title": "Sure"},
        "size": {"type": "string", "oneOf": [{"const": "s", "title": "Small"}]},
        "tags": {"type": "array", "items": {"type": "string", "enum": ["red", "blue"]}},
        "skipped": {"type": "string"},
    }
    schema = {"type": "object", "properties": properties, "required": ["name"]}
    params = {"mode": "form", "message": "Tell me", "requestedSchema": schema}
    page = visit(f"/s/{hub.script(['request', 'elicitation/create', params])}")
    page.get_by_label("Your name").fill("Zoë")
    page.get_by_label("How many").fill("3")
    for label in ("Sure", "Small", "blue"):
        page.get_by_label(label).check()
    page.locator(".ask-form").get_by_role("button", name="Send").click()
    expect(page.locator(".turn-end")).to_be_visible()
    assert json.loads(page.locator(".message.agent .body").inner_text())["result"] == {
        "action": "accept",
        "content": {"name": "Zoë", "count": 3, "sure": True, "size": "s", "tags": ["blue"]},
    }


def test_a_hidden_tab_notifies_and_an_answer_elsewhere_removes_the_form(visit, hub):
    page = visit(f"/s/{hub.demo()}", permissions=["notifications"])
    page.evaluate(
        """() => {
          Object.defineProperty(document, "hidden", { value: true });
          window.Notification = class {
            static permission = "granted";
            constructor(title) { document.body.dataset.notified = title; }
            close() { document.body.dataset.notified = "closed"; }
          };
        }"""
    )
    session_id = hub.script(["ask"])
    expect(page.locator("body")).to_have_attribute("data-notified", "scripted needs you")
    expect(page.locator("#sessions a").first).to_contain_text("Needs you")
    page.locator("#sessions a").first.click()
    expect(page.locator(".ask-form")).to_be_visible()
    assert hub.acphub("deny", session_id).returncode == 0
    expect(page.locator(".ask-form")).to_have_count(0)
    expect(page.locator(".card.ask")).to_contain_text("Denied")
    expect(page.locator("body")).to_have_attribute("data-notified", "closed")


def test_rename_fork_and_delete(visit, hub):
    session_id = hub.demo("/echo original")
    page = visit(f"/s/{session_id}")
    choose(page, "Rename")
    page.get_by_role("dialog").get_by_role("textbox").fill("named")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("named")
    choose(page, "Fork")
    expect(page).not_to_have_url(re.compile(session_id))
    expect(page.locator("h1")).not_to_have_text("named")
    expect(page.locator(".message.agent")).to_contain_text("original")
    watcher = visit(page.url.partition("#")[2])
    choose(page, "Delete")
    page.get_by_role("dialog").get_by_role("button", name="Delete").click()
    expect(page.locator("h1")).to_have_text("New session")
    expect(watcher.get_by_text("This session is not here")).to_be_visible()


def test_the_page_catches_up_after_a_restart_and_sends_a_prompt_once(visit, empty_hub):
    hub = empty_hub
    session_id = hub.script(["say", "before "], ["gate", "go"], ["say", "after"])
    page = visit(f"/s/{session_id}", hub)
    expect(page.locator(".message.agent .body")).to_have_text("before")
    hub.kill()
    hub.open_gate("go")
    expect(page.get_by_text("Reconnecting")).to_be_visible()
    page.locator("textarea").fill("while away")
    page.keyboard.press("Enter")
    assert hub.acphub("up").returncode == 0
    expect(page.locator(".message.agent .body")).to_have_text(["before after", "while away"])
    expect(page.get_by_text("Reconnecting")).to_have_count(0)
    submit(hub, session_id, "later")
    expect(page.locator(".turn-end")).to_have_count(3)


def test_a_link_signs_in_once_and_the_login_can_be_revoked(browser, empty_hub):
    link = empty_hub.acphub("open", "--print").stdout.strip()
    with browser.new_context() as first, browser.new_context() as second:
        page, late = first.new_page(), second.new_page()
        page.goto(link)
        expect(page.get_by_text("Welcome to acphub")).to_be_visible()
        assert "login" not in page.url and first.cookies() == []
        late.goto(link)
        expect(late.get_by_text("That link was used already")).to_be_visible()
        (token,) = empty_hub.call("_acphub/tokens/list")["tokens"]
        empty_hub.call("_acphub/tokens/revoke", {"name": token["name"]})
        expect(page.get_by_text("Sign in from your terminal")).to_be_visible()


def test_a_hub_that_cannot_write_says_so_while_that_lasts(visit, hub):
    session_id = hub.demo()
    page = visit(f"/s/{session_id}")
    expect(page.get_by_text("Nothing has been said yet")).to_be_visible()
    for number, problem in enumerate(["The disk is full.", None]):
        alter_replies(page, "_acphub/view/changed", {"problem": problem})
        # The first change ends the request that was open already.
        for name in (f"first-{number}", f"second-{number}"):
            hub.call("_acphub/configure", {"sessionId": session_id, "name": name})
            expect(page.locator("h1")).to_have_text(name)
        expect(page.locator("#toasts")).to_have_text(problem or "")


def test_a_read_only_login_has_no_controls(visit, hub):
    page = visit(f"/s/{hub.script(['ask'])}", read_only=True)
    expect(page.get_by_text("This login can only read.")).to_be_visible()
    expect(page.locator(".ask-form .choices button").first).to_be_disabled()
    expect(page.locator("textarea")).to_be_hidden()
