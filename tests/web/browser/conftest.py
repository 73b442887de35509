"""A real hub and a real Chromium. Playwright's loop excludes asyncio's, hence the module scope."""

import json

import pytest
from playwright.sync_api import expect

from bench.browser import driving
from tests.support.hub import TestHub
from tests.support.scripted_agent import steps

expect.set_options(timeout=30_000)


class WebHub(TestHub):
    def demo(self, *prompts):
        """A session of the demo agent that has run these prompts."""
        return driving.new_session(self, *prompts, agent="demo")

    def script(self, *actions):
        """A session of the scripted agent that has begun these steps."""
        session_id = driving.new_session(self, agent="scripted")
        driving.submit(self, session_id, steps(*actions))
        return session_id

    def prompts(self, session_id):
        """The texts that the scripted agent was prompted with."""
        sent = [message["params"] for message in self.received("session/prompt")]
        return [each["prompt"][0].get("text") for each in sent if each["sessionId"] == session_id]

    def wait(self, session_id):
        self.call("_acphub/wait", {"sessionIds": [session_id]})


def alter_replies(page, method, fields):
    """Give the replies to `method` these fields, in place of those from an earlier call."""
    page.evaluate(
        """async ([altered, fields]) => {
          const { hub } = await import("/static/scripts/hub.js");
          const { request } = Object.getPrototypeOf(hub);
          hub.request = async (method, ...rest) => {
            const reply = await request.call(hub, method, ...rest);
            return method === altered ? { ...reply, ...fields } : reply;
          };
        }""",
        [method, fields],
    )


PHONE = {"viewport": {"width": 390, "height": 664}, "is_mobile": True, "has_touch": True}


def send(page, text):
    page.locator("textarea").fill(text)
    page.keyboard.press("Control+Enter")
    expect(page.locator("textarea")).to_have_value("")


def choose(page, name):
    """An item of the session's menu."""
    page.get_by_label("Session menu").click()
    page.locator("#actions").get_by_role("button", name=name).click()


def until(page, condition):
    for _ in range(1500):
        if value := condition():
            return value
        page.wait_for_timeout(20)
    pytest.fail("The condition never held.")


class Line:
    """Stands between a page and its hub. It can be cut, and can hold the replies to a method."""

    def __init__(self, page):
        self._is_cut = False
        self._ends = []
        self._method, self._ids, self.held = None, set(), []
        page.context.route_web_socket("**/acp", self._connect)
        page.reload()
        page.locator("main .bar").wait_for(state="attached")

    def cut(self):
        self._is_cut, self._method, self.held = True, None, []
        self._ids.clear()
        while self._ends:
            self._ends.pop().close()

    def mend(self):
        self._is_cut = False

    def hold(self, method):
        self._method = method

    def release(self):
        self._method = None
        while self.held:
            self._ends[-1].send(self.held.pop(0))

    def _connect(self, near):
        if self._is_cut:
            near.close()
            return
        far = near.connect_to_server()
        self._ends.append(near)

        def to_hub(text):
            message = json.loads(text)
            if self._method and message.get("method") == self._method:
                self._ids.add(message["id"])
            far.send(text)

        def to_page(text):
            is_held = self._method and json.loads(text).get("id") in self._ids
            (self.held.append if is_held else near.send)(text)

        near.on_message(to_hub)
        far.on_message(to_page)


def _running(folder):
    hub = WebHub(folder)
    hub.start()
    try:
        yield hub
    finally:
        hub.stop()
    hub.check()


@pytest.fixture(scope="module")
def browser():
    if driving.find_chromium() is None:
        pytest.skip("Chromium is not on PATH")
    with driving.chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    """Shared by a module's tests."""
    yield from _running(tmp_path_factory.mktemp("web"))


@pytest.fixture
def empty_hub(tmp_path):
    yield from _running(tmp_path)


@pytest.fixture
def visit(browser, request):
    """Opens a signed-in page, and fails the test on any script error or breach of the policy."""
    faults = []

    def note(message):
        if "Content Security Policy" in message.text or "Trusted" in message.text:
            faults.append(message.text)

    def visit(path="/", hub=None, *, read_only=False, **options):
        hub = hub or request.getfixturevalue("hub")
        context = browser.new_context(**options)
        # This runs before any fixture's teardown, so no page sees its hub stop.
        request.node.addfinalizer(context.close)
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", note)
        page.on(
            "request",
            lambda r: r.url.removeprefix("blob:").startswith(hub.url) or faults.append(r.url),
        )
        page.goto(driving.login_link(hub, path, read_only=read_only))
        page.locator("main .bar").wait_for(state="attached")
        return page

    yield visit
    assert not faults
