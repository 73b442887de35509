"""Whether somebody is at the page, and so needs no message."""

import asyncio
import contextlib
import time
from typing import NamedTuple

#: A page that is in use says so every 5 seconds. One whose link died says nothing.
REPORT_SECONDS = 12.0
MAX_TABS = 256


class _Tab(NamedTuple):
    token: str
    read_only: bool
    expires: float

    def speaks_for(self, token: str) -> bool:
        """Someone who may only read does not silence the devices of those who can answer."""
        return self.token == token or not self.read_only


class Attention:
    def __init__(self) -> None:
        self._tabs: dict[str, _Tab] = {}
        self._listeners: dict[asyncio.Event, str] = {}

    def report(self, tab: str, token: str, *, read_only: bool, is_watching: bool) -> None:
        now = time.monotonic()
        self._tabs = {id: each for id, each in self._tabs.items() if each.expires > now}
        reporter = _Tab(token, read_only, now + REPORT_SECONDS)
        was_watching = self._tabs.pop(tab, None)
        if is_watching and len(self._tabs) < MAX_TABS:
            self._tabs[tab] = reporter
        for heard, device in self._listeners.items():
            if (was_watching or is_watching) and reporter.speaks_for(device):
                heard.set()

    async def is_watching(self, token: str) -> bool:
        """Whether this device's owner is at a page now. It waits for that page to confirm it."""
        expiries = [tab.expires for tab in self._tabs.values() if tab.speaks_for(token)]
        heard = asyncio.Event()
        self._listeners[heard] = token
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(max(expiries, default=0) - time.monotonic()):
                    await heard.wait()
        finally:
            del self._listeners[heard]
        return heard.is_set()
