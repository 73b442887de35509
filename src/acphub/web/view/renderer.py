"""The hub's end of the renderer's process, which runs only while pages use it."""

import asyncio
import contextlib
import logging
import sys
from asyncio.subprocess import PIPE, Process
from pathlib import Path

import msgspec

from acphub.protocol.jsonrpc import Code, ErrorObject, RpcError
from acphub.web.view.requests import Job

logger = logging.getLogger(__name__)

JOB_SECONDS = 30
IDLE_SECONDS = 900

_Waiting = tuple[Job, "asyncio.Future[msgspec.Raw]"]


class Renderer:
    """Jobs run one at a time, in `run`. A connection's requests are bounded, so the queue is."""

    def __init__(self, database: Path) -> None:
        self._database = database
        self._jobs: asyncio.Queue[_Waiting | None] = asyncio.Queue()
        self._process: Process | None = None

    def warm(self) -> None:
        """Start the process now, because a page is about to need it."""
        if self._process is None and self._jobs.empty():
            self._jobs.put_nowait(None)

    async def render(self, job: Job) -> msgspec.Raw:
        reply: asyncio.Future[msgspec.Raw] = asyncio.get_running_loop().create_future()
        self._jobs.put_nowait((job, reply))
        return await reply

    async def run(self) -> None:
        try:
            while True:
                try:
                    async with asyncio.timeout(IDLE_SECONDS if self._process else None):
                        waiting = await self._jobs.get()
                except TimeoutError:
                    await self._stop()
                    continue
                if waiting is None:
                    with contextlib.suppress(OSError):  # The first job will report it.
                        await self._started()
                elif not waiting[1].done():
                    await self._serve(*waiting)
        finally:
            await self._stop()

    async def _serve(self, job: Job, reply: "asyncio.Future[msgspec.Raw]") -> None:
        try:
            async with asyncio.timeout(JOB_SECONDS):
                outcome = await self._exchange(job)
        except Exception as error:  # A closed pipe is a RuntimeError in uvloop.
            logger.warning("The page's renderer failed, and will start again: %r", error)
            await self._stop()
            outcome = RpcError(Code.INTERNAL_ERROR, "The renderer failed. See `acphub logs`.")
        if reply.done():
            return
        if isinstance(outcome, RpcError):
            reply.set_exception(outcome)
        else:
            reply.set_result(outcome)

    async def _exchange(self, job: Job) -> msgspec.Raw | RpcError:
        process = await self._started()
        assert process.stdin and process.stdout
        process.stdin.write(msgspec.json.encode(job) + b"\n")
        status, size = (await process.stdout.readuntil()).split()
        data = await process.stdout.readexactly(int(size))
        if status == b"error":
            return RpcError.of(msgspec.json.decode(data, type=ErrorObject))
        return msgspec.Raw(data)

    async def _started(self) -> Process:
        if self._process is None or self._process.returncode is not None:
            # -P: nothing is imported from the hub's working directory.
            command = [sys.executable, "-P", "-m", "acphub.web.view.worker", str(self._database)]
            self._process = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE)
        return self._process

    async def _stop(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            await process.communicate()
