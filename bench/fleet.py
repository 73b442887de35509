"""Long lists, and many hubs on NATS"""

import json
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial

import psutil

from acphub.fleet.bus.subjects import HISTORY_STREAM, ROWS_STREAM
from acphub.protocol.jsonrpc import Json
from acphub.protocol.limits import MAX_PAGE_BYTES
from acphub.stress.cases import Outcome, Trial
from acphub.stress.demo.commands import BigList
from acphub.stress.listing import listed_id
from acphub.stress.scratch import ScratchHub, scratch_hub
from acphub.stress.workloads import Chunks, Stream, Workload
from bench.figures import Figure, at_most, better, measured, within
from bench.harness import Bench, Wrong, seconds, tool
from bench.plays import TIMEOUT_SECONDS, checked, cpu_seconds, rest
from tests.support.nats_server import NatsServer

_HUBS = 25
_SESSIONS = 210
_MANY_ROWS = 100_000
_IDLE_SECONDS = 10


def run(bench: Bench) -> Iterator[Figure]:
    yield from lists(bench)
    tool("nats-server")
    yield from streams(bench)
    yield from many_hubs(bench)


def lists(bench: Bench) -> Iterator[Figure]:
    with scratch_hub(rows=BigList()) as hub, scratch_hub(rows=BigList(_MANY_ROWS)) as large:
        pages = _pages(hub)
        _check_rows(pages, [listed_id(number) for number in range(BigList().count)])
        yield at_most(f"big-list, {sum(map(len, pages)) / 1e6:.1f} MB", len(pages), 2, unit="pages")
        _rest(hub, large)
        times = bench.medians(
            {
                "ours": partial(_first_page_seconds, hub),
                "large": partial(_first_page_seconds, large),
                "json": lambda: seconds(lambda: json.dumps(json.loads(pages[0]))),
            },
            more=3,
        )
    yield better("A 14 MiB page", times["ours"], "json, both ways", times["json"], times=3)
    work = f"A 14 MiB page of {_MANY_ROWS:,} rows"
    yield within(work, times["large"], f"of {BigList().count:,}", times["ours"], times=1.5)


def streams(bench: Bench) -> Iterator[Figure]:
    """The local time is that of a hub in no fleet."""
    with scratch_hub() as alone, _two_hubs(bench) as (server, owner, mirror):
        times = bench.medians(
            {
                "local": partial(_play, Chunks(), alone, alone),
                "peer": partial(_play, Chunks(), owner, mirror),
            }
        )
        work = "`chunks` from a peer's session"
        yield within(work, times["peer"], "local", times["local"], times=3)
        yield from _cost_of_a_turn(server, owner, mirror)


def from_a_peer(bench: Bench, workload: Workload) -> float:
    tool("nats-server")
    with _two_hubs(bench) as (_, owner, mirror):
        return bench.median(partial(_play, workload, owner, mirror))


@contextmanager
def _two_hubs(bench: Bench) -> Iterator[tuple[NatsServer, ScratchHub, ScratchHub]]:
    with _server(bench, "streams") as server, scratch_hub() as owner, scratch_hub() as mirror:
        _join(owner, server, "owner", "control")
        _join(mirror, server, "mirror", "list")
        _rest(owner, mirror)
        yield server, owner, mirror


def many_hubs(bench: Bench) -> Iterator[Figure]:
    with _server(bench, "many") as server, ExitStack() as stack:
        hubs = [stack.enter_context(scratch_hub(rows=BigList(_SESSIONS))) for _ in range(_HUBS)]
        processes = [psutil.Process(hub.pid) for hub in hubs]
        nats = [psutil.Process(server.process.pid)]
        total = _HUBS * _SESSIONS

        def converge() -> None:
            with ThreadPoolExecutor(_HUBS) as pool:
                names = (f"hub-{number}" for number in range(_HUBS))
                list(pool.map(lambda hub, name: _join(hub, server, name, "read"), hubs, names))
            for hub in hubs:
                _until(lambda hub=hub: hub.call("_acphub/status")["sessions"] == total)

        before = cpu_seconds(processes)
        yield measured(f"{_HUBS} hubs with {_SESSIONS} sessions each converge", seconds(converge))
        spent = cpu_seconds(processes) - before
        yield measured("CPU to mirror a 3.9 KB row", spent / (_HUBS * total))
        for number, hub in enumerate(hubs):
            owners = ["" if other == number else f"@hub-{other}" for other in range(_HUBS)]
            _check_rows(_pages(hub), [listed_id(n) + at for at in owners for n in range(_SESSIONS)])
        state = server.stream(ROWS_STREAM)["state"]
        yield measured("Such a row on NATS", state["bytes"] / total, unit="B")
        yield from _one_change(server, hubs)

        _rest(*hubs)
        before, nats_before = cpu_seconds(processes), cpu_seconds(nats)
        time.sleep(_IDLE_SECONDS)
        share = 100 / _IDLE_SECONDS
        idle = (cpu_seconds(processes) - before) * share / _HUBS
        yield measured(f"CPU of an idle hub among {_HUBS}", idle, unit="%")
        yield measured("CPU of NATS meanwhile", (cpu_seconds(nats) - nats_before) * share, unit="%")
        memory = max(process.memory_info().rss for process in processes)
        yield measured("Memory of the largest hub", memory, unit="B")
        disk = sum(file.stat().st_size for file in hubs[0].home.root.glob("acphub.db"))
        yield measured("Disk for a mirrored row", disk / total, unit="B")


def _one_change(server: NatsServer, hubs: list[ScratchHub]) -> Iterator[Figure]:
    def renamed(hub: ScratchHub) -> bool:
        info = hub.call("_acphub/info", {"session": f"{listed_id(0)}@hub-0"})
        return bool(info["session"]["_meta"]["acphub"]["name"])

    def change() -> None:
        hubs[0].call("_acphub/configure", {"sessionId": listed_id(0), "name": "changed"})
        for hub in hubs[1:]:
            _until(partial(renamed, hub))

    with server.count("$KV.acphub.*.row.*") as rows:
        elapsed = seconds(change)
        time.sleep(1)
    yield at_most("One changed row sends", rows[0], 1, unit="row")
    yield measured(f"It reaches the other {_HUBS - 1} hubs", elapsed)


def _cost_of_a_turn(server: NatsServer, owner: ScratchHub, mirror: ScratchHub) -> Iterator[Figure]:
    """A session that talks at a model's pace, and that no client of the mirror follows."""
    stream = Stream(count=500, rate=50)
    duration = stream.count / stream.rate
    with owner.target().connect(TIMEOUT_SECONDS) as client:
        session = client.new_session()
        _rest(owner, mirror)
        processes = [psutil.Process(mirror.pid)]
        before, stored = cpu_seconds(processes), server.stream(HISTORY_STREAM)["state"]["bytes"]
        client.prompt(session, stream.prompt)
        cpu = 100 * (cpu_seconds(processes) - before) / duration
        stored = server.stream(HISTORY_STREAM)["state"]["bytes"] - stored
    yield measured("CPU to mirror a session at 50 updates a second", cpu, unit="%")
    yield measured("Its history on NATS, each second", stored / duration, unit="B")


def _play(workload: Workload, owner: ScratchHub, reader: ScratchHub) -> float:
    """From the prompt to its response, at a client of `reader`, with every update checked."""
    outcome = Outcome("acphub", "fleet", workload.name)
    with (
        owner.target().connect(TIMEOUT_SECONDS) as maker,
        reader.target().connect(TIMEOUT_SECONDS) as client,
    ):
        session = None
        if reader is not owner:
            session = f"{maker.new_session()}@owner"
            _until(lambda: session in str(reader.call("session/list")))
        Trial(client, None, session).play(outcome, workload)
    _rest(owner, reader)
    return checked(outcome).seconds or 0


def _pages(hub: ScratchHub) -> list[bytes]:
    pages: list[bytes] = []
    params: Json = {}
    with hub.target().connect(TIMEOUT_SECONDS) as client:
        while params.get("cursor") or not pages:
            client.probe.forget()
            client.probe.begin("session/list", params)
            pages.append(bytes(client.probe.finish().message.data))
            params = {"cursor": json.loads(pages[-1])["result"].get("nextCursor")}
    return pages


def _check_rows(pages: list[bytes], expected: list[str]) -> None:
    listed = [row["sessionId"] for page in pages for row in json.loads(page)["result"]["sessions"]]
    if sorted(listed) != sorted(expected) or max(map(len, pages)) > MAX_PAGE_BYTES:
        raise Wrong(f"{len(listed):,} rows in {len(pages)} pages, of {len(expected):,}")


def _first_page_seconds(hub: ScratchHub) -> float:
    """From the request to the last byte of the reply, over WebSocket."""
    with hub.target().connect(TIMEOUT_SECONDS) as client:
        client.probe.forget()
        client.probe.reserve(2 * MAX_PAGE_BYTES)
        client.probe.begin("session/list", {})
        return client.probe.finish().message.at - client.probe.sent_at


def _rest(*hubs: ScratchHub) -> None:
    with ThreadPoolExecutor(len(hubs)) as pool:
        list(pool.map(rest, [hub.target() for hub in hubs]))


def _join(hub: ScratchHub, server: NatsServer, name: str, share: str) -> None:
    hub.call("_acphub/fleet/join", {"server": {"urls": [server.url]}, "name": name, "share": share})


def _until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise Wrong("the hubs did not converge")
        time.sleep(0.01)


@contextmanager
def _server(bench: Bench, name: str) -> Iterator[NatsServer]:
    server = NatsServer(bench.folder / name).start()
    try:
        yield server
    finally:
        server.stop()
