"""The processes that import, index and render, so that the hub's event loop and memory stay free.

Each is a module that calls `worker_main.run_worker`, and exists only while it has work.
"""

import asyncio
import contextlib
import os
import sys
from asyncio.subprocess import PIPE, Process
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Self

from acphub.system.worker_main import LENGTH

_MIB = 1 << 20
# Left to itself, glibc keeps all that the longest line needed, and once more for each thread.
_FRUGAL = {
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_THRESHOLD_": str(_MIB),
    "MALLOC_TRIM_THRESHOLD_": str(4 * _MIB),
}


class WorkerGone(Exception):
    """The process has exited, or was ended."""


class Worker:
    """One process, and whole messages to and from it. Whoever starts it must `end` it."""

    def __init__(self, process: Process) -> None:
        assert process.stdin and process.stdout
        self._process = process
        self._input, self._output = process.stdin, process.stdout
        self._length: int | None = None

    @classmethod
    async def start(
        cls, module: str, store: Path, *, is_frugal: bool = True, keeps_stderr: bool = False
    ) -> Self:
        """Raises `OSError`."""
        process = await asyncio.create_subprocess_exec(
            # -P: nothing is imported from the hub's working directory.
            *(sys.executable, "-P", "-m", module, store),
            stdin=PIPE,
            stdout=PIPE,
            stderr=PIPE if keeps_stderr else None,
            limit=_MIB // 2,
            env=os.environ | (_FRUGAL if is_frugal else {}),
        )
        return cls(process)

    @property
    def takes_messages(self) -> bool:
        return self._process.returncode is None and not self._input.is_closing()

    def send(self, message: bytes) -> None:
        """If it is gone, `receive` says so."""
        if self.takes_messages:
            self._input.writelines([LENGTH.pack(len(message)), message])

    async def receive(self) -> bytes:
        """Raises `WorkerGone`. Cancelling the call loses nothing."""
        try:
            if self._length is None:
                [self._length] = LENGTH.unpack(await self._output.readexactly(LENGTH.size))
            message = await self._output.readexactly(self._length)
        except asyncio.IncompleteReadError:
            raise WorkerGone from None
        self._length = None
        return message

    def dismiss(self) -> None:
        """Have it finish by itself."""
        self._input.close()

    async def exit(self) -> tuple[int, str]:
        """Wait for its exit code, and the last line of its stderr if that is kept."""
        _, errors = await self._process.communicate()
        last_words = (errors or b"").decode(errors="replace").strip().rpartition("\n")[2]
        return await self._process.wait(), last_words

    async def end(self) -> None:
        if self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                self._process.kill()
            await asyncio.shield(self.exit())


class Workers:
    """A worker for each job at a time, of which one lingers for the next. A task must own `run`."""

    def __init__(self, start: Callable[[], Awaitable[Worker]], linger_seconds: float) -> None:
        self._start = start
        self._linger_seconds = linger_seconds
        self._idle: Worker | None = None
        self._returned = asyncio.Event()

    @contextlib.asynccontextmanager
    async def lease(self, *, keep: bool = True) -> AsyncIterator[Worker]:
        """The worker is ended with the block, unless that ends well and it is to `keep`."""
        worker, self._idle = self._idle, None
        if worker is None or not worker.takes_messages:
            worker = await self._start()
        try:
            yield worker
            if keep and self._idle is None:
                self._idle = worker
                self._returned.set()
        finally:
            if self._idle is not worker:
                await worker.end()

    async def run(self) -> None:
        try:
            while True:
                self._returned.clear()
                try:
                    async with asyncio.timeout(self._linger_seconds if self._idle else None):
                        await self._returned.wait()
                except TimeoutError:
                    await self._end_idle()
        finally:
            await self._end_idle()

    async def _end_idle(self) -> None:
        worker, self._idle = self._idle, None
        if worker:
            await worker.end()
