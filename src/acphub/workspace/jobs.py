"""Blocking work in a thread, which the event loop can end together with its processes."""

import asyncio
import contextlib
import os
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextvars import ContextVar
from typing import Any, TypeVar

from acphub.workspace.errors import WorkspaceError

T = TypeVar("T")


class Abandoned(Exception):
    """Nobody waits for this job any more."""


class _Job:
    def __init__(self) -> None:
        self.abandoned = False
        self.processes: set[subprocess.Popen[bytes]] = set()

    def abandon(self) -> None:
        self.abandoned = True
        for process in self.processes.copy():
            _end(process)


_current: ContextVar[_Job | None] = ContextVar("job", default=None)


def _end(process: "subprocess.Popen[bytes]") -> None:
    if process.returncode is None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)


def check() -> None:
    """Raise `Abandoned` if the job of this thread is. For long loops."""
    if (job := _current.get()) and job.abandoned:
        raise Abandoned


@contextlib.contextmanager
def to_the_end() -> Iterator[None]:
    """Run the block even if the job is abandoned: for work that must not stop halfway."""
    token = _current.set(None)
    try:
        yield
    finally:
        _current.reset(token)


@contextlib.contextmanager
def spawn(command: Sequence[str | bytes], **options: Any) -> Iterator["subprocess.Popen[bytes]"]:
    """A process that does not outlive the block, or the job of this thread."""
    job = _current.get() or _Job()
    try:
        process = subprocess.Popen(command, start_new_session=True, **options)
    except OSError as error:
        raise WorkspaceError(f"Cannot run {os.fsdecode(command[0])}: {error}.") from None
    with process:
        job.processes.add(process)
        try:
            check()
            yield process
        finally:
            job.processes.discard(process)
            _end(process)


async def aside(work: Callable[[], T]) -> T:
    """Run `work` in a thread of its own.

    Cancelling this ends the work's processes. The thread is done when this returns, even then,
    so a lock around the call covers all of the work.
    """
    job = _Job()
    outcome: Future[T] = Future()

    def run() -> None:
        _current.set(job)
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="workspace").start()
    done = asyncio.wrap_future(outcome)
    try:
        await asyncio.wait([done])
    except asyncio.CancelledError:
        job.abandon()
        await asyncio.gather(done, return_exceptions=True)
        raise
    return done.result()
