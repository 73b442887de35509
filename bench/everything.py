"""Every command and method on a hub with 100,000 sessions, beside a nearly empty one"""

import asyncio
import shlex
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from itertools import count
from pathlib import Path

from acphub.protocol.jsonrpc import Json
from acphub.stress.memory import relay_processes, resident
from acphub.stress.scratch import ACPHUB, ScratchHub
from acphub.stress.target import PLACE, Client
from bench import large_store
from bench.figures import Figure, better, measured, within
from bench.harness import Bench, Wrong, seconds
from bench.large_store import RARE_WORD
from bench.plays import TIMEOUT_SECONDS, rest

_EMPTY = "empty hub"
_EXIT_WAITING = 4
#: Below this a method's time is mostly the scheduler's.
_NOISE_SECONDS = 0.005

_NEW = "run --name NEW /empty"
_ASKING = "run --name NEW /permission"
# Each is what to run first, untimed, and then the command. NEW is a name not used before.
_COMMANDS = [
    *((command,) for command in ("status", "up", "agents", "logs", "token", "token list")),
    *((f"ls{option}",) for option in ("", " --agent demo", " --status failed", " --cwd /nowhere")),
    *((f"ls --{option}",) for option in ("unread", "archived", "by-project", "touched /nowhere")),
    *((f"{command} tour",) for command in ("info", "show", "queue", "wait", "set", "export")),
    *((command,) for command in ("wait", "pending", "doctor", "open --print", "import")),
    *((command,) for command in ("run /empty", "run --detach /empty", "send tour /empty")),
    *((command,) for command in ("set tour effort=off", "rename tour --title NEW", "fork tour")),
    *((command,) for command in ("show tour --answer", "fork tour --print-brief", "seen tour")),
    (f"search {RARE_WORD}",),
    ("usage --since today",),
    (_NEW, "close NEW"),
    (_NEW, "archive NEW"),
    ("run --detach --name NEW /sleep", "cancel NEW"),
    (_ASKING, "allow NEW"),
    (_ASKING, "deny NEW"),
    ("restart",),
    ("stop", "up"),
]
# These read much of the store by their nature, so they have no target.
_WHOLE_STORE = [
    *((command,) for command in ("ls --all --json", "search total", "usage", "usage --by project")),
    ("rm --before 300d --dry-run",),
    ("backup NEW",),
    (_NEW, "rm NEW"),  # It rewrites the search index without the session's words.
]

_WHOLE_STORE_METHODS = ("session/list", "_acphub/search", "_acphub/usage")

_names = (f"name-{number}" for number in count())


def run(bench: Bench) -> Iterator[Figure]:
    with ExitStack() as stack:
        hubs = [ScratchHub(_made(bench, name)) for name in ("large", "empty")]
        size = asyncio.run(large_store.fill(hubs[0].home.database))
        yield measured("The large hub's journals", size, unit="B")
        for hub in hubs:
            stack.callback(hub.stop)
            # After `restart` the hub is another process, which only the command waits for.
            stack.callback(_command, bench, hub, "stop")
            hub.start()
            _command(bench, hub, "run --name tour hello")
        indexing = _command(bench, hubs[0], f"search --wait {RARE_WORD}")
        yield measured("Indexing them for search, from nothing", indexing)
        rest(hubs[0].target())
        large, empty = (resident(relay_processes(hub.pid)) for hub in hubs)
        yield within("Memory at rest", large, _EMPTY, empty, times=2, unit="B")
        yield from _methods(bench, hubs)
        for steps in _WHOLE_STORE:
            large_time, empty_time = _on_both(bench, hubs, steps)
            yield better(_title(steps[-1]), large_time, _EMPTY, empty_time, times=None)
        for steps in _COMMANDS:
            large_time, empty_time = _on_both(bench, hubs, steps)
            title = "`acphub up` after a stop" if steps[0] == "stop" else _title(steps[-1])
            yield within(title, large_time, _EMPTY, empty_time, times=2)


def _made(bench: Bench, name: str) -> Path:
    (folder := bench.folder / name).mkdir()
    return folder


def _title(line: str) -> str:
    return f"`acphub {line.replace('NEW', 'NAME').replace(' tour', ' SESSION')}`"


def _command(bench: Bench, hub: ScratchHub, line: str) -> float:
    def go() -> None:
        command = [*ACPHUB, *shlex.split(line)]
        quiet = subprocess.DEVNULL
        done = subprocess.run(
            command,
            env=hub.environment,
            cwd=bench.folder,
            stdin=quiet,
            stdout=quiet,
            stderr=subprocess.PIPE,
        )
        if done.returncode not in (0, _EXIT_WAITING):
            raise Wrong(f"acphub {line}: {done.stderr.decode(errors='replace')}")

    return seconds(go)


def _on_both(bench: Bench, hubs: list[ScratchHub], steps: tuple[str, ...]) -> list[float]:
    def last_step(hub: ScratchHub) -> float:
        name = next(_names)
        times = [_command(bench, hub, line.replace("NEW", name)) for line in steps]
        shutil.rmtree(bench.folder / name, ignore_errors=True)
        return times[-1]

    return list(bench.medians({hub: partial(last_step, hub) for hub in hubs}).values())


def _methods(bench: Bench, hubs: list[ScratchHub]) -> Iterator[Figure]:
    with ExitStack() as stack:
        clients = [stack.enter_context(hub.target().connect(10 * TIMEOUT_SECONDS)) for hub in hubs]
        for client in clients:
            client.prompt(client.new_session(), "/chunks 100")
        for title in _requests(""):
            contenders = {client: partial(_request, client, title) for client in clients}
            large, empty = bench.medians(contenders, more=2).values()
            if title in _WHOLE_STORE_METHODS:
                yield better(f"`{title}`", large, _EMPTY, empty, times=None)
            else:
                figure = within(f"`{title}`", large, _EMPTY, empty, times=2)
                figure.target += f", or {_NOISE_SECONDS * 1000:g} ms"
                figure.met = figure.met or large <= _NOISE_SECONDS
                yield figure


def _requests(session_id: str) -> dict[str, Json]:
    """By the method's name, which a few words may follow."""
    session = {"sessionId": session_id}
    return {
        "initialize": {"protocolVersion": 1},
        "session/new": PLACE,
        "session/prompt": {**session, "prompt": [{"type": "text", "text": "/empty"}]},
        "session/load": session | PLACE,
        "session/resume": session | PLACE,
        "session/fork": session | PLACE,
        "session/list": {},
        "session/list by cwd": {"cwd": "/"},
        "session/set_mode": {**session, "modeId": "plan"},
        "session/set_config_option": {**session, "configId": "effort", "value": "off"},
        "session/set_title": {**session, "title": "A title"},
        "session/close": session,
        "session/delete": session,
        "_acphub/status": {},
        "_acphub/info by prefix": {"session": session_id[:12]},
        "_acphub/watch": {},
        "_acphub/wait": {},
        "_acphub/pending": {},
        "_acphub/read": {**session, "position": 0},
        "_acphub/search": {"query": RARE_WORD},
        "_acphub/usage": {},
    }


def _request(client: Client, title: str) -> float:
    ends_session = title in ("session/close", "session/delete")
    session_id = client.new_session() if ends_session else client.created[0]
    probe = client.probe
    probe.forget()
    probe.begin(title.split()[0], _requests(session_id)[title])
    response = probe.finish()
    response.check()
    return response.message.at - probe.sent_at
