"""The interfaces. Each way does a case's work once, and gives its seconds and its output."""

import json
import shlex
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Protocol

from playwright.sync_api import Error as PageError

from acphub.protocol.jsonrpc import Json
from acphub.stress.scratch import ACPHUB
from bench.browser.driving import login_link
from bench.features.site import Site
from bench.harness import Wrong

#: The page asks for news of the list at most this often.
_PAGE_SETTLES_MILLISECONDS = 220

# The seconds until the last step's element is there and a frame has been drawn, and its text.
_TAKE_STEPS = """async (steps) => {
  const start = performance.now();
  let element;
  for (const [action, target, text] of steps) {
    if (action === "go") {
      location.hash = target;
      continue;
    }
    const fits = (it) => action === "put" || (it.value || it.textContent).includes(text)
      || it.textContent.includes(text);
    while (!(element = [...document.querySelectorAll(target)].find(fits))) {
      if (performance.now() - start > 60_000) throw new Error(`No ${target} with "${text}".`);
      await new Promise((resolve) => setTimeout(resolve, 2));
    }
    if (action === "click") element.click();
    if (action === "put") {
      element.value = text;
      for (const name of ["input", "change"]) element.dispatchEvent(new Event(name));
    }
  }
  await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
  return [(performance.now() - start) / 1000, element.value || element.textContent];
}"""


class Timed(NamedTuple):
    seconds: float
    output: str


class Way(Protocol):
    @property
    def name(self) -> str: ...

    def __call__(self, site: Site) -> Timed: ...


class Command:
    """Command lines, one after another, each from its start to its exit."""

    name = "command line"

    def __init__(self, *lines: str, home: str | None = None) -> None:
        self._lines, self._home = lines, home

    def __call__(self, site: Site) -> Timed:
        elsewhere = {"ACPHUB_HOME": site.fill_in(self._home)} if self._home else {}
        start, output = time.perf_counter(), b""
        for line in self._lines:
            done = subprocess.run(
                [*ACPHUB, *map(site.fill_in, shlex.split(line))],
                env=site.hub.environment | elsewhere,
                cwd=site.folder,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
            )
            output = done.stdout
            if done.returncode:
                raise Wrong(f"acphub {line} exited with {done.returncode}: {output[-500:]!r}")
        return Timed(time.perf_counter() - start, output.decode())


@dataclass
class Python:
    """Calls on a client that is connected already."""

    work: Callable[[Site], object]
    name: str = "Python"

    def __call__(self, site: Site) -> Timed:
        start = time.perf_counter()
        result = self.work(site)
        return Timed(time.perf_counter() - start, str(result))


class Tools:
    """Calls of the tools of an MCP server that runs already."""

    name = "MCP"

    def __init__(self, **calls: Json) -> None:
        self._calls = calls

    def __call__(self, site: Site) -> Timed:
        def filled(value: object) -> object:
            if isinstance(value, list):
                return [*map(filled, value)]
            return site.fill_in(value) if isinstance(value, str) else value

        server, start, text = site.server, time.perf_counter(), ""
        assert server.stdin and server.stdout
        for tool, arguments in self._calls.items():
            params = {"name": tool, "arguments": {k: filled(v) for k, v in arguments.items()}}
            request = {"jsonrpc": "2.0", "id": 0, "method": "tools/call", "params": params}
            server.stdin.write(json.dumps(request).encode() + b"\n")
            server.stdin.flush()
            result = json.loads(server.stdout.readline())["result"]
            text = result["content"][0]["text"]
            if result["isError"]:
                raise Wrong(f"the tool {tool} failed: {text}")
        return Timed(time.perf_counter() - start, text)


class Step(NamedTuple):
    action: str
    #: An address, or a CSS selector.
    target: str
    text: str = ""


def go(address: str) -> Step:
    return Step("go", address)


def see(selector: str, text: str = "") -> Step:
    return Step("see", selector, text)


def click(selector: str, text: str = "") -> Step:
    return Step("click", selector, text)


def put(selector: str, value: str) -> Step:
    return Step("put", selector, value)


def in_menu(label: str) -> tuple[Step, Step]:
    return click("[aria-label='Session menu']"), click("#actions button", label)


def confirm(label: str) -> Step:
    return click("dialog button.primary", label)


def send(text: str, button: str = "[aria-label=Send]") -> tuple[Step, Step]:
    return put(".composer textarea", text), click(f".composer {button}:not([hidden], :disabled)")


#: The untimed steps that open the page of the site's session.
ITS_PAGE = (go("#/s/{session}"), see(".composer"), see(".card"))


@dataclass
class OnPage:
    """Steps in a freshly loaded page, timed in the browser. The last one checks the result."""

    name: ClassVar[str] = "page"
    steps: Sequence[Step]
    first: Sequence[Step] = ()

    def __call__(self, site: Site) -> Timed:
        page = site.page

        def take(steps: Sequence[Step]) -> Timed:
            filled = [[site.fill_in(part) for part in step] for step in steps]
            return Timed(*page.evaluate(_TAKE_STEPS, filled))

        page.goto(login_link(site.hub, "/new"))
        try:
            take([see(".start-fields"), *self.first])
            page.wait_for_timeout(_PAGE_SETTLES_MILLISECONDS)
            return take(self.steps)
        except PageError as error:
            raise Wrong(f"on the page: {error.message}") from error
        finally:
            # An open page would work while another way is timed.
            page.evaluate("localStorage.clear()")
            page.goto("about:blank")
