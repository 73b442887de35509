"""Firefox, driven through WebDriver BiDi. Playwright can drive no released Firefox."""

import itertools
import json
import re
import shutil
import subprocess
import time
from contextlib import contextmanager

import pytest
from websockets.sync.client import connect

from acphub.stress.scratch import clean_environment

ENTER, DOWN = "\ue007", "\ue015"

# The first element that shows, matches the selector and has the text.
_FIND = """(selector, text) => [...document.querySelectorAll(selector)]
  .find((each) => each.checkVisibility() && (each.value + each.textContent).includes(text))"""


@contextmanager
def firefox(folder):
    program = shutil.which("firefox-esr") or shutil.which("firefox")
    if program is None:
        pytest.skip("needs Firefox on PATH")
    # Without names it reaches none of its maker's services.
    (folder / "user.js").write_text('user_pref("network.dns.disabled", true);\n')
    options = ["--headless", "--no-remote", "--profile", folder, "--remote-debugging-port", "0"]
    log = folder / "log"
    with log.open("w") as output:
        process = subprocess.Popen(
            [program, *options], env=clean_environment(folder), stdout=output, stderr=output
        )
    try:
        url = _eventually(lambda: re.search(r"listening on (ws://\S+)", log.read_text()))[1]
        with connect(f"{url}/session", proxy=None, max_size=None) as socket:
            yield Firefox(socket)
    finally:
        process.terminate()
        process.wait()


class Firefox:
    """One tab. `faults` has the script errors of its pages."""

    def __init__(self, socket):
        self.faults = []
        self._socket, self._ids = socket, itertools.count()
        self._send("session.new", capabilities={})
        self._send("session.subscribe", events=["log.entryAdded"])
        self._tab = self._send("browsingContext.create", type="tab")["context"]
        size = {"width": 1280, "height": 800}
        self._send("browsingContext.setViewport", context=self._tab, viewport=size)

    def goto(self, url):
        self._send("browsingContext.navigate", context=self._tab, url=url, wait="complete")

    def reload(self):
        self._send("browsingContext.reload", context=self._tab, wait="complete")

    def evaluate(self, expression):
        return json.loads(self._run(f"JSON.stringify(await ({expression}))")["value"])

    def until(self, expression):
        return _eventually(lambda: self.evaluate(f"({expression}) ?? null"), expression)

    def find(self, selector, text=""):
        """Waits for an element to show."""
        call = f"({_FIND})(...{json.dumps([selector, text])})"
        return _eventually(lambda: self._run(call).get("sharedId"), f"{selector} {text}")

    def click(self, selector, text=""):
        origin = {"type": "element", "element": {"sharedId": self.find(selector, text)}}
        presses = [{"type": name, "button": 0} for name in ("pointerDown", "pointerUp")]
        self._act("pointer", [{"type": "pointerMove", "x": 0, "y": 0, "origin": origin}, *presses])

    def type(self, keys):
        self._act("key", [{"type": t, "value": key} for key in keys for t in ("keyDown", "keyUp")])

    def _act(self, kind, actions):
        source = {"type": kind, "id": kind, "actions": actions}
        self._send("input.performActions", context=self._tab, actions=[source])

    def _run(self, code):
        code, target = f"(async () => {code})()", {"context": self._tab}
        outcome = self._send("script.evaluate", expression=code, target=target, awaitPromise=True)
        assert outcome["type"] == "success", outcome["exceptionDetails"]["text"]
        return outcome["result"]

    def _send(self, method, **params):
        self._socket.send(json.dumps({"id": next(self._ids), "method": method, "params": params}))
        while (message := json.loads(self._socket.recv(60)))["type"] == "event":
            if message["params"]["type"] == "javascript":
                self.faults.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]


def _eventually(condition, what="Firefox's start"):
    for _ in range(600):
        if value := condition():
            return value
        time.sleep(0.05)
    raise AssertionError(f"Waited in vain for {what}")
