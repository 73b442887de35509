"""The methods about history. What reads much is answered off the event loop."""

import asyncio
import contextlib
import threading
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial
from typing import Annotated, Literal, TypeVar

import apsw
import msgspec

from acphub.history import erasing
from acphub.history.costs import RowCosts
from acphub.history.indexing import Indexing, Need
from acphub.hub.api import Call, Hub, Params, errors
from acphub.protocol.history import ERASE, EXPORT, MAX_WAIT_SECONDS, SEARCH, USAGE, Behind, Exported
from acphub.protocol.jsonrpc import Json
from acphub.store import export, usage
from acphub.store.database import open_reader
from acphub.store.search import find, index, query
from acphub.store.search.touched import sessions_touching

T = TypeVar("T")
Opener = Callable[[], contextlib.AbstractContextManager[apsw.Connection]]
Seconds = Annotated[float, msgspec.Meta(ge=0, le=MAX_WAIT_SECONDS)]
WaitFor = Literal["messages", "everything"]

_THREADS = 2
_STEPS_BETWEEN_CHECKS = 100_000


class _Search(find.Search, kw_only=True):
    wait: Seconds = 1
    wait_for: WaitFor = "messages"


class _Usage(usage.Question, kw_only=True):
    # A sum that is too low misleads more than a missing hit does.
    wait: Seconds = 3
    wait_for: WaitFor = "messages"


class _Export(Params):
    session: str
    source: Literal["journal", "original"] = "journal"
    cursor: str | None = None


class _History:
    def __init__(self, hub: Hub, indexing: Indexing, threads: Executor) -> None:
        self._hub = hub
        self._indexing = indexing
        self._threads = threads
        self.costs = RowCosts(hub.store, indexing)

    async def priced(self) -> None:
        await self.costs.wait()

    async def touching(self, path: str, seconds: float) -> tuple[list[int], Behind | None]:
        return await self._indexed(seconds, "everything", partial(sessions_touching, path=path))

    async def search(self, call: Call, params: _Search) -> Json:
        query.parse(params.query)  # To refuse it before any wait.
        return await self._from_index(params, params.wait_for, partial(find.find, search=params))

    async def usage(self, call: Call, params: _Usage) -> Json:
        need: Need = "everything" if params.wait_for == "everything" else "usage"
        reply = await self._from_index(params, need, partial(usage.summed, question=params))
        if "behind" in reply and not reply["behind"].messages:
            del reply["behind"]
        return reply

    async def erase(self, call: Call, params: Params) -> Json:
        self._hub.check_writable()
        await erasing.erase(self._hub.store, self._indexing)
        return {}

    async def export(self, call: Call, params: _Export) -> Exported:
        session = self._hub.resolve(params.session).journal
        if params.cursor is None and not await self._hub.store.settle([session]):
            self._hub.check_writable()
        read = export.journal_page if params.source == "journal" else export.original_page

        def page(db: apsw.Connection) -> Exported:
            db.execute("BEGIN")  # One snapshot, until the connection closes.
            return read(db, session.key, params.cursor)

        path = self._hub.store.path
        exported = await self._aside(lambda: contextlib.closing(open_reader(path)), page)
        if session.removed:
            raise errors.no_session(params.session)
        return exported

    async def _from_index(
        self, params: _Search | _Usage, need: Need, answer: Callable[[apsw.Connection], Json]
    ) -> Json:
        if params.session is not None:
            params.session = self._hub.resolve(params.session).id
        seconds = params.wait if params.cursor is None else 0
        reply, behind = await self._indexed(seconds, need, answer)
        return reply | ({"behind": behind} if behind else {})

    async def _indexed(
        self, seconds: float, need: Need, answer: Callable[[apsw.Connection], T]
    ) -> tuple[T, Behind | None]:
        for _ in range(2):
            behind = await self._indexing.catch_up(seconds, need)
            try:
                reply = await self._aside(partial(index.reading, self._hub.store.path), answer)
            except index.DAMAGE:
                self._indexing.discard()
            else:
                return reply, behind
        raise errors.failed(
            (behind and behind.problem) or "The search index is being made anew. Try again soon."
        )

    async def _aside(self, opener: Opener, work: Callable[[apsw.Connection], T]) -> T:
        """Run `work` in a thread, on a connection of its own. Cancelling this ends its query."""
        abandoned = threading.Event()

        def run() -> T:
            with opener() as db:
                db.set_progress_handler(abandoned.is_set, _STEPS_BETWEEN_CHECKS)
                return work(db)

        try:
            return await asyncio.wrap_future(self._threads.submit(run))
        finally:
            abandoned.set()


@contextlib.asynccontextmanager
async def open_history(hub: Hub) -> AsyncIterator[None]:
    """Keep the index current and serve the methods. Enter it before anything is appended."""
    indexing = Indexing(
        hub.store,
        lambda: any(c.outbox.has_ready_feed for c in hub.connections),
        lambda: hub.settings().prices,
    )
    threads = ThreadPoolExecutor(_THREADS, "history")
    history = hub.history = _History(hub, indexing, threads)
    hub.hooks.notify.append(history.costs.note_turn)
    hub.methods.add(SEARCH)(history.search)
    hub.methods.add(USAGE)(history.usage)
    hub.methods.add(EXPORT)(history.export)
    hub.methods.add(ERASE)(history.erase)
    try:
        async with (
            hub.services.running("indexing", indexing.run),
            hub.services.running("costs", history.costs.run),
        ):
            yield
            # After a restart, the next hub goes on with it at once.
            if is_stopping := hub.stop_requested.done() and not hub.stop_requested.result():
                await erasing.finish_before_stop(hub.store, indexing)
        if is_stopping:
            erasing.drop_unpurged_index(hub.store)
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
