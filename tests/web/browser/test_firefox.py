"""The main paths in Firefox."""

import json

import pytest

from bench.browser.driving import login_link, new_session
from tests.support.firefox import DOWN, ENTER, firefox
from tests.web.browser import test_reading
from tests.web.browser.test_deciding import form

pytestmark = pytest.mark.lane

long_session, long_answer = test_reading.long_session, test_reading.long_answer


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with firefox(tmp_path_factory.mktemp("firefox")) as tab:
        yield tab


@pytest.fixture
def tab(running):
    yield running
    running.goto("about:blank")
    # Firefox logs each attempt to reconnect.
    faults = [fault for fault in running.faults if "ws://" not in fault]
    running.faults.clear()
    assert not faults


def answer(tab, selector, text=""):
    tab.find(".ask-form")
    tab.until("!document.querySelector('.ask-form').getAnimations().length")
    tab.click(selector, text)


def test_start_the_demo_allow_its_edit_fork_and_sign_out(tab, empty_hub):
    tab.goto(login_link(empty_hub))
    tab.click(".offers button", "Try the demo")
    answer(tab, ".ask-form .primary")
    tab.find(".turn-end")
    tab.find(".message table")
    tab.click("[aria-label='Session menu']")
    tab.click("#actions button", "Fork")
    tab.find(".note", "Forked from")
    tab.click("[aria-label=Settings]")
    tab.click("#settings button", "Sign out")
    tab.find("h1", "Sign in")
    tab.until("localStorage.length === 0")
    assert empty_hub.call("_acphub/tokens/list")["tokens"] == []


def test_a_new_session_queues_stops_and_keeps_its_draft(tab, hub):
    tab.goto(login_link(hub, "/new"))
    tab.click("textarea")
    tab.type(f'[["gate", "never"]]{ENTER}')
    tab.find(".status", "Running")
    tab.type(f"next{ENTER}unsent")
    tab.find(".queue li", "Queuednext")
    tab.click("[aria-label='Stop the turn']")
    tab.find(".message.agent", "next")
    tab.reload()
    tab.find("textarea", "unsent")


def test_a_prompt_sent_while_the_hub_is_away_runs_once(tab, empty_hub):
    session_id = new_session(empty_hub)
    tab.goto(login_link(empty_hub, f"/s/{session_id}"))
    tab.click("textarea")
    empty_hub.kill()
    tab.type(f"while away{ENTER}")
    tab.find(".queue li", "Waiting to send")
    assert empty_hub.acphub("up").returncode == 0
    tab.find(".turn-end")
    assert empty_hub.prompts(session_id) == ["while away"]


def test_keys_apply_only_a_confirmed_policy_and_a_form_is_checked(tab, hub):
    ports = {"ports": {"type": "array", "items": {"type": "integer"}, "minItems": 2}}
    tab.goto(login_link(hub, f"/s/{hub.script(form(ports), ['ask'])}"))
    answer(tab, ".ask-form textarea")
    tab.type("80")
    tab.find(".ask-form textarea:invalid")
    tab.type(f"{ENTER}443")
    tab.click(".ask-form .primary")
    tab.find(".message.agent", "[80, 443]")
    tab.click("[aria-label='Session menu']")
    tab.click("#actions button", "Permissions")
    tab.type(DOWN * 3)
    tab.click("dialog .primary")
    tab.find(".card.ask", "Denied")
    tab.find(".badge", "Deny all")


def test_scrolling_passes_every_item_once(tab, hub, long_session):
    tab.goto(login_link(hub, f"/s/{long_session}"))
    tab.find(".turn-end")
    for direction, goal in ((-1, 0), (1, 299)):
        walk = json.dumps([".transcript", direction, goal])
        seen, nodes = tab.evaluate(f"({test_reading.WALK})({walk})")
        assert seen == 300 and nodes < 3000


def test_a_search_hit_opens_in_view(tab, hub, long_answer):
    tab.goto(login_link(hub, "/search?q=amber+heron+sings"))
    tab.click(".hits a", "· answer")
    tab.find(".message.agent p", "heron")
    assert 1690 < tab.evaluate(f"({test_reading.TOP_LINE})()")[0] <= 1700
