"""A prompt runs once and where it was meant to, whatever happens to the link."""

import base64
import os
import re
import signal

import pytest
from playwright.sync_api import expect

from bench.browser.driving import new_session, submit
from tests.support.scripted_agent import steps
from tests.web.browser.conftest import Line, choose, send, until
from tests.web.browser.test_driving import PNG

pytestmark = pytest.mark.lane


def attach(page, data):
    with page.expect_file_chooser() as chooser:
        page.get_by_label("Attach an image").click()
    chooser.value.set_files({"name": "a.png", "mimeType": "image/png", "buffer": data})
    expect(page.get_by_label("Remove image 1")).to_be_visible()


def test_a_session_that_was_left_takes_no_prompt_while_the_next_cannot_open(visit, hub):
    first, second = new_session(hub, "in first"), new_session(hub, "in second")
    page = visit(f"/s/{first}")
    line = Line(page)
    link = page.locator(f"#sessions a[href$='{second}']")
    link.wait_for()
    line.cut()
    link.click()
    expect(page.locator("main")).to_contain_text("Opening…")
    expect(page.locator("textarea")).to_have_count(0)
    line.mend()
    send(page, "for second")
    expect(page.locator(".turn-end")).to_have_count(2)
    assert (hub.prompts(first), hub.prompts(second)) == (["in first"], ["in second", "for second"])


def test_a_prompt_whose_reply_was_lost_is_no_draft_and_runs_once(visit, hub):
    session_id = new_session(hub)
    page = visit(f"/s/{session_id}")
    line = Line(page)
    line.hold("_acphub/submit")
    send(page, "once")
    until(page, lambda: line.held)
    line.cut()
    expect(page.locator(".queue li")).to_have_text("Waiting to sendonce")
    line.mend()
    page.reload()
    expect(page.locator("textarea")).to_have_value("")
    send(page, "after")
    expect(page.locator(".message.agent .body")).to_have_text(["once", "after"])
    expect(page.locator(".queue li")).to_have_count(0)
    assert hub.prompts(session_id) == ["once", "after"]


def test_a_waiting_prompt_can_be_withdrawn_or_outlasts_a_reload_with_its_image(visit, hub):
    session_id = new_session(hub)
    page = visit(f"/s/{session_id}")
    line = Line(page)
    line.cut()
    expect(page.get_by_text("Reconnecting")).to_be_visible()
    attach(page, base64.b64decode(PNG))
    send(page, "first thought")
    page.get_by_label("Withdraw this prompt").click()
    expect(page.locator("textarea")).to_have_value("first thought")
    send(page, "second thought")
    page.reload()
    line.mend()
    expect(page.locator(".message.user img")).to_have_js_property("naturalWidth", 1)
    expect(page.locator(".turn-end")).to_be_visible()
    assert hub.prompts(session_id) == ["second thought"]


def test_withdrawing_a_prompt_that_may_have_arrived_asks_the_hub(visit, hub):
    session_id = hub.script(["gate", "may-have-arrived"])
    page = visit(f"/s/{session_id}")
    line = Line(page)
    line.hold("_acphub/submit")
    send(page, "never")
    until(page, lambda: line.held)
    line.cut()
    page.get_by_label("Withdraw this prompt").click()
    expect(page.locator(".queue li")).to_have_text("Withdrawing…never")
    line.mend()
    expect(page.locator("textarea")).to_have_value("never")
    assert hub.call("_acphub/queue", {"sessionId": session_id})["turns"] == []


def test_a_prompt_from_long_ago_waits_for_its_author(visit, hub):
    session_id = new_session(hub)
    page = visit(f"/s/{session_id}")
    line = Line(page)
    line.cut()
    expect(page.get_by_text("Reconnecting")).to_be_visible()
    send(page, "yesterday's")
    page.evaluate("() => { const { now } = Date; Date.now = () => now() + 86400000; }")
    line.mend()
    expect(page.locator(".queue li")).to_contain_text("Not sent")
    assert hub.prompts(session_id) == []
    page.get_by_role("button", name="Send it").click()
    expect(page.locator(".message.agent")).to_contain_text("yesterday's")


def test_a_link_that_stalls_in_an_upload_is_noticed(visit, empty_hub):
    session_id = new_session(empty_hub)
    page = visit(f"/s/{session_id}", empty_hub)
    attach(page, os.urandom(8_000_000))
    os.kill(empty_hub.pid, signal.SIGSTOP)
    try:
        send(page, "large")
        expect(page.locator(".queue li")).to_contain_text("Sending…")
        page.evaluate("dispatchEvent(new Event('online'))")
        expect(page.locator(".queue li")).to_contain_text("Waiting to send")
    finally:
        os.kill(empty_hub.pid, signal.SIGCONT)
    expect(page.locator(".turn-end")).to_be_visible()
    assert empty_hub.prompts(session_id) == ["large"]


def test_a_double_click_withdraws_one_prompt_and_stops_one_turn(visit, hub):
    session_id = hub.script(["gate", "never"])
    for text in ("one", "two", steps(["say", "began"], ["gate", "double"], ["say", " and ended"])):
        submit(hub, session_id, text)
    page = visit(f"/s/{session_id}")
    expect(page.locator(".queue li")).to_have_count(3)

    def double_click(control, first_has_acted):
        control.hover()
        for count in (1, 2):
            page.mouse.down(click_count=count)
            page.mouse.up(click_count=count)
            first_has_acted()

    # The list grows upward, so the row above takes the place of the one that goes.
    withdraw = page.get_by_label("Withdraw this prompt")
    double_click(withdraw.nth(1), lambda: expect(withdraw).to_have_count(2))
    stop = page.get_by_label("Stop the turn")
    double_click(stop, lambda: expect(page.get_by_text("began", exact=True)).to_be_visible())
    expect(page.locator("textarea")).to_be_focused()
    hub.open_gate("double")
    expect(page.locator(".message.agent .body")).to_have_text(["one", "began and ended"])


def test_a_stop_waits_for_the_link_and_spares_a_later_turn(visit, hub):
    session_id = hub.script(["gate", "first-turn"])
    submit(hub, session_id, steps(["say", "second"], ["gate", "second-turn"], ["say", " ended"]))
    page = visit(f"/s/{session_id}")
    line = Line(page)
    expect(page.locator(".queue li")).to_have_count(1)
    line.cut()
    page.get_by_label("Stop the turn").click()
    hub.open_gate("first-turn")
    until(page, lambda: len(hub.prompts(session_id)) == 2)
    line.mend()
    expect(page.get_by_label("Stop the turn")).to_be_enabled()
    hub.open_gate("second-turn")
    expect(page.locator(".message.agent .body")).to_have_text("second ended")


def test_a_failed_turn_can_be_tried_again(visit, hub):
    failure = ["respond", {"error": {"code": -32603, "message": "Overloaded"}}]
    session_id = hub.script(failure)
    page = visit(f"/s/{session_id}")
    page.get_by_role("button", name="Retry").click()
    expect(page.get_by_role("button", name="Retry")).to_have_count(2)
    assert hub.prompts(session_id) == [steps(failure)] * 2


def test_a_new_session_keeps_its_choices_and_what_is_typed_while_it_starts(visit, hub, tmp_path):
    other = new_session(hub)
    page = visit("/new")
    line = Line(page)
    page.get_by_label("Folder").fill(str(tmp_path))
    page.get_by_label("Permissions").select_option("deny-all")
    page.get_by_label("Mode", exact=True).select_option("plan")
    page.get_by_label("Model").select_option("large")
    page.locator("textarea").fill("the task")
    page.locator(f"#sessions a[href$='{other}']").click()
    expect(page.get_by_text("Nothing has been said yet")).to_be_visible()
    page.go_back()
    expect(page.get_by_label("Model")).to_have_value("large")
    line.hold("session/new")
    page.locator("textarea").press("Enter")
    expect(page.locator(".queue li")).to_have_text("Starting scripted…the task")
    page.keyboard.type("and th")
    until(page, lambda: line.held)
    line.release()
    page.keyboard.type("en more", delay=15)
    expect(page.locator(".message.agent")).to_contain_text("the task")
    expect(page.locator("textarea")).to_have_value("and then more")
    expect(page.locator(".bar")).to_contain_text(f"{tmp_path}Deny all")
    last = [message["method"] for message in hub.received()[-3:]]
    assert last == ["session/set_mode", "session/set_config_option", "session/prompt"]
    page.get_by_role("link", name="New session", exact=True).click()
    expect(page.get_by_label("Permissions", exact=False).first).to_have_value("")
    expect(page.locator("textarea")).to_have_value("")


def test_a_start_that_fails_gives_the_prompt_back_with_the_reason(visit, hub, tmp_path):
    page = visit("/new")
    page.get_by_label("Folder").fill(str(tmp_path / "missing"))
    page.locator("textarea").fill("the task")
    page.keyboard.press("Enter")
    expect(page.locator(".problem")).to_contain_text("missing")
    page.reload()
    expect(page.locator(".problem")).to_contain_text("missing")
    expect(page.locator("textarea")).to_have_value("the task")


def test_a_fork_shows_at_once_and_does_not_take_over_another_session(visit, hub):
    parent, other = new_session(hub, "parent"), new_session(hub, "other")
    page = visit(f"/s/{parent}")
    line = Line(page)
    line.hold("session/fork")
    choose(page, "Fork")
    expect(page.get_by_role("dialog")).to_contain_text("Forking")
    page.keyboard.press("Escape")
    page.locator(f"#sessions a[href$='{other}']").click()
    expect(page.locator("h1")).to_have_text("other")
    page.keyboard.type("half a ")
    until(page, lambda: line.held)
    line.release()
    expect(page.get_by_role("link", name="Open the fork")).to_be_visible()
    page.keyboard.type("sentence")
    expect(page).to_have_url(re.compile(other))
    expect(page.locator("textarea")).to_have_value("half a sentence")
