"""Chromium on a scratch hub's page, for the stress lane, the benchmark and the tests."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from playwright.sync_api import Browser, Page, sync_playwright

from acphub.stress.scratch import ScratchHub

_NAMES = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
_QUIET = ("--disable-background-networking", "--disable-component-update", "--disable-sync")


def find_chromium() -> str | None:
    return next(filter(None, map(shutil.which, _NAMES)), None)


@contextmanager
def chromium(*, headed: bool = False) -> Iterator[Browser]:
    """Playwright gives it a new profile folder, and removes that afterwards."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=find_chromium(), headless=not headed, args=[*_QUIET, "--no-first-run"]
        )
        try:
            yield browser
        finally:
            browser.close()


def login_link(hub: ScratchHub, path: str = "/", *, read_only: bool = False) -> str:
    code = hub.call("_acphub/view/link", {"readOnly": read_only})["code"]
    return f"{hub.url}/#login={code}&to={path}"


@contextmanager
def signed_in(browser: Browser, hub: ScratchHub, path: str = "/", **options: Any) -> Iterator[Page]:
    """A page in a context of its own. `options` are those of `Browser.new_context`."""
    desk: dict[str, Any] = {"viewport": {"width": 1280, "height": 800}}
    with browser.new_context(**desk | options) as context:
        page = context.new_page()
        page.goto(login_link(hub, path))
        page.locator("main .bar").wait_for(state="attached")
        yield page


def new_session(hub: ScratchHub, *prompts: str, agent: str | None = None) -> str:
    """A session that has run `prompts`, or waits in the last."""
    fields = {
        "cwd": str(hub.home.root),
        "mcpServers": [],
        "_meta": {"acphub": {"agent": agent, "follow": False}},
    }
    session_id: str = hub.call("session/new", fields)["sessionId"]
    for text in prompts:
        submit(hub, session_id, text)
        hub.call("_acphub/wait", {"sessionIds": [session_id]})
    return session_id


def submit(hub: ScratchHub, session_id: str, text: str) -> None:
    prompt = [{"type": "text", "text": text}]
    hub.call("_acphub/submit", {"sessionId": session_id, "prompt": prompt})
