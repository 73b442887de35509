"""Reading `big-line` to typed messages, in 64 KiB reads"""

import statistics
import tracemalloc
from collections.abc import Iterator

from acphub.protocol.limits import KIB
from acphub.protocol.messages import MessageReader
from acphub.stress.text import Script
from acphub.stress.workloads import BigLine, Chunks
from bench import peers
from bench.figures import Figure, at_most, better
from bench.harness import Bench

_READ_BYTES = 64 * KIB
#: Passes in one process, after one to warm it up.
_PASSES = 7


def _time(bench: Bench, command: list[str]) -> float:
    return statistics.median(map(float, bench.output(command).split()[1:]))


def _line(size: int, text: Script = "source") -> list[bytes]:
    return list(BigLine(size, text).lines("s"))[1:]


def beside_the_sdks(bench: Bench, work: str, lines: list[bytes], *, times: float | None) -> Figure:
    """Compared with the faster of the two."""
    path = bench.folder / "lines.jsonl"
    path.write_bytes(b"".join(lines))
    arguments = [str(path), str(len(lines)), str(_PASSES + 1)]
    commands = {
        peers.TYPESCRIPT: [*peers.node_script("sdk_reader.mjs"), *arguments],
        peers.PYTHON: [*peers.python_script("sdk_reader.py"), *arguments],
    }
    theirs = {name: _time(bench, command) for name, command in commands.items()}
    fastest = min(theirs, key=theirs.__getitem__)
    ours = _time(bench, [*peers.python_script("acphub_reader.py"), *arguments])
    return better(work, ours, fastest, theirs[fastest], times=times)


def run(bench: Bench) -> Iterator[Figure]:
    ascii_line = _line(10_000_000, "ascii")
    yield beside_the_sdks(bench, "One line of 1 MB", _line(1_000_000), times=3)
    yield beside_the_sdks(bench, "20,000 small lines", list(Chunks(20_000).lines("s")), times=3)
    yield beside_the_sdks(bench, "One ASCII line of 10 MB", ascii_line, times=None)

    # The reads count too: the reader keeps them until the line ends.
    tracemalloc.start()
    reader, data = MessageReader(), ascii_line[0]
    for start in range(0, len(data), _READ_BYTES):
        reader.feed(data[start : start + _READ_BYTES])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    yield at_most("Allocated for the ASCII line of 10 MB", peak / 1e6, 33, unit="MB")
