"""Reopening a session in a stock client"""

import json
from collections.abc import Iterator
from functools import partial
from itertools import islice

from acphub.stress.scratch import scratch_hub
from acphub.stress.text import lines
from acphub.stress.workloads import Repeat
from bench import peers
from bench.figures import Figure, better, within
from bench.harness import Bench, Wrong
from bench.plays import TIMEOUT_SECONDS
from bench.real import ALONE, commands, editor, place, real_agent

_TURNS = 20
#: The scripted model streams this in 1,000 pieces.
_ANSWER = "".join(islice(lines("ascii"), 1000))[:15_999] + "."


def run(bench: Bench) -> Iterator[Figure]:
    yield from real_session(bench)
    yield repeated_output()


def real_session(bench: Bench) -> Iterator[Figure]:
    with real_agent(bench.folder / "reopen", "claude", {"long": [{"text": _ANSWER}]}) as real:
        ways = commands(real)
        with editor(ways["acphub"], real.env) as probe:
            session = probe.call("session/new", place(real))["sessionId"]
            for _ in range(_TURNS):
                prompt = [{"type": "text", "text": "[mock:long]"}]
                probe.call("session/prompt", {"sessionId": session, "prompt": prompt})
        real.acphub("close", session)

        sizes = {}
        for name, command in ways.items():
            with editor(command, real.env) as probe:
                probe.forget()
                probe.call("session/load", {"sessionId": session, **place(real)})
                sizes[name] = [len(message.data) for message in probe.link.inbox]
        work = f"Reopening {_TURNS} turns of Claude"
        ours, theirs = sizes.values()
        yield within(f"{work}: messages", len(ours), ALONE, len(theirs), times=2, unit="")
        yield within(f"{work}: bytes", sum(ours), ALONE, sum(theirs), times=2, unit="B")

        def handled(command: list[str]) -> float:
            client = [*peers.python_script("sdk_reopen.py"), session, str(real.project)]
            seconds, characters = bench.output([*client, *command], real.env).split()
            if int(characters) != _TURNS * len(_ANSWER):
                raise Wrong(f"{command[0]} replayed {int(characters):,} characters")
            return float(seconds)

        times = bench.medians({name: partial(handled, command) for name, command in ways.items()})
        work = f"{work}: until the Python SDK has it all"
        yield better(work, times["acphub"], ALONE, times[ALONE], times=4)


def repeated_output() -> Figure:
    workload = Repeat()
    with scratch_hub() as hub, hub.target().connect(TIMEOUT_SECONDS) as client:
        client.prompt(session := client.new_session(), workload.prompt)
        client.probe.forget()
        client.load_session(session)
        replayed = [message.data for message in client.probe.link.inbox]
    output = "".join(islice(lines(), workload.count))
    if not any(json.dumps(output, ensure_ascii=False).encode() in data for data in replayed):
        raise Wrong("the replay lacks the call's output")
    work = f"Reopening a call whose {workload.count:,} updates repeat its output"
    size = sum(map(len, replayed))
    return within(work, size, "the output", len(output.encode()), times=3, unit="B")
