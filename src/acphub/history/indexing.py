"""Running the index's worker while there is work, and knowing how far it has got."""

import asyncio
import contextlib
import logging
import math
import secrets
import time
from collections.abc import Callable
from typing import Literal, TypeAlias

import apsw
import msgspec

from acphub.protocol.history import Behind
from acphub.store.costs.rates import Prices
from acphub.store.journal import Journal
from acphub.store.origin import IDENTITY
from acphub.store.search import index
from acphub.store.search.reports import EXIT_DAMAGED, Backlog, Report, Request
from acphub.store.store import Store
from acphub.system.workers import Worker, WorkerGone

logger = logging.getLogger(__name__)

# A live session is indexed in a lull, or after the longest delay. A search asks for it at once.
_LULL_SECONDS = 3.0
_MAX_DELAY_SECONDS = 60.0
# An import is indexed as it goes.
_SOON_SECONDS = 0.25
_LINGER_SECONDS = 2.0
# After a failure. The next try also waits for a search or a commit.
_PAUSE_SECONDS = 3.0

#: What a caller waits for.
Need: TypeAlias = Literal["usage", "messages", "erasure", "everything"]

_decode_report = msgspec.json.Decoder(Report).decode


class Indexing:
    """Make it before anything is appended to the store, and let a task own `run`."""

    def __init__(
        self, store: Store, is_delivering: Callable[[], bool], prices: Callable[[], Prices]
    ) -> None:
        """`is_delivering` says whether a client is catching up, which is no lull either."""
        self._store = store
        self._is_delivering = is_delivering
        self._current_prices = prices
        self._prices = prices()
        self._worker: Worker | None = None
        self._request = self._drained_request = 0
        self._failed_request = -1
        #: The request that brings the worker the latest prices, or what the last hub left.
        self._repricing = 0
        self._report = Report(0, Backlog(sizes=[0]))
        self._most_left = 0
        self._problem: str | None = None
        self._is_damaged = self._usage_first = False
        self._last_activity = 0.0
        self._deadline = math.inf
        self._changed = asyncio.Event()
        self._asked = asyncio.Event()
        self._wanted = asyncio.Event()
        self._progress = asyncio.Event()

        self._identity: str = store.memo(IDENTITY) or secrets.token_hex()
        if self._identity != store.memo(IDENTITY):
            store.set_memo(IDENTITY, self._identity)
        try:
            if index.prepare(
                store.path, self._identity, self._prices, found=store.last_batch_found
            ):
                self._last_activity = time.monotonic()
                self.hurry(_MAX_DELAY_SECONDS)
                self._repricing = self.next_request
        except (apsw.Error, OSError):
            self.discard()

    async def run(self) -> None:
        self._store.listeners.add(self._note)
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._ask_after_changes())
                tasks.create_task(self._pass_on_requests())
                tasks.create_task(self._supervise())
        finally:
            self._store.listeners.discard(self._note)

    @property
    def next_request(self) -> int:
        """The number of the first request that will cover what is committed now."""
        return self._request + 1

    def has_summed(self, request: int) -> bool:
        """Whether usage is summed up to that request, at the prices that are set now."""
        self._check_prices()
        return self._report.request >= max(request, self._repricing) and (
            not self._report.backlog.usage
        )

    def hurry(self, seconds: float) -> None:
        """Begin on what is committed within this time, lull or not."""
        self._deadline = min(self._deadline, time.monotonic() + seconds)
        self._changed.set()

    async def progress(self) -> None:
        """Wait for the worker's next step."""
        await self._progress.wait()

    async def catch_up(self, seconds: float, need: Need) -> Behind | None:
        """Wait a while for what is committed now to be indexed. Returns what is missing then."""
        self._check_prices()
        is_urgent = need == "usage" and not (self._usage_first or self.has_summed(self._request))
        if self._changed.is_set() or self._problem or is_urgent:
            self._usage_first |= need == "usage"
            self._ask()
        request = self._request

        def is_enough() -> bool:
            return self._report.request >= request and _meets(self._report.backlog, need)

        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not is_enough() and self._failed_request < request:
                    await self._progress.wait()
        backlog, is_old = self._report.backlog, self._report.request < request
        usage = backlog.usage if need in ("usage", "everything") else 0
        tiers = [0] if need == "usage" else backlog.sizes
        if not (is_old or usage or any(tiers)):
            return None
        left = sum(backlog.sizes) + backlog.usage
        return Behind(
            sessions=max(backlog.sessions, 1),
            messages=is_old or bool(usage or tiers[0]),
            percent=100 * (self._most_left - left) // self._most_left if left else 0,
            problem=self._problem,
        )

    def discard(self) -> None:
        """The index is damaged: make it anew."""
        if not self._is_damaged:
            logger.warning("The search index is missing or damaged, and is being made anew.")
            self._is_damaged = True
            self._dismiss()
            self._ask()

    def _note(self, journal: Journal) -> None:
        record = journal.record
        if journal.size or record.title:
            self._last_activity = time.monotonic()
            is_live = record.is_hosted or record.peer
            self.hurry(_MAX_DELAY_SECONDS if is_live and not journal.removed else _SOON_SECONDS)

    def _check_prices(self) -> None:
        if (prices := self._current_prices()) != self._prices:
            self._prices, self._repricing = prices, self.next_request
            self.hurry(0)

    async def _ask_after_changes(self) -> None:
        while True:
            await self._changed.wait()
            await asyncio.sleep(_SOON_SECONDS)
            if self._is_delivering():
                self._last_activity = time.monotonic()
            due = min(self._last_activity + _LULL_SECONDS, self._deadline)
            if self._changed.is_set() and time.monotonic() >= due:
                self._ask()

    def _ask(self) -> None:
        self._changed.clear()
        self._deadline = math.inf
        self._request += 1
        self._asked.set()

    async def _pass_on_requests(self) -> None:
        """The worker reads the database, which must first have the latest lines."""
        while True:
            await self._asked.wait()
            self._asked.clear()
            request = self._request
            await self._store.drain()
            self._drained_request = request
            self._wanted.set()
            self._send_request()

    def _send_request(self) -> None:
        if self._worker and self._worker.takes_messages:
            self._wanted.clear()
            request = Request(self._drained_request, self._prices, self._usage_first)
            self._worker.send(msgspec.json.encode(request))

    def _dismiss(self) -> None:
        worker, self._worker = self._worker, None
        if worker:
            worker.dismiss()

    async def _supervise(self) -> None:
        while True:
            await self._wanted.wait()
            try:
                if was_damaged := self._is_damaged:
                    index.create(self._store.path, self._identity)
                    self._is_damaged = False
                code, cause = await self._run_worker()
            except (apsw.Error, OSError) as error:
                code, cause = 1, str(error)
            if code == EXIT_DAMAGED and not was_damaged:
                self.discard()
            elif code:
                await self._pause(cause or f"its process ended with {code}")

    async def _run_worker(self) -> tuple[int, str]:
        """Returns the worker's exit code, and its last words."""
        worker = await Worker.start(
            "acphub.store.search.worker", self._store.path, keeps_stderr=True
        )
        self._worker = worker
        try:
            self._send_request()
            await self._read_reports(worker)
            self._dismiss()
            return await worker.exit()
        finally:
            self._dismiss()
            await worker.end()

    async def _read_reports(self, worker: Worker) -> None:
        """Until the worker exits, or has had nothing to do for a while."""
        while True:
            try:
                async with asyncio.timeout(_LINGER_SECONDS):
                    report = await worker.receive()
            except TimeoutError:
                if self._report.request == self._request and self._report.backlog.is_empty:
                    return
                continue
            except WorkerGone:
                return
            self._report = _decode_report(report)
            if self._report.request == self._request and not self._report.backlog.usage:
                self._usage_first = False
            for warning in self._report.warnings:
                logger.warning("%s", warning)
            left = sum(self._report.backlog.sizes) + self._report.backlog.usage
            self._most_left = max(self._most_left, left) if left else 0
            self._tell(None)

    async def _pause(self, cause: str) -> None:
        problem = (
            f"Indexing has stopped: {cause}. The next search tries again. Check the disk's space, "
            f"or delete {index.index_path(self._store.path)} to have it made anew."
        )
        if problem != self._problem:
            logger.warning("%s", problem)
        self._failed_request = self._request
        self._wanted.clear()
        self._tell(problem)
        await asyncio.sleep(_PAUSE_SECONDS)

    def _tell(self, problem: str | None) -> None:
        self._problem = problem
        self._progress.set()
        self._progress.clear()


def _meets(backlog: Backlog, need: Need) -> bool:
    messages, *rest = backlog.sizes
    match need:
        case "usage":
            return not backlog.usage
        case "messages":  # A small backlog of the rest is soon done, and so is waited for too.
            return not messages and not 0 < sum(rest) <= index.SMALL_BACKLOG
        case "erasure":
            return not backlog.purging
        case "everything":
            return backlog.is_empty
