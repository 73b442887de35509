"""Protocol version 2 over WebSocket, translated from a version 1 agent"""

import time
from collections.abc import Iterator
from contextlib import closing

import msgspec

from acphub.stress.probes.probe import Probe
from acphub.stress.scenarios import play
from acphub.stress.scratch import scratch_hub
from acphub.stress.target import Target
from acphub.stress.workloads import Chunks
from bench.figures import Figure, better
from bench.harness import Bench, Wrong
from bench.peers import ACPREMOTE, peer
from bench.plays import TIMEOUT_SECONDS, race, rest

_HELLO = {
    "protocolVersion": 2,
    "info": {"name": "bench", "version": "1"},
    "_meta": {"acphub": {"agent": "demo"}},
}


def run(bench: Bench) -> Iterator[Figure]:
    with scratch_hub() as hub, peer(ACPREMOTE, bench.environment) as rival:
        socket = hub.target("ws")
        ours = bench.medians({"ours": lambda: _chunks(socket)})["ours"]
        theirs = race(bench, [rival], {"chunks": play(Chunks())})[ACPREMOTE, "chunks"]
    yield better("`chunks` to a version 2 client", ours, ACPREMOTE, theirs, times=3)


def _chunks(target: Target) -> float:
    """A prompt is answered when it begins, so the next one's answer marks the end of a turn."""
    workload = Chunks()
    sent = [update["content"]["text"] for update in workload.updates()]
    with closing(target.link()) as link:
        probe = Probe(link, time.monotonic() + TIMEOUT_SECONDS)
        probe.call("initialize", _HELLO)
        session = probe.call("session/new", {"cwd": "/"})["sessionId"]

        def prompt(text: str) -> None:
            blocks = [{"type": "text", "text": text}]
            probe.begin("session/prompt", {"sessionId": session, "prompt": blocks})

        for text in (f"/prepare {workload.prompt}", "/empty"):
            prompt(text)
            probe.finish().check()
        probe.reserve(2 * sum(map(len, workload.encoded())) + 200 * len(sent))
        prompt(workload.prompt)
        began = probe.sent_at
        probe.finish().check()
        prompt("/empty")
        seconds = probe.finish().message.at - began
        messages = [msgspec.json.decode(message.data) for message in link.inbox]
    updates = [it["params"]["update"] for it in messages if it.get("method") == "session/update"]
    thoughts = [it for it in updates if it["sessionUpdate"] == "agent_thought_chunk"]
    if [it["content"]["text"] for it in thoughts] != sent or not all(
        it["messageId"] for it in thoughts
    ):
        raise Wrong(
            f"{len(thoughts):,} chunks arrived, and are not the {len(sent):,} that were sent"
        )
    rest(target)
    return seconds
