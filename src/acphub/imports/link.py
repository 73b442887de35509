"""The hub's end of an import worker."""

import asyncio
import contextlib
from asyncio.subprocess import Process
from collections.abc import AsyncIterator
from pathlib import Path

import msgspec

from acphub.hub.api import errors
from acphub.hub.workers import start_worker
from acphub.transcripts.messages import LENGTH, Job, Message, framed

# An agent at work changes its transcript every few seconds, and a start costs a tenth of one.
_LINGER_SECONDS = 20

_decode = msgspec.msgpack.Decoder(Message).decode


class Worker:
    def __init__(self, process: Process) -> None:
        assert process.stdin and process.stdout
        self.process = process
        self._input, self._output = process.stdin, process.stdout

    def begin(self, job: Job) -> None:
        self._input.writelines(framed(job))

    def pass_barrier(self) -> None:
        self._input.write(b"\n")

    async def receive(self) -> Message:
        """Raises `asyncio.IncompleteReadError` if the worker has died."""
        [length] = LENGTH.unpack(await self._output.readexactly(LENGTH.size))
        message: Message = _decode(await self._output.readexactly(length))
        return message

    async def end(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            self.process.kill()
        await self.process.communicate()


class Workers:
    """Starts a worker for each job that runs at the same time. A task must own `run`."""

    def __init__(self, store: Path) -> None:
        self._store = store
        self._idle: Worker | None = None
        self._returned = asyncio.Event()

    @contextlib.asynccontextmanager
    async def lease(self, *, keep: bool) -> AsyncIterator[Worker]:
        """A worker. With `keep`, and if the block ends well, it stays a while for the next job."""
        worker, self._idle = self._idle, None
        if worker is None or worker.process.returncode is not None:
            worker = await self._start()
        try:
            yield worker
            if keep and self._idle is None:
                self._idle = worker
                self._returned.set()
        finally:
            if self._idle is not worker:
                await asyncio.shield(worker.end())

    async def run(self) -> None:
        try:
            while True:
                self._returned.clear()
                try:
                    async with asyncio.timeout(_LINGER_SECONDS if self._idle else None):
                        await self._returned.wait()
                except TimeoutError:
                    await self._end_idle()
        finally:
            await self._end_idle()

    async def _end_idle(self) -> None:
        worker, self._idle = self._idle, None
        if worker:
            await worker.end()

    async def _start(self) -> Worker:
        try:
            process = await start_worker("acphub.transcripts.worker", self._store)
        except OSError as error:
            raise errors.failed(f"Cannot start the import's worker: {error}.") from error
        return Worker(process)
