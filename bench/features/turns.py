"""Reading, forking, handing over and exporting a long session"""

import time
from contextlib import closing

from acphub.protocol import events
from acphub.protocol.jsonrpc import Json
from acphub.store.records import Record, RunState
from acphub.store.store import open_store
from acphub.stress.probes.probe import Probe
from acphub.stress.scratch import ScratchHub
from bench.features.site import Site
from bench.features.stored import Turns
from bench.features.table import Case, Group, Growth
from bench.features.ways import (
    ITS_PAGE,
    Command,
    OnPage,
    Python,
    Timed,
    Tools,
    confirm,
    go,
    in_menu,
    put,
    see,
    send,
)
from bench.plays import TIMEOUT_SECONDS

_SESSION = "a-long-session"
_LAST_WORDS = "That ends step{size}x."


async def _fill(hub: ScratchHub, size: int) -> None:
    turns, at = Turns(calls=3, chunks=120), events.now()
    record = Record(id=_SESSION, cwd=str(hub.home.root.parent), agent="worker", title="Long")
    record.run = RunState(prompted=True)
    async with open_store(hub.home.database) as store:
        journal = store.create(record)
        for number in range(1, size + 1):
            journal.append(turns.lines(record, number, f"Now do step {number}.", at))
            await journal.flush()


def _set_up(site: Site) -> None:
    site.take_up(site.client.load_session(_SESSION))
    half = site.size // 2
    position = site.client.info(_SESSION).position // 2
    site.facts |= {"half": half, "position": position, "next": f"Now do step {half + 1}."}


class _Load:
    """`session/load` over WebSocket, to the last byte of its reply."""

    def __init__(self, version: int) -> None:
        self._version = version
        self.name = f"editor of version {version}"

    def __call__(self, site: Site) -> Timed:
        hello = {"protocolVersion": self._version, "info": {"name": "bench", "version": "1"}}
        params: Json = {"sessionId": _SESSION, "cwd": str(site.folder), "mcpServers": []}
        method = "session/load"
        if self._version == 2:
            method, params = "session/resume", params | {"replayFrom": {"type": "start"}}
        with closing(site.hub.target().link()) as link:
            probe = Probe(link, time.monotonic() + TIMEOUT_SECONDS)
            probe.call("initialize", hello | {"_meta": {"acphub": {"probe": False}}})
            probe.begin(method, params)
            (response := probe.finish()).check()
            end = b"".join(message.data for message in link.inbox[-20:])
        return Timed(response.message.at - probe.sent_at, end.decode())


def _history(site: Site, **where: int) -> object:
    *_, batch = site.client.history(_SESSION, **where).batches()
    return batch[-5:]


def _takes_fork(site: Site) -> str:
    """The last words of the one fork that there is, which then goes."""
    (row,) = (row for row in site.client.sessions() if row.forked_from == _SESSION)
    answer = site.client.last_answer(row.session_id)
    site.client.delete(row.session_id)
    return answer


def _new_folder(site: Site) -> None:
    (site.folder / site.facts["word"]).mkdir()


_CASES = [
    Case(
        "The last answer",
        Growth.FLAT,
        [
            Command("show {session} --answer"),
            Python(lambda site: site.client.last_answer(_SESSION)),
            Tools(wait={"sessions": [_SESSION]}),
        ],
        shows=_LAST_WORDS,
    ),
    Case(
        "The end",
        Growth.FLAT,
        [
            Command("show {session} --tail 40"),
            Python(lambda site: _history(site, last_bytes=100_000)),
            Tools(read={"session": _SESSION, "end": True}),
            OnPage([go("#/s/{session}"), see(".message", _LAST_WORDS)]),
        ],
        shows=_LAST_WORDS,
    ),
    Case(
        "The middle",
        Growth.FLAT,
        [
            Command("show {session} --at {position}"),
            Tools(read={"session": _SESSION, "position": "{position}"}),
            OnPage([go("#/s/{session}/{position}"), see(".message", "{next}")]),
        ],
        shows="{next}",
    ),
    Case(
        "Read it all",
        Growth.LINEAR,
        [Command("show {session}"), Python(_history), _Load(1), _Load(2)],
        shows=_LAST_WORDS,
    ),
    Case("Export it as JSONL", Growth.LINEAR, [Command("export {session}")], _LAST_WORDS),
    Case(
        "Export it as Markdown",
        Growth.LINEAR,
        [Command("export {session} --format markdown")],
        shows=_LAST_WORDS,
    ),
    Case(
        "Export it as HTML",
        Growth.LINEAR,
        [
            Command("export {session} --format html"),
            OnPage([*in_menu("Export"), see("#toasts p"), see("#toasts:empty")], ITS_PAGE),
        ],
        shows=_LAST_WORDS,
        runs_once=True,
    ),
    Case(
        "A brief",
        Growth.LINEAR,
        [
            Command("fork {session} --print-brief"),
            Python(lambda site: site.session.brief()),
            OnPage([*in_menu("Hand over"), see("dialog textarea", _LAST_WORDS)], ITS_PAGE),
        ],
        shows=_LAST_WORDS,
    ),
    Case(
        "Hand over",
        Growth.LINEAR,
        [
            Command("fork {session} --agent reviewer --answer {word}"),
            Python(lambda site: site.session.fork(agent="reviewer").prompt("Go on").text()),
            OnPage(
                [
                    *in_menu("Hand over"),
                    see("dialog textarea", _LAST_WORDS),
                    put("dialog select", "reviewer"),
                    confirm("Hand over"),
                    see(".brief"),
                    *send("{word}"),
                    see(".message", "Answer to"),
                ],
                ITS_PAGE,
            ),
        ],
        shows="Answer to",
        holds=_takes_fork,
    ),
    Case(
        "Fork from the middle",
        Growth.LINEAR,
        [
            Command("fork {session} --turn {half}"),
            Python(lambda site: site.session.fork(turn=site.facts["half"])),
        ],
        holds=lambda site: _takes_fork(site).endswith(site.fill_in("step{half}x.")),
    ),
    Case(
        "Fork",
        Growth.LINEAR,
        [
            Command("fork {session}"),
            Python(lambda site: site.session.fork()),
            OnPage([*in_menu("Fork"), see(".note", "Forked from")], ITS_PAGE),
        ],
        holds=lambda site: _takes_fork(site).endswith(site.fill_in(_LAST_WORDS)),
    ),
    Case(
        "One more turn",
        Growth.FLAT,
        [
            Command("send {session} {word}"),
            Python(lambda site: site.say("{word}")),
            OnPage([*send("{word}"), see(".message", "Answer to {word}")], ITS_PAGE),
        ],
        shows="Answer to {word}",
    ),
    Case(
        "Move it to another folder",
        Growth.FLAT,
        [
            Command("set {session} --cwd {word}"),
            Python(lambda site: site.session.move(site.folder / site.facts["word"])),
        ],
        before=_new_folder,
        holds=lambda site: site.client.info(_SESSION).row.cwd.endswith(site.facts["word"]),
    ),
]

run = Group(50, "turns", _set_up, _CASES, _fill).run
