"""The process that indexes, so that the hub's event loop, GIL and memory stay out of it.

It takes `Request`s with rising numbers, and sends a `Report` after every step.
"""

import contextlib
import sys
from pathlib import Path

import apsw
import msgspec

from acphub.store.search.index import DAMAGE
from acphub.store.search.indexer import Indexer
from acphub.store.search.reports import EXIT_DAMAGED, Report, Request
from acphub.system import platforms
from acphub.system.worker_main import HubPipe, run_worker

_NICENESS = 10
_MAX_WARNINGS = 10


def _index(indexer: Indexer, hub: HubPipe) -> None:
    request, is_busy = Request(0, {}, False), False
    while True:
        latest = None
        while hub.has_message() or not (is_busy or latest):
            if (latest := hub.receive()) is None:
                return
        if latest:
            request = msgspec.json.decode(latest, type=Request)
            indexer.use_prices(request.prices)
            indexer.discover()
        indexer.step(usage_first=request.usage_first)
        backlog = indexer.backlog()
        is_busy = not backlog.is_empty
        report = Report(request.number, backlog, indexer.warnings[:_MAX_WARNINGS])
        indexer.warnings.clear()
        hub.send(msgspec.json.encode(report))


def serve(store: Path, hub: HubPipe) -> None:
    platforms.yield_to_others()
    try:
        with contextlib.closing(Indexer(store)) as indexer:
            _index(indexer, hub)
            indexer.tidy()
    except apsw.Error as error:
        print(error, file=sys.stderr)
        sys.exit(EXIT_DAMAGED if isinstance(error, DAMAGE) else 1)


if __name__ == "__main__":
    run_worker(serve, _NICENESS)
