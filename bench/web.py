"""The web page in Chromium"""

import statistics
import threading
from collections.abc import Iterator
from functools import partial

from playwright.sync_api import Browser, Page

from acphub.stress.demo.commands import BigList
from acphub.stress.scratch import ACPHUB, ScratchHub, scratch_hub
from bench.browser.driving import chromium, find_chromium, new_session, signed_in
from bench.browser.lane import CASES, run_case
from bench.figures import Figure, at_most, measured, within
from bench.harness import Bench, Missing, Wrong, seconds

SCREENS = 400
#: The aim, which is stricter than the budget that fails the stress lane.
NORMAL_RATE_SECONDS = 0.025

# The seconds from `start` until a frame with `selector` in it has been drawn.
_DRAWN = """async (start, selector) => {
  while (!document.querySelector(selector)) await new Promise(requestAnimationFrame);
  await new Promise((resolve) => setTimeout(resolve));
  return (performance.now() - start) / 1000;
}"""

_SCROLL = """async (screens) => {
  const box = document.querySelector(".transcript");
  let nodes = 0;
  for (let screen = 0; screen < screens; screen++) {
    do await new Promise(requestAnimationFrame);
    while (box.scrollTop === 0);
    box.scrollBy(0, -box.clientHeight);
    nodes = Math.max(nodes, document.querySelectorAll("*").length);
  }
  return nodes;
}"""


def run(bench: Bench) -> Iterator[Figure]:
    if find_chromium() is None:
        raise Missing("Chromium is not on PATH")
    with scratch_hub(rows=BigList(count=100_000, size=400)) as crowded, chromium() as browser:
        yield from _long_list(bench, browser, crowded)
    with scratch_hub() as hub, chromium() as browser:
        yield from _streams(browser, hub)
    with scratch_hub() as hub, chromium() as browser:
        yield from _long_session(bench, browser, hub)


def _streams(browser: Browser, hub: ScratchHub) -> Iterator[Figure]:
    for name, case in CASES.items():
        result = run_case(browser, hub, case)
        if not result.complete:
            raise Wrong(f"{name}: the page did not get every delta: {result}")
        for what, milliseconds in (
            ("heartbeat", result.worst_heartbeat_delay_ms),
            ("interaction", result.interaction_delay_ms),
        ):
            is_normal = not name.endswith(("-10x", "-throttled"))
            budget = NORMAL_RATE_SECONDS if is_normal else case.budget_milliseconds / 1000
            yield at_most(f"`{name}`: worst {what} delay", milliseconds / 1000, budget, unit="s")


def _long_session(bench: Bench, browser: Browser, hub: ScratchHub) -> Iterator[Figure]:
    short = new_session(hub, *[f"/echo Message {number}." for number in range(5)])
    long = new_session(hub, "/burst")
    # Indexing would compete for the processor.
    hub.call("_acphub/search", {"query": "module", "wait": 60})
    with signed_in(browser, hub) as page:
        for work, how in (("Load the page at", _load), ("Switch to", _switch)):
            times = bench.medians({id: partial(how, page, id) for id in (long, short)}, more=3)
            yield within(
                f"{work} the 179 MB session", times[long], "10 messages", times[short], times=2
            )
        _load(page, long)
        first_nodes, first_heap = page.evaluate(_SCROLL, SCREENS // 10), _heap(page)
        pings: list[float] = []
        done = threading.Event()

        def ping() -> None:
            while not done.wait(0.02):
                pings.append(seconds(partial(hub.call, "_acphub/ping")))

        pinger = threading.Thread(target=ping)
        pinger.start()
        try:
            nodes = page.evaluate(_SCROLL, SCREENS)
        finally:
            done.set()
            pinger.join()
        work, peer = f"scrolling {SCREENS} screens of it", f"the first {SCREENS // 10}"
        yield within(f"Most elements, {work}", nodes, peer, first_nodes, times=2, unit="elements")
        yield within(f"Heap after {work}", _heap(page), peer, first_heap, times=2, unit="B")
        yield measured("The hub's round trip meanwhile, median", statistics.median(pings))
    export = [*ACPHUB, "export", long, "--format", "html", "--output", "session.html"]
    yield measured("Export it as HTML", bench.time(export, hub.environment))


def _long_list(bench: Bench, browser: Browser, hub: ScratchHub) -> Iterator[Figure]:
    actions = {
        "Jump to the end of": ("sessions.scrollTop = 1e9", "[aria-posinset='100000']"),
        "Filter": (
            "const box = document.querySelector('#find input'); box.value = 'session 99999';"
            "box.dispatchEvent(new Event('input'))",
            "[aria-setsize='1']",
        ),
    }
    with signed_in(browser, hub) as page:

        def load() -> float:
            page.reload(wait_until="commit")
            return float(page.evaluate(f"({_DRAWN})(0, '#sessions a')"))

        def act(script: str, selector: str) -> float:
            load()
            timed = f"const start = performance.now(); {script}; return ({_DRAWN})(start, selector)"
            return float(page.evaluate(f"(selector) => {{ {timed} }}", selector))

        yield measured("Load the page with 100,000 sessions", bench.median(load))
        for work, action in actions.items():
            yield measured(f"{work} that list", bench.median(partial(act, *action)))


def _load(page: Page, session_id: str) -> float:
    page.evaluate("(id) => history.replaceState(null, '', '#/s/' + id)", session_id)
    page.reload(wait_until="commit")
    return float(page.evaluate(f"({_DRAWN})(0, '.turn-end')"))


def _switch(page: Page, session_id: str) -> float:
    page.evaluate(f"location.hash = '#/new'; ({_DRAWN})(0, '.start-fields')")
    page.wait_for_timeout(100)
    go = f"location.hash = '#/s/' + id; return ({_DRAWN})(performance.now(), '.turn-end')"
    return float(page.evaluate(f"(id) => {{ {go} }}", session_id))


def _heap(page: Page) -> int:
    """JavaScript's and the DOM's, after a collection."""
    devtools = page.context.new_cdp_session(page)
    devtools.send("HeapProfiler.collectGarbage")
    usage = devtools.send("Runtime.getHeapUsage")
    return int(usage["usedSize"] + usage.get("embedderHeapUsedSize", 0))
