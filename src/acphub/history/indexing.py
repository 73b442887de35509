"""Running the index's worker while there is work, and knowing how far it has got."""

import asyncio
import contextlib
import logging
import math
import secrets
import time
from asyncio.subprocess import PIPE, Process
from collections.abc import Callable

import apsw
import msgspec

from acphub.hub.workers import start_worker
from acphub.protocol.history import Behind
from acphub.store.journal import Journal
from acphub.store.search import index
from acphub.store.search.reports import EXIT_DAMAGED, Backlog, Report
from acphub.store.store import Store

logger = logging.getLogger(__name__)

# A live session is indexed in a lull, or after the longest delay. A search asks for it at once.
_LULL_SECONDS = 3.0
_MAX_DELAY_SECONDS = 60.0
# An import is indexed as it goes.
_SOON_SECONDS = 0.25
_LINGER_SECONDS = 2.0
# After a failure. The next try also waits for a search or a commit.
_PAUSE_SECONDS = 3.0

_decode_report = msgspec.json.Decoder(Report).decode


class Indexing:
    """Make it before anything is appended to the store, and let a task own `run`."""

    def __init__(self, store: Store, is_delivering: Callable[[], bool]) -> None:
        """`is_delivering` says whether a client is catching up, which is no lull either."""
        self._store = store
        self._is_delivering = is_delivering
        self._worker: Process | None = None
        self._request = self._drained_request = 0
        self._failed_request = -1
        self._report = Report(0, Backlog(sizes=[0]))
        self._most_left = 0
        self._problem: str | None = None
        self._is_damaged = False
        self._last_activity = 0.0
        self._deadline = math.inf
        self._changed = asyncio.Event()
        self._asked = asyncio.Event()
        self._wanted = asyncio.Event()
        self._progress = asyncio.Event()

        self._identity: str = store.memo(index.IDENTITY) or secrets.token_hex()
        store.set_memo(index.IDENTITY, self._identity)
        try:
            if index.prepare(store.path, self._identity, found=store.last_batch_found):
                self._changed.set()
                self._last_activity = now = time.monotonic()
                self._deadline = now + _MAX_DELAY_SECONDS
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

    async def catch_up(self, seconds: float, *, everything: bool = False) -> Behind | None:
        """Wait a while for what is committed now to be indexed. Returns what is missing then.

        Without `everything`, a large backlog of anything but messages and usage is not waited for.
        """
        if self._changed.is_set() or self._problem:
            self._ask()
        request = self._request

        def is_enough() -> bool:
            messages, *rest = self._report.backlog.sizes
            return self._report.request >= request and (
                self._report.backlog.is_empty
                or (not everything and not messages and not 0 < sum(rest) <= index.SMALL_BACKLOG)
            )

        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not is_enough() and self._failed_request < request:
                    await self._progress.wait()
        backlog, is_old = self._report.backlog, self._report.request < request
        if not backlog.sessions and not is_old:
            return None
        left = sum(backlog.sizes)
        return Behind(
            sessions=max(backlog.sessions, 1),
            messages=is_old or backlog.sizes[0] > 0,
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
        if journal.size:
            self._last_activity = now = time.monotonic()
            record = journal.record
            is_live = record.is_hosted or record.peer
            delay = _MAX_DELAY_SECONDS if is_live and not journal.removed else _SOON_SECONDS
            self._deadline = min(self._deadline, now + delay)
            self._changed.set()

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
        if self._worker and self._worker.stdin and not self._worker.stdin.is_closing():
            self._wanted.clear()
            self._worker.stdin.write(b"%d\n" % self._drained_request)

    def _dismiss(self) -> None:
        worker, self._worker = self._worker, None
        if worker and worker.stdin:
            worker.stdin.close()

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
        worker = await start_worker("acphub.store.search.worker", self._store.path, stderr=PIPE)
        self._worker = worker
        try:
            self._send_request()
            await self._read_reports(worker)
            self._dismiss()
            _, errors = await worker.communicate()
        finally:
            self._dismiss()
            if worker.returncode is None:
                worker.kill()
            code = await worker.wait()
        return code, errors.decode(errors="replace").strip().rpartition("\n")[2]

    async def _read_reports(self, worker: Process) -> None:
        """Until the worker exits, or has had nothing to do for a while."""
        assert worker.stdout is not None
        while True:
            try:
                line = await asyncio.wait_for(worker.stdout.readline(), _LINGER_SECONDS)
            except TimeoutError:
                if self._report.request == self._request and self._report.backlog.is_empty:
                    return
                continue
            if not line:
                return
            self._report = _decode_report(line)
            for warning in self._report.warnings:
                logger.warning("%s", warning)
            left = sum(self._report.backlog.sizes)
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
