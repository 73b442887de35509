"""The hub's end of the renderer's process, which runs only while pages use it."""

import asyncio
import contextlib
import logging
from functools import partial
from pathlib import Path

import msgspec

from acphub.protocol.jsonrpc import Code, ErrorObject, RpcError
from acphub.system.timeouts import timeout
from acphub.system.workers import Worker, WorkerGone, Workers
from acphub.web.view.requests import Job

logger = logging.getLogger(__name__)

JOB_SECONDS = 30
IDLE_SECONDS = 900

_Waiting = tuple[Job, "asyncio.Future[msgspec.Raw]"]


class Renderer:
    """Jobs run one at a time, in `run`. A connection's requests are bounded, so the queue is."""

    def __init__(self, database: Path) -> None:
        start = partial(Worker.start, "acphub.web.view.worker", database, is_frugal=False)
        self._workers = Workers(start, IDLE_SECONDS)
        self._jobs: asyncio.Queue[_Waiting | None] = asyncio.Queue()

    def warm(self) -> None:
        """Start the process now, because a page is about to need it."""
        if self._jobs.empty():
            self._jobs.put_nowait(None)

    async def render(self, job: Job) -> msgspec.Raw:
        reply: asyncio.Future[msgspec.Raw] = asyncio.get_running_loop().create_future()
        self._jobs.put_nowait((job, reply))
        return await reply

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._workers.run())
            while True:
                if (waiting := await self._jobs.get()) is None:
                    with contextlib.suppress(OSError):  # The first job will report it.
                        async with self._workers.lease():
                            pass
                elif not waiting[1].done():
                    await self._serve(*waiting)

    async def _serve(self, job: Job, reply: "asyncio.Future[msgspec.Raw]") -> None:
        result, error = b"", None
        try:
            async with timeout(JOB_SECONDS), self._workers.lease() as worker:
                worker.send(msgspec.json.encode(job))
                result = await worker.receive()
                if refusal := await worker.receive():
                    error = RpcError.of(msgspec.json.decode(refusal, type=ErrorObject))
        except (OSError, WorkerGone) as failure:  # A time-out is an OSError too.
            logger.warning("The page's renderer failed, and will start again: %r", failure)
            error = RpcError(Code.INTERNAL_ERROR, "The renderer failed. See `acphub logs`.")
        if reply.done():
            return
        if error:
            reply.set_exception(error)
        else:
            reply.set_result(msgspec.Raw(result))
