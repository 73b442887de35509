"""The browser's stress lane: `python -m bench.browser.lane`. It needs Playwright and Chromium.

The demo agent streams by its own clock. Meanwhile the page runs a heartbeat and types into the
composer on a schedule, and records how late each of them is.
"""

import re
import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import click
import msgspec
from playwright.sync_api import Browser, Page

from acphub.stress.scratch import ScratchHub, scratch_hub, unwind_on_termination
from acphub.stress.workloads import MARKER
from bench.browser.driving import chromium, find_chromium, new_session, signed_in, submit

CHUNKS = 100_000
HEARTBEAT_MILLISECONDS = 50
INTERACTION_MILLISECONDS = 170
_TIMEOUT_MILLISECONDS = 120_000
# With each new window Chromium loads pages of its own, in processes that compete with ours.
_BROWSER_START_MILLISECONDS = 2000

# An interaction's delay runs from when it was due until the frame that shows it has been drawn.
_PROBE = """([beat, gap, selector, marker]) => {
  const probe = (window.probe = { heartbeats: [], interactions: [], sawMarker: false });
  const repeat = (interval, work) => {
    const due = performance.now() + interval;
    setTimeout(() => work(due, () => repeat(interval, work)), interval);
  };
  repeat(beat, (due, again) => {
    probe.heartbeats.push(performance.now() - due);
    again();
    const live = [...document.querySelectorAll(selector)].at(-1);
    probe.sawMarker ||= Boolean(live?.textContent.includes(marker));
  });
  repeat(gap, (due, again) => {
    document.querySelector(".composer textarea").focus();
    document.execCommand("insertText", false, "x");
    const { port1, port2 } = new MessageChannel();
    port1.onmessage = () => {
      probe.interactions.push(performance.now() - due);
      again();
    };
    requestAnimationFrame(() => port2.postMessage(0));
  });
}"""


class Case(NamedTuple):
    name: str
    #: The demo agent's command.
    workload: str
    budget_milliseconds: int
    batch: int = 128
    unfolded: bool = False
    slowdown: int = 1


def _cases() -> Iterator[Case]:
    for name, workload, unfolded in (
        ("reasoning-folded", "reasoning", False),
        ("reasoning-open", "reasoning", True),
        ("fence", "fence", False),
        ("big-result", "big-line", True),
    ):
        yield Case(name, workload, 50, unfolded=unfolded)
        if workload != "big-line":
            yield Case(f"{name}-10x", workload, 250, batch=1280, unfolded=unfolded)
        yield Case(f"{name}-throttled", workload, 250, unfolded=unfolded, slowdown=4)


CASES = {case.name: case for case in _cases()}


class Result(msgspec.Struct, rename="camel"):
    case: str
    chunks_emitted: int
    #: Every chunk was emitted, and the last one reached the live row. Or the result's end showed.
    complete: bool
    worst_heartbeat_delay_ms: float
    interaction_delay_ms: float
    heartbeat_samples: int
    interaction_samples: int
    budget_ms: int
    passed: bool


def run_case(browser: Browser, hub: ScratchHub, case: Case) -> Result:
    is_stream = case.workload != "big-line"
    prompt = f"/{case.workload} {CHUNKS} batch={case.batch} hold=2" if is_stream else "/big-line"
    live = {
        "reasoning": f".thought[data-live] {'.piece' if case.unfolded else 'summary'}",
        "fence": ".message[data-live] pre",
    }.get(case.workload, ".tool .piece")
    session_id = new_session(hub)
    with signed_in(browser, hub, f"/s/{session_id}") as page:
        page.set_default_timeout(_TIMEOUT_MILLISECONDS)
        page.get_by_text("Nothing has been said yet").wait_for()
        page.wait_for_timeout(_BROWSER_START_MILLISECONDS)
        throttle = {"rate": case.slowdown}
        page.context.new_cdp_session(page).send("Emulation.setCPUThrottlingRate", throttle)
        page.evaluate(_PROBE, [HEARTBEAT_MILLISECONDS, INTERACTION_MILLISECONDS, live, MARKER])
        submit(hub, session_id, prompt)
        if case.unfolded:
            _click(page, ".card summary")
        hub.call("_acphub/wait", {"sessionIds": [session_id]})
        _until(page, "document.querySelector('.turn-end')")
        if not is_stream:
            _read_result(page)
        probe = page.evaluate("probe")
        ending = page.evaluate("[...document.querySelectorAll('.piece')].at(-1).textContent")
    report = re.search(r"Emitted ([\d,]+) deltas", ending)
    emitted = int(report[1].replace(",", "")) if report else 0
    heartbeat, interaction = max(probe["heartbeats"]), max(probe["interactions"])
    is_whole = not is_stream or (emitted == CHUNKS and probe["sawMarker"])
    return Result(
        case.name,
        emitted,
        is_whole,
        round(heartbeat, 1),
        round(interaction, 1),
        len(probe["heartbeats"]),
        len(probe["interactions"]),
        case.budget_milliseconds,
        passed=is_whole and max(heartbeat, interaction) <= case.budget_milliseconds,
    )


def _until(page: Page, condition: str) -> None:
    # Playwright's own waits load a large script into the page, which would count as a freeze.
    page.evaluate(
        f"""async () => {{
          for (const end = Date.now() + {_TIMEOUT_MILLISECONDS}; !({condition}); ) {{
            if (Date.now() > end) throw new Error("The page did not get there in time.");
            await new Promise((resolve) => setTimeout(resolve, 20));
          }}
        }}"""
    )


def _click(page: Page, selector: str) -> None:
    _until(page, f"document.querySelector('{selector}')")
    page.evaluate("(selector) => document.querySelector(selector).click()", selector)


def _read_result(page: Page) -> None:
    """Scroll through some of a long result, and skip to its end."""
    _until(page, "document.querySelector('.tool .skip')")
    for _ in range(40):
        page.evaluate("document.querySelector('.tool .body').scrollBy(0, 900)")
        page.wait_for_timeout(50)
    _click(page, ".tool .skip button:last-child")
    _until(page, "document.querySelector('.tool .gap:last-child').hidden")
    page.wait_for_timeout(500)


@click.command(help=__doc__)
@click.option("--only", type=click.Choice(list(CASES)), multiple=True, help="Run just this case.")
@click.option("--headed", is_flag=True, help="Show the browser.")
def main(only: Sequence[str], headed: bool) -> None:
    if find_chromium() is None:
        raise click.ClickException("Chromium is not on PATH. Install it, or Google Chrome.")
    unwind_on_termination()
    passed = True
    with scratch_hub() as hub, chromium(headed=headed) as browser:
        for name in only or CASES:
            result = run_case(browser, hub, CASES[name])
            click.echo(msgspec.json.encode(result))
            passed &= result.passed
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
