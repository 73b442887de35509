"""The one thread that writes to the store.

Jobs that arrive during a commit share the next one. A job may run more than once, after a rollback,
so it must change nothing but the database.
"""

import asyncio
import contextlib
import logging
import queue
import threading
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias, TypeVar

import apsw

logger = logging.getLogger(__name__)

T = TypeVar("T")
Job: TypeAlias = Callable[[apsw.Connection], T]

_RETRY_SECONDS = 0.5
# Faults of the disk, not of a job. They can pass, so the writer waits them out.
_DISK_ERRORS = (apsw.FullError, apsw.IOError, apsw.CantOpenError, apsw.BusyError)


class _Order(NamedTuple):
    job: Job[Any]
    #: Called on the event loop with the job's result, or the exception that it raised.
    done: Callable[[Any], object]


class _Abandoned(Exception):
    """The store was closed while it could not be written."""


class Writer:
    def __init__(self, db: apsw.Connection, on_problem: Callable[[str | None], None]) -> None:
        """`on_problem` hears why writing has paused, and None when it goes on."""
        self._db = db
        self._on_problem = on_problem
        self._loop = asyncio.get_running_loop()
        self._orders: queue.SimpleQueue[_Order | None] = queue.SimpleQueue()
        self._closing = threading.Event()
        self._paused = False
        self._thread = threading.Thread(target=self._run, name="store writer")
        self._thread.start()

    def post(self, job: Job[T], done: Callable[[T | Exception], object]) -> None:
        self._orders.put(_Order(job, done))

    async def run(self, job: Job[T]) -> T:
        """Run `job` in a transaction, and return its result once that is committed."""
        result: asyncio.Future[T] = self._loop.create_future()

        def done(outcome: T | Exception) -> None:
            if result.cancelled():
                return
            if isinstance(outcome, Exception):
                result.set_exception(outcome)
            else:
                result.set_result(outcome)

        self.post(job, done)
        return await result

    async def close(self) -> None:
        """Finish the jobs posted so far, unless the disk refuses them."""
        self._closing.set()
        self._orders.put(None)
        await asyncio.to_thread(self._thread.join)
        self._db.close()

    def _run(self) -> None:
        with contextlib.suppress(_Abandoned):
            while self._commit_next_group():
                pass

    def _commit_next_group(self) -> bool:
        waiting = [self._orders.get()]
        while not self._orders.empty():
            waiting.append(self._orders.get())
        orders = [order for order in waiting if order is not None]
        outcomes = self._commit([order.job for order in orders])
        self._loop.call_soon_threadsafe(_report, [order.done for order in orders], outcomes)
        return len(orders) == len(waiting)

    def _commit(self, jobs: list[Job[Any]]) -> list[Any]:
        while True:
            try:
                outcomes = self._transaction(jobs)
            except _DISK_ERRORS as error:
                self._wait_for_disk(error)
            except Exception as error:
                if len(jobs) <= 1:
                    return [error] * len(jobs)
                return [self._commit([job])[0] for job in jobs]
            else:
                self._set_problem(None)
                return outcomes

    def _transaction(self, jobs: list[Job[Any]]) -> list[Any]:
        self._db.execute("BEGIN IMMEDIATE")
        try:
            outcomes = [job(self._db) for job in jobs]
            self._db.execute("COMMIT")
        finally:
            if self._db.in_transaction:
                self._db.execute("ROLLBACK")
        return outcomes

    def _wait_for_disk(self, error: apsw.Error) -> None:
        cause = "the disk is full" if isinstance(error, apsw.FullError) else error
        self._set_problem(
            f"The journal cannot be written: {cause}. Agents are paused and nothing is lost. "
            f"Free space on the disk that holds {self._db.filename}, and they go on."
        )
        # A checkpoint lets the WAL be reused from its start, which needs no new space.
        with contextlib.suppress(apsw.Error):
            self._db.wal_checkpoint()
        if self._closing.wait(_RETRY_SECONDS):
            raise _Abandoned

    def _set_problem(self, problem: str | None) -> None:
        if self._paused != (problem is not None):
            self._paused = problem is not None
            logger.warning("%s", problem or "The journal can be written again.")
            self._loop.call_soon_threadsafe(self._on_problem, problem)


def _report(callbacks: list[Callable[[Any], object]], outcomes: list[Any]) -> None:
    for done, outcome in zip(callbacks, outcomes, strict=True):
        done(outcome)
