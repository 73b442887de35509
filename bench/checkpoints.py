"""Checkpoints, in repositories of 40,000 and 400,000 files.

A turn edits one file. Its cost is its time in the repository, less that of the same turn outside
any. The repositories are packed, as after a clone, and git has its default settings.
"""

import json
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from acphub.client import blocking
from acphub.stress.scratch import ScratchHub
from acphub.workspace.files import disk_usage
from acphub.workspace.settings import CheckpointSettings
from acphub.workspace.snapshots.tracker import take_snapshot
from bench.figures import Figure, at_most, measured, within
from bench.harness import Bench, Wrong, seconds, tool

SIZES = (40_000, 400_000)
EDITED = "p0/m0/file0.py"

_AGENT = """
import json, sys, uuid
for line in sys.stdin:
    message = json.loads(line)
    if message["method"] == "session/prompt":
        exec(sys.argv[1])
    result = {"protocolVersion": 1, "sessionId": uuid.uuid4().hex, "stopReason": "end_turn"}
    print(json.dumps({"jsonrpc": "2.0", "id": message.get("id"), "result": result}), flush=True)
"""


def agent_that(code: str) -> list[str]:
    """The command of an agent whose every turn is this Python code."""
    return [sys.executable, "-c", _AGENT, code]


def run(bench: Bench) -> Iterator[Figure]:
    for size in SIZES:
        folder = bench.folder / str(size)
        yield from _measure(bench, folder, size)
        shutil.rmtree(folder)


def _measure(bench: Bench, folder: Path, size: int) -> Iterator[Figure]:
    repository, plain = folder / "repository", folder / "plain"
    _make_repository(bench, repository, size)
    (plain / EDITED).parent.mkdir(parents=True)
    command = json.dumps(agent_that(f"open({EDITED!r}, 'a').write('edit = True\\n')"))
    hub = ScratchHub(folder, f"[agents.editor]\ncommand = {command}\n")
    hub.start()
    try:
        with blocking.connect(home=hub.home.root) as client:
            inside, outside = (
                client.new_session(cwd, agent="editor") for cwd in (repository, plain)
            )
            inside.prompt("edit").text()
            fixed = disk_usage(hub.home.trackers) + disk_usage(hub.home.checkpoints)
            times = bench.medians(
                {
                    "inside": lambda: seconds(lambda: inside.prompt("edit").text()),
                    "outside": lambda: seconds(lambda: outside.prompt("edit").text()),
                    "status": lambda: bench.time([tool("git"), "-C", str(repository), "status"]),
                },
                more=3,
            )
            turns = bench.repeats * 3
            if inside.changes().totals.added != turns + 1:
                raise Wrong("The checkpoints do not have each turn's line.")
            grown = disk_usage(hub.home.trackers) + disk_usage(hub.home.checkpoints) - fixed
    finally:
        hub.stop()
    name = f"{size:,} files"
    added = times["inside"] - times["outside"]
    yield within(f"{name}: a turn's checkpoint", added, "`git status`", times["status"], times=3)
    yield at_most(f"{name}: disk for each turn", grown / turns, 100 * 1024, unit="B")
    yield measured(f"{name}: disk for the folder, once", fixed, unit="B")
    yield from _first_snapshot(bench, name, repository, folder / "trackers")


def _first_snapshot(bench: Bench, name: str, repository: Path, trackers: Path) -> Iterator[Figure]:
    limits = CheckpointSettings()
    snapshot = partial(take_snapshot, trackers, repository, limits, hidden=trackers, alone=True)

    def first() -> float:
        shutil.rmtree(trackers, ignore_errors=True)
        return seconds(snapshot)

    times = bench.medians({"first": first, "later": lambda: seconds(snapshot)})
    figure = within(
        f"{name}: first snapshot", times["first"], "a later one", times["later"], times=5
    )
    figure.target, figure.met, figure.note = "", None, "It runs while the agent starts."
    yield figure


def _make_repository(bench: Bench, root: Path, size: int) -> None:
    def git(*arguments: str, feed: bytes = b"") -> None:
        command = [tool("git"), *arguments]
        options = {"cwd": root, "env": bench.environment, "capture_output": True}
        subprocess.run(command, input=feed, check=True, **options)

    stream = [b"commit refs/heads/main\ncommitter B <b@example.invalid> 0 +0000\ndata 0\n"]
    for number in range(size):
        text = b"value = %d\n" % number * 20
        path = b"p%d/m%d/file%d.py" % (number // 400, number // 10 % 40, number)
        stream.append(b"M 644 inline %s\ndata %d\n%s\n" % (path, len(text), text))
    root.mkdir(parents=True)
    git("init", "-b", "main")
    git("fast-import", feed=b"".join(stream))
    git("reset", "--hard")
    # Git reads every file that is as recent as its index, which would slow both sides.
    time.sleep(1.1)
    git("status")
