"""Another hub's sessions, also while that hub stalls or dies."""

import os
import re
import shutil
import signal

import pytest
from playwright.sync_api import expect

from bench.browser.driving import new_session
from tests.fleet.conftest import Fleet
from tests.support.scripted_agent import steps
from tests.web.browser.conftest import choose, send

pytestmark = [
    pytest.mark.lane,
    pytest.mark.skipif(not shutil.which("nats-server"), reason="needs nats-server"),
]


@pytest.fixture
def fleet(tmp_path):
    pytest.importorskip("nats")
    pytest.importorskip("hyperscan")
    fleet = Fleet(tmp_path)
    yield fleet
    for each in (*fleet.hubs, *fleet.servers):
        each.stop()


@pytest.fixture
def pair(visit, fleet):
    """Ada's hub, and Bob's page at a session of hers."""
    ada, bob = fleet.pair("control")
    new_session(ada, "said on ada")
    page = visit(hub=bob)
    page.get_by_role("link", name="scripted on ada").click()
    expect(page.locator(".message.agent")).to_contain_text("said on ada")
    yield ada, page
    page.close()


def test_a_peers_session_can_be_driven_as_far_as_it_is_shared(pair):
    ada, page = pair
    page.locator("textarea").press_sequentially("/hel")
    expect(page.get_by_role("option", name="/hello")).to_be_visible()
    send(page, steps(["ask"]))
    expect(page.locator(".status")).to_have_text("Needs you")
    send(page, "queued")
    expect(page.locator(".queue li")).to_have_text("Queuedqueued")
    ada.share("read")
    expect(page.locator(".dock > p")).to_contain_text("ada shares this session for reading only.")
    expect(page.locator("textarea")).to_be_hidden()
    expect(page.locator(".queue li")).to_have_text("Queuedqueued")
    expect(page).not_to_have_title(re.compile(r"^\("))
    ada.share("control")
    page.locator(".ask-form .primary").click()
    expect(page.locator(".turn-end")).to_have_count(3)
    expect(page.locator(".status")).to_have_text("Idle")
    choose(page, "Fork")
    expect(page.get_by_text("Forked from")).to_be_visible()
    choose(page, "Close the agent")
    expect(page.locator(".status")).to_have_text("Closed")


def test_a_peer_that_dies_in_a_turn_is_offline_and_takes_a_stop_later(pair):
    ada, page = pair
    send(page, steps(["ask"]))
    expect(page).to_have_title(re.compile(r"^\(1\)"))
    ada.kill()
    expect(page.locator(".status")).to_have_text("Offline")
    expect(page.locator("textarea")).to_be_hidden()
    page.reload()
    expect(page.locator(".message.agent")).to_contain_text("said on ada")
    expect(page).not_to_have_title(re.compile(r"^\("))
    expect(page.locator("#toasts")).to_be_empty()
    page.get_by_role("button", name="Stop when it is back").click()
    expect(page.get_by_text("The turn will stop when ada is back.")).to_be_visible()
    ada.start()
    expect(page.locator(".turn-end").last).to_contain_text("Cancelled")


def test_a_prompt_for_a_stalled_peer_waits_and_runs_once(pair):
    ada, page = pair
    os.kill(ada.pid, signal.SIGSTOP)
    try:
        send(page, "patient")
        expect(page.locator(".status")).to_have_text("Offline")
        expect(page.locator(".queue li")).to_have_text("Waiting to sendpatient")
        expect(page.locator("#toasts")).to_be_empty()
    finally:
        os.kill(ada.pid, signal.SIGCONT)
    expect(page.locator(".message.agent .body")).to_have_text(["said on ada", "patient"])
    expect(page.locator(".queue li")).to_have_count(0)
    assert len(ada.received("session/prompt")) == 2
