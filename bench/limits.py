"""Each stated limit from both sides, with the hub's memory capped at 1.5 GiB

The time is that of the attempt past the limit. The cap needs Linux.
"""

import json
import resource
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from typing import NamedTuple

import psutil

from acphub.client import local
from acphub.client.errors import Unreachable
from acphub.protocol import jsonrpc
from acphub.protocol.jsonrpc import RpcError
from acphub.protocol.limits import KIB, MIB
from acphub.stress import checks
from acphub.stress.memory import watch_memory
from acphub.stress.probes.wire import Fault
from acphub.stress.scratch import ACPHUB, ScratchHub, Transport, scratch_hub
from acphub.stress.target import PLACE, Client
from acphub.stress.workloads import BigLine
from bench.figures import Figure, measured
from bench.harness import Bench, Missing, Wrong

_CAP = 1536 * MIB
_SECONDS = 60
_AGENTS = 3


class Limit(NamedTuple):
    name: str
    at: int
    #: Whether the hub takes this size or number.
    takes: Callable[[ScratchHub, int], bool]
    #: How closely the attempt can aim.
    slack: int = 0


def run(bench: Bench) -> Iterator[Figure]:
    if not hasattr(resource, "prlimit"):
        raise Missing("only Linux can cap another process's memory")
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    peak = 0
    for limit in _limits(bench):
        with scratch_hub(f"[limits]\nmax_agents = {_AGENTS}\n") as hub:
            psutil.Process(hub.pid).rlimit(resource.RLIMIT_DATA, (_CAP, _CAP))
            with watch_memory(hub.pid) as memory:
                inside = limit.takes(hub, limit.at - limit.slack)
                start = time.perf_counter()
                outside = limit.takes(hub, limit.at + limit.slack + 1)
                figure = measured(limit.name, time.perf_counter() - start)
            peak = max(peak, memory.peak if memory else 0)
            figure.target, figure.met = "taken at it, refused past it", inside and not outside
            if not figure.met:
                figure.note = "Taken past the limit." if outside else "Refused inside the limit."
            if hub.call("_acphub/status")["pid"] != hub.pid:
                raise Wrong(f"the hub did not survive: {limit.name}")
            yield figure
    yield measured("The hub's highest memory in any of these", peak, unit="B")


def _limits(bench: Bench) -> list[Limit]:
    transports: tuple[Transport, ...] = ("ws", "http1", "stdio")
    return [
        *(Limit(f"A request of 64 MiB, {t}", 64 * MIB, partial(_request, t)) for t in transports),
        Limit("A prompt of 64 MiB", 64 * MIB, _prompt, KIB),
        Limit("An agent's line of 64 MiB", 64 * MIB, partial(_update, whole=False), KIB),
        Limit("An update of 15 MiB goes whole", 15 * MIB, partial(_update, whole=True), KIB),
        Limit("JSON nested about 750 deep", 750, _nesting, 50),
        Limit("1,024 connections", 1024, _connections),
        Limit("256 network connections", 256, _network_connections),
        Limit("1,024 open requests", 1024, _open_requests),
        Limit("100 queued prompts", 100, _queue),
        Limit(f"`max_agents = {_AGENTS}`", _AGENTS, _agents),
        Limit("A name of 100 characters", 100, _name),
        Limit("A brief of 1,048,576 characters", MIB, _brief),
        Limit("A search of 1,000 characters", 1000, _search),
        Limit("A transcript's line of 256 MiB", 256 * MIB, partial(_transcript, bench), KIB),
        Limit("A config.toml of 1 MiB", MIB, _config),
    ]


def _succeeds(attempt: Callable[[], object]) -> bool:
    try:
        attempt()
    except (Fault, RpcError, Unreachable) as refusal:
        if isinstance(refusal, Fault) and refusal.check == "timeout":
            raise Wrong(f"neither taken nor refused: {refusal}") from refusal
        return False
    return True


def _raw_ping(client: Client, params: Callable[[int], bytes]) -> bool:
    """`params` is given the bytes that the rest of the message takes."""
    probe = client.probe
    probe.awaited = "limit"
    template = b'{"jsonrpc":"2.0","id":"limit","method":"_acphub/ping","params":%b}'

    def attempt() -> None:
        probe.link.send(template % params(len(template) - 2) + b"\n", None)
        probe.finish().check()

    taken = _succeeds(attempt)
    probe.call("_acphub/ping", {})  # The connection goes on either way.
    return taken


def _request(transport: Transport, hub: ScratchHub, size: int) -> bool:
    size -= transport == "http1"  # The body has the newline too.
    with hub.target(transport).connect(_SECONDS) as client:
        return _raw_ping(client, lambda rest: b'{"a":"%b"}' % (b"x" * (size - rest - 8)))


def _nesting(hub: ScratchHub, depth: int) -> bool:
    with hub.target().connect(_SECONDS) as client:
        return _raw_ping(client, lambda _: b'{"a":%b}' % (b"[" * depth + b"]" * depth))


def _prompt(hub: ScratchHub, size: int) -> bool:
    with hub.target().connect(_SECONDS) as client:
        return _succeeds(partial(client.prompt, client.new_session(), "/empty ".ljust(size, "x")))


def _update(hub: ScratchHub, size: int, *, whole: bool) -> bool:
    with hub.target().connect(_SECONDS) as client:
        client.prompt(session_id := client.new_session(), BigLine(size).prompt)
        if failures := checks.check_size(client.probe.link.inbox):
            raise Wrong(failures["size"])
        results = [m.data for m in client.probe.link.inbox if b"tool_call_update" in m.data[:300]]
        client.prompt(session_id, "/empty")
        return any(not whole or len(result) > size for result in results)


def _connections(hub: ScratchHub, number: int) -> bool:
    with ExitStack() as stack:
        for _ in range(number - 1):
            connection = local.connect_if_running(hub.home)
            assert connection
            stack.enter_context(connection).sendall(jsonrpc.request(0, "_acphub/ping", {}))
            connection.recv(KIB)
        taken = _succeeds(partial(hub.call, "_acphub/ping"))
    time.sleep(1)  # For the hub to see them go.
    return taken


def _network_connections(hub: ScratchHub, number: int) -> bool:
    with ExitStack() as stack:
        taken = _succeeds(
            lambda: [stack.enter_context(closing(hub.target().link())) for _ in range(number)]
        )
    time.sleep(1)
    return taken


def _open_requests(hub: ScratchHub, number: int) -> bool:
    with hub.target().connect(_SECONDS) as client:
        waiting = client.probe.call("_acphub/watch", {})
        for _ in range(number):
            client.probe.begin("_acphub/watch", {"revision": waiting["revision"]})
        client.probe.settle(0.5)
        return not client.probe.is_answered()


def _queue(hub: ScratchHub, number: int) -> bool:
    with hub.target().connect(_SECONDS) as client:
        prompt = {"sessionId": client.new_session(), "prompt": [{"type": "text", "text": "/sleep"}]}
        client.probe.call("_acphub/submit", prompt)
        client.probe.settle(0.2)
        return _succeeds(lambda: [hub.call("_acphub/submit", prompt) for _ in range(number)])


def _agents(hub: ScratchHub, number: int) -> bool:
    with hub.target().connect(_SECONDS) as client:
        return _succeeds(lambda: [client.new_session() for _ in range(number)])


def _name(hub: ScratchHub, length: int) -> bool:
    with hub.target().connect(_SECONDS) as client:
        params = {"sessionId": client.new_session(), "name": "é" * length}
        return _succeeds(partial(hub.call, "_acphub/configure", params))


def _brief(hub: ScratchHub, length: int) -> bool:
    with hub.target().connect(_SECONDS) as client:
        params = {"sessionId": client.new_session(), "_meta": {"acphub": {"brief": "é" * length}}}
        fork = partial(client.probe.call, "session/fork", params | PLACE)
        return _succeeds(lambda: client.created.append(fork()["sessionId"]))


def _search(hub: ScratchHub, length: int) -> bool:
    return _succeeds(partial(hub.call, "_acphub/search", {"query": ("ab " * length)[:length]}))


def _transcript(bench: Bench, hub: ScratchHub, size: int) -> bool:
    start = {"type": "session", "version": 3, "id": f"line-{size}", "cwd": "/project"}
    said = {"type": "message", "id": "a", "message": {"role": "user", "content": "Hello"}}
    long = {"type": "custom", "id": "b", "data": "x" * size}
    path = bench.folder / "session.jsonl"
    path.write_text("".join(f"{json.dumps(record)}\n" for record in (start, said, long)))
    counts = bench.output([*ACPHUB, "import", "--json", str(path)], hub.environment)
    return not json.loads(counts.splitlines()[-1])["malformedLines"]


def _config(hub: ScratchHub, size: int) -> bool:
    hub.home.config.write_text('default_agent = "demo"\n#'.ljust(size, "x"))
    with ExitStack() as stack:
        return _succeeds(lambda: stack.enter_context(hub.target().connect(_SECONDS)).new_session())
