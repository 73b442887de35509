"""The page's Changes view, for a turn that changed 5,000 files."""

import json
import subprocess
from collections.abc import Iterator
from pathlib import Path

from playwright.sync_api import Page

from acphub.stress.scratch import ScratchHub
from bench.browser.driving import chromium, find_chromium, signed_in, submit
from bench.checkpoints import agent_that
from bench.figures import Figure, at_most, measured
from bench.harness import Bench, Missing, seconds, tool

FILES = 5000
_WRITING = f"""
for n in range({FILES}):
    open(f"module_{{n}}.py", "w").write(f"value = f({{n}}, 'text')\\n" * (50_000 if n == 0 else 20))
"""
_HEARTBEAT = """() => {
  window.worst = 0;
  const beat = (due) => {
    window.worst = Math.max(window.worst, performance.now() - due);
    setTimeout(beat, 10, performance.now() + 10);
  };
  beat(performance.now());
}"""
_SCROLL = """async (screens) => {
  const box = document.querySelector(".page.changes");
  for (let screen = 0; screen < screens; screen++) {
    await new Promise(requestAnimationFrame);
    box.scrollBy(0, box.clientHeight);
  }
}"""


def run(bench: Bench) -> Iterator[Figure]:
    if find_chromium() is None:
        raise Missing("Chromium is not on PATH")
    hub = ScratchHub(bench.folder, f"[agents.editor]\ncommand = {json.dumps(agent_that(_WRITING))}")
    hub.start()
    try:
        session = _session(bench, hub, bench.folder / "repository")
        with chromium() as browser, signed_in(browser, hub) as page:
            page.wait_for_timeout(2000)  # Chromium loads pages of its own at first.
            page.evaluate(_HEARTBEAT)
            yield from _use(page, session)
    finally:
        hub.stop()


def _session(bench: Bench, hub: ScratchHub, repository: Path) -> str:
    subprocess.run([tool("git"), "init", "-q", repository], env=bench.environment, check=True)
    ours = {"agent": "editor", "follow": False}
    params = {"cwd": str(repository), "mcpServers": [], "_meta": {"acphub": ours}}
    session: str = hub.call("session/new", params)["sessionId"]
    submit(hub, session, "write")
    hub.call("_acphub/wait", {"sessionIds": [session]})
    return session


def _use(page: Page, session: str) -> Iterator[Figure]:
    def worst(work: str) -> Figure:
        delay = page.evaluate("() => [window.worst, (window.worst = 0)][0]") / 1000
        return at_most(f"{work}: worst heartbeat delay", delay, 0.05, unit="s")

    def show() -> None:
        page.evaluate("(id) => { location.hash = `#/changes/${id}`; }", session)
        page.wait_for_function("() => document.querySelector('.changed-file')")

    yield measured(f"Show the changes to {FILES:,} files", seconds(show))
    page.evaluate(_SCROLL, 300)
    yield worst("Showing and scrolling them")
    page.fill(".changes input", "module_0.py")
    page.click(".changed-file summary")
    page.wait_for_function("() => document.querySelector('.changes ins')")
    page.evaluate(_SCROLL, 300)
    yield worst("Scrolling a diff of 50,000 lines")
