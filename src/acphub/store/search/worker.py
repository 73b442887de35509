"""The process that indexes, so that the hub's event loop, GIL and memory stay out of it.

Each line on stdin is a `Request` with a rising number. After every step the worker prints a
`Report`. It exits when stdin closes, and may be killed at any moment.
"""

import contextlib
import os
import select
import sys
from pathlib import Path

import apsw
import msgspec

from acphub.protocol.framer import Framer
from acphub.store.search.index import DAMAGE
from acphub.store.search.indexer import Indexer
from acphub.store.search.reports import EXIT_DAMAGED, Report, Request
from acphub.system import platforms

_NICENESS = 10
_MAX_WARNINGS = 10


def serve(indexer: Indexer) -> None:
    request, busy, framer = 0, False, Framer()
    while True:
        if select.select([0], [], [], 0 if busy else None)[0]:
            if not (data := os.read(0, 1 << 20)):
                return
            for line in framer.feed(data)[-1:]:
                assert isinstance(line, bytes)
                latest = msgspec.json.decode(line, type=Request)
                request = latest.number
                indexer.use_prices(latest.prices)
                indexer.discover()
        indexer.step()
        backlog = indexer.backlog()
        busy = not backlog.is_empty
        report = Report(request, backlog, indexer.warnings[:_MAX_WARNINGS])
        indexer.warnings.clear()
        os.write(1, msgspec.json.encode(report) + b"\n")


def main() -> None:
    os.setpgid(0, 0)  # Ctrl-C reaches only the hub, which then ends this process.
    os.nice(_NICENESS)
    platforms.yield_to_others()
    try:
        with contextlib.closing(Indexer(Path(sys.argv[1]))) as indexer:
            serve(indexer)
            indexer.tidy()
    except BrokenPipeError:
        pass  # The hub is gone.
    except apsw.Error as error:
        print(error, file=sys.stderr)
        sys.exit(EXIT_DAMAGED if isinstance(error, DAMAGE) else 1)


if __name__ == "__main__":
    main()
