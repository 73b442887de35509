"""Steering, held prompts, handing over, and the list as an inbox."""

import re

import pytest
from playwright.sync_api import expect

from bench.browser.driving import new_session, submit
from tests.support.scripted_agent import steps
from tests.web.browser.conftest import choose, send, until

pytestmark = pytest.mark.lane


def test_send_now_joins_the_running_turn(visit, empty_hub):
    empty_hub.configure(quirks="steer")
    session_id = empty_hub.script(["say", "working"], ["gate", "go"], ["steered"])
    page = visit(f"/s/{session_id}", empty_hub)
    expect(page.locator(".message.agent")).to_contain_text("working")
    page.locator("textarea").fill("also this")
    page.get_by_role("button", name="Send now").click()
    expect(page.locator(".message.user").last).to_contain_text("also thisweb")
    empty_hub.open_gate("go")
    expect(page.locator(".message.agent").last).to_contain_text('["also this"]')
    expect(page.locator(".turn-end")).to_have_count(1)


def test_prompts_behind_a_failure_are_held_until_resumed_or_cleared(visit, hub):
    def failing(gate):
        return steps(["gate", gate], ["respond", {"error": {"code": -32603, "message": "Down"}}])

    session_id = new_session(hub, agent="scripted")
    for text in (failing("held"), failing("held"), "cleared"):
        submit(hub, session_id, text)
    hub.open_gate("held")
    page = visit(f"/s/{session_id}")
    expect(page.locator(".queue li")).to_have_text([re.compile("^Held")] * 2)
    expect(page.get_by_label("Stop the turn")).to_be_hidden()
    page.get_by_role("button", name="Resume").click()
    expect(page.locator(".queue li")).to_have_text(["Heldcleared"])
    page.get_by_role("button", name="Clear", exact=True).click()
    expect(page.locator("[data-not-run]")).to_contain_text("clearedNot run")
    assert "cleared" not in hub.prompts(session_id)


def test_a_refusal_can_carry_its_reason(visit, hub):
    session_id = hub.script(["ask"])
    page = visit(f"/s/{session_id}")
    page.get_by_role("button", name="Refuse and say why").click()
    page.keyboard.type("Use staging\n")
    expect(page.locator(".card.ask")).to_contain_text("Denied")
    assert "Use staging" in until(page, lambda: hub.prompts(session_id)[1:])[0]


def test_another_agent_takes_over_with_an_edited_brief(visit, hub):
    page = visit(f"/s/{hub.demo('/echo the first task')}")
    choose(page, "Hand over")
    page.get_by_role("dialog").get_by_label("Agent").select_option("scripted")
    brief = page.get_by_label("What it is told")
    expect(brief).to_have_value(re.compile("the first task"))
    brief.fill("My own words")
    page.get_by_role("dialog").get_by_role("button", name="Hand over").click()
    expect(page.locator(".bar p")).to_contain_text("scripted")
    page.locator(".card.brief summary").click()
    expect(page.locator(".card.brief .body")).to_contain_text("My own words")
    page.locator(".card.brief summary").click()
    send(page, "go on")
    assert "My own words" in until(page, lambda: hub.prompts(page.url.rpartition("/")[2]))[0]
    page.locator(".card.brief .session-link").click()
    expect(page.locator(".bar p")).to_contain_text("demo")


def test_a_fork_from_a_turn_leaves_out_the_later_ones(visit, hub):
    session_id = new_session(hub, "kept", "dropped")
    page = visit(f"/s/{session_id}")
    page.get_by_role("button", name="Fork from here").first.click()
    expect(page.get_by_role("dialog")).to_contain_text("Fork after turn 1")
    page.get_by_role("dialog").get_by_role("button", name="Fork").click()
    expect(page).not_to_have_url(re.compile(session_id))
    page.locator(".card.brief summary").click()
    expect(page.locator(".cards")).to_contain_text("kept")
    expect(page.locator(".cards")).not_to_contain_text("dropped")


def test_unread_marks_archiving_projects_and_named_policies(visit, empty_hub):
    hub = empty_hub
    hub.configure(tables='[policies.night]\nallow = ["pytest"]')
    new_session(hub, "first")
    new_session(hub, "second")
    page = visit("/new", hub)
    expect(page.locator("#sessions [data-unread]")).to_have_count(2)
    page.locator("#sessions a", has_text="first").click()
    expect(page.locator("#sessions [data-unread] .name")).to_have_text(["second"])
    choose(page, "Permissions")
    page.get_by_label("night").check()
    page.get_by_role("button", name="Apply").click()
    expect(page.locator(".badge")).to_have_text("night")
    choose(page, "Archive")
    expect(page.locator("#sessions .name")).to_have_text(["second"])
    page.get_by_label("Status").select_option("archived")
    expect(page.locator("#sessions .name")).to_have_text(["first"])
    page.get_by_label("Group by project").click()
    page.get_by_role("button", name="1 session").click()
    expect(page.locator("#sessions li")).to_have_text(["hub1 session"])


def test_a_hand_over_that_fails_keeps_the_edited_brief(visit, empty_hub):
    page = visit(f"/s/{empty_hub.demo('/echo a task')}", empty_hub)
    empty_hub.configure(quirks="crash")
    choose(page, "Hand over")
    dialog = page.get_by_role("dialog", name="Hand over")
    dialog.get_by_label("Agent").select_option("scripted")
    dialog.get_by_label("What it is told").fill("My own words")
    dialog.get_by_role("button", name="Hand over").click()
    expect(dialog.get_by_role("alert")).to_contain_text("libfoo")
    expect(dialog.get_by_label("What it is told")).to_have_value("My own words")
