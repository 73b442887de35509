"""Signing in and out, installing, and push messages in Chromium's own service worker."""

import json
from contextlib import closing

import pytest
from playwright.sync_api import expect

from bench.browser.driving import login_link, new_session
from tests.support.push_service import PushService
from tests.web.browser.conftest import PHONE, until

pytestmark = pytest.mark.lane

SIGNED_OUT = "Sign in from your terminal"


def tokens(hub):
    return hub.call("_acphub/tokens/list")["tokens"]


def setting(page, name):
    page.get_by_label("Settings").click()
    page.locator("#settings").get_by_role("button", name=name).click()


def test_signing_out_in_a_read_only_tab_ends_the_first_tabs_access(visit, empty_hub):
    first = visit(f"/s/{new_session(empty_hub)}", empty_hub)
    first.locator("textarea").fill("a private draft")
    second = first.context.new_page()
    second.goto(login_link(empty_hub, read_only=True))
    expect(first.get_by_text("This login can only read.")).to_be_visible()
    setting(second, "Sign out")
    expect(first.get_by_text(SIGNED_OUT)).to_be_visible()
    until(first, lambda: tokens(empty_hub) == [] and first.evaluate("localStorage.length") == 0)


def test_signing_out_works_while_the_hub_is_away(visit, empty_hub):
    page = visit("/new", empty_hub)
    page.locator("textarea").fill("a private draft")
    empty_hub.kill()
    setting(page, "Sign out")
    expect(page.get_by_text(SIGNED_OUT)).to_be_visible()
    kept = page.evaluate("JSON.stringify(localStorage)")
    assert "private" not in kept and "acphub_" not in kept
    assert empty_hub.acphub("up").returncode == 0
    until(page, lambda: tokens(empty_hub) == [])


def test_an_installed_app_signs_in_with_a_short_code(browser, empty_hub):
    with browser.new_context(**PHONE) as context:
        page = context.new_page()
        page.goto(empty_hub.url)
        session = context.new_cdp_session(page)
        faults = session.send("Page.getInstallabilityErrors")["installabilityErrors"]
        assert {each["errorId"] for each in faults} <= {"in-incognito"}
        assert session.send("Page.getAppManifest")["errors"] == []
        code = empty_hub.acphub("open", "--code").stdout.strip()
        page.get_by_role("textbox").fill("AAAA-AAAA")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("That code is wrong")
        page.get_by_role("textbox").fill(code.lower().replace("-", " "))
        page.keyboard.press("Enter")
        expect(page.get_by_text("Welcome to acphub")).to_be_visible()


# A browser subscribes at its maker's service alone, so this stands in for that one step.
SUBSCRIBE = """(subscription) => {
  PushManager.prototype.subscribe = async ({ applicationServerKey }) => {
    window.serverKey = applicationServerKey;
    return { toJSON: () => subscription };
  };
}"""
SHOWN = """async () => (await registration.getNotifications()).map((each) => each.body)"""
TAP = """async () => {
  const [notification] = await registration.getNotifications();
  const tap = new NotificationEvent("notificationclick", { notification });
  tap.waitUntil = (work) => work.catch(() => {});
  dispatchEvent(tap);
}"""


def test_a_message_shows_through_the_worker_and_a_tap_opens_its_session(visit, empty_hub):
    with closing(PushService()) as service:
        empty_hub.configure(f'push_services = ["{service.origin}"]')
        page = visit("/new", empty_hub, permissions=["notifications"])
        devtools, registrations = page.context.new_cdp_session(page), []
        devtools.on(
            "ServiceWorker.workerRegistrationUpdated",
            lambda event: registrations.extend(event["registrations"]),
        )
        devtools.send("ServiceWorker.enable")
        page.evaluate(SUBSCRIBE, service.subscription())
        setting(page, "Notifications")
        page.get_by_role("button", name="Turn on").click()
        page.get_by_role("button", name="Send a test").click()
        expect(page.get_by_text("The push service took the test.")).to_be_visible()
        key = page.evaluate("serverKey")
        assert service.next(key)["body"] == "Notifications work."
        page.evaluate(
            """() => {
              Object.defineProperty(document, "hidden", { value: true });
              document.dispatchEvent(new Event("visibilitychange"));
            }"""
        )
        session_id = empty_hub.script(["ask"])
        message = service.next(key)
    where = {"origin": empty_hub.url, "registrationId": registrations[0]["registrationId"]}
    devtools.send("ServiceWorker.deliverPushMessage", where | {"data": json.dumps(message)})
    (worker,) = page.context.service_workers
    assert until(page, lambda: worker.evaluate(SHOWN)) == ["scripted needs you"]
    worker.evaluate(TAP)
    expect(page.locator(".ask-form")).to_be_visible()
    assert page.url.endswith(session_id)
    empty_hub.stop()
    page.reload()
    expect(page.get_by_text("The hub cannot be reached. Trying again")).to_be_visible()
