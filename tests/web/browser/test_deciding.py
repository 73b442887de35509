"""Permissions, forms and menus do only what a person confirmed."""

import json

import pytest
from playwright.sync_api import expect

from bench.browser.driving import new_session, submit
from tests.web.browser.conftest import PHONE, choose, until

pytestmark = pytest.mark.lane


def permission(tool, *labels):
    kinds = ["allow_always", "allow_once", "reject_once", "reject_always"]
    options = [{"optionId": k, "kind": k, "name": n} for k, n in zip(kinds, labels, strict=False)]
    params = {"toolCall": {"toolCallId": "t"} | tool, "options": options}
    return ["request", "session/request_permission", params]


def form(properties, required=()):
    schema = {"type": "object", "properties": properties, "required": list(required)}
    params = {"mode": "form", "message": "Tell me", "requestedSchema": schema}
    return ["request", "elicitation/create", params]


def test_arrowing_through_the_policies_applies_only_the_confirmed_one(visit, hub):
    page = visit(f"/s/{hub.script(['ask', 'execute'])}")
    expect(page.locator(".ask-form")).to_be_visible()
    expect(page.locator(".badge")).to_be_hidden()
    choose(page, "Permissions")
    while not page.get_by_label("Deny all").is_checked():
        page.keyboard.press("ArrowDown")
    page.get_by_role("button", name="Apply").click()
    expect(page.locator(".message.agent .body")).to_have_text("no")
    page.get_by_role("button", name="Deny all").click()
    page.get_by_label("Allow all").check()
    page.get_by_role("button", name="Apply").click()
    expect(page.locator(".bar .badge")).to_have_text("Allow all")


def test_keys_on_a_closed_menu_set_no_mode(visit, empty_hub):
    page = visit(f"/s/{new_session(empty_hub)}", empty_hub)
    mode = page.get_by_label("Mode", exact=True)
    for key in ("ArrowDown", "p", "End"):
        mode.focus()
        page.keyboard.press(key)
        page.keyboard.press("Escape")
    expect(mode).to_have_value("ask")
    mode.focus()
    for key in ("ArrowDown", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    (change,) = until(page, lambda: empty_hub.received("session/set_mode"))
    assert change["params"]["modeId"] == "plan"


def test_close_and_delete_warn_of_work(visit, hub):
    session_id = hub.script(["gate", "never"])
    submit(hub, session_id, "queued")
    page = visit(f"/s/{session_id}")
    expect(page.locator(".queue li")).to_have_count(1)
    for name in ("Close the agent", "Delete"):
        choose(page, name)
        warning = "This stops the running turn and withdraws 1 queued prompt."
        expect(page.get_by_role("dialog")).to_contain_text(warning)
        page.keyboard.press("Enter")
        expect(page.get_by_role("dialog")).to_have_count(0)
    expect(page.locator(".status")).to_have_text("Running")


def test_every_answer_is_in_view_on_a_small_phone_and_hidden_lines_have_a_sign(visit, hub):
    text = "".join(f"line {n}\n" for n in range(60))
    tool = {"kind": "edit", "content": [{"type": "diff", "path": "/a.txt", "newText": text}]}
    always = "Yes, and do not ask again for " + "a very long command " * 30
    ask = permission(tool, always, "Yes", "No", "No, " + always)
    page = visit(f"/s/{hub.script(ask)}", **PHONE)
    buttons = page.locator(".ask-form .choices button")
    expect(buttons).to_have_count(5)
    for button in buttons.all():
        expect(button).to_be_in_viewport(ratio=0.99)
    more = page.get_by_role("button", name="More below")
    expect(more).to_be_in_viewport()
    page.locator(".ask-form ins").last.scroll_into_view_if_needed()
    page.locator(".detail").evaluate("(box) => box.scrollBy(0, 50)")
    expect(more).to_be_hidden()


def test_the_key_for_the_question_skips_the_buttons_of_its_code(visit, hub):
    plan = {"type": "content", "content": {"type": "text", "text": "Do:\n\n```sh\nls\n```\nOK?"}}
    ask = permission({"kind": "switch_mode", "content": [plan]}, "Always", "Yes", "No")
    page = visit(f"/s/{hub.script(ask)}")
    expect(page.locator(".ask-form pre")).to_be_visible()
    page.keyboard.press("Escape")
    page.keyboard.press("a")
    expect(page.get_by_role("button", name="Yes")).to_be_focused()


def test_a_form_keeps_its_answers_and_its_rules(visit, hub):
    colours = {"type": "string", "enum": ["red", "green", "blue"]}
    properties = {
        "ticket": {"type": "string", "title": "Ticket", "pattern": r"[A-Z]+-\d+$"},
        "ports": {"type": "array", "title": "Ports", "items": {"type": "integer"}},
        "colours": {"type": "array", "items": colours, "minItems": 2},
        "sizes": {"type": "array", "items": {"type": "string", "enum": ["small"]}},
        "unused": {"type": "array", "items": {"type": "string"}},
    }
    page = visit(f"/s/{hub.script(form(properties, ['sizes']))}")
    page.get_by_label("Ticket").fill("nothing")
    page.get_by_label("Ports").fill("80\nhttp")
    page.get_by_label("red", exact=True).check()
    page.get_by_role("link", name="Usage").click()
    expect(page.locator("h1")).to_have_text("Usage")
    page.go_back()
    send = page.locator(".ask-form").get_by_role("button", name="Send")
    send.click()
    faults = page.locator(".ask-form [data-field]:invalid")
    assert faults.evaluate_all("(all) => all.map((each) => each.validationMessage)") == [
        r"This must match [A-Z]+-\d+$",
        "“http” is not whole.",
        "Choose at least 2.",
        "Choose at least 1.",
    ]
    page.get_by_label("Ticket").fill("see AB-12")
    page.get_by_label("Ports").fill("80\n 443\n")
    for label in ("blue", "small"):
        page.get_by_label(label, exact=True).check()
    send.press("Enter")
    expect(page.locator(".turn-end")).to_be_visible()
    assert json.loads(page.locator(".message.agent .body").inner_text())["result"]["content"] == {
        "ticket": "see AB-12",
        "ports": [80, 443],
        "colours": ["red", "blue"],
        "sizes": ["small"],
    }
