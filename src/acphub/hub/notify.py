"""Running the user's `notify` command when a turn ends or needs a person."""

import asyncio
import contextlib
import logging
import os
import signal
from subprocess import DEVNULL, PIPE

import msgspec

from acphub.protocol.jsonrpc import Json
from acphub.protocol.rows import Row
from acphub.store.records import Record
from acphub.system import timeouts
from acphub.transport.tasks import Tasks

logger = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 60
_MAX_RUNNING = 8
_MAX_WAITING = 1000


class Notifier:
    """`notify` returns at once and never raises. A command that fails is logged."""

    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks
        self._slots = asyncio.Semaphore(_MAX_RUNNING)
        self._waiting = 0

    def notify(self, command: list[str], event: str, record: Record, details: Json) -> None:
        if self._waiting >= _MAX_WAITING:
            logger.warning("Skipped the notify command: %d runs are waiting.", self._waiting)
            return
        self._waiting += 1
        message = {"event": event, "sessionId": record.id, "session": Row.of(record.info())}
        self._tasks.start(self._run(command, msgspec.json.encode(message | details) + b"\n"))

    async def _run(self, command: list[str], message: bytes) -> None:
        try:
            async with self._slots:
                if code := await _exit_code(command, message):
                    logger.warning("The notify command %s exited with code %d.", command[0], code)
        except TimeoutError:
            logger.warning("Ended the notify command %s after %d s.", command[0], _TIMEOUT_SECONDS)
        except (OSError, ValueError) as error:
            logger.warning("Cannot run the notify command %s: %s", command[0], error)
        finally:
            self._waiting -= 1


async def _exit_code(command: list[str], message: bytes) -> int | None:
    program, *arguments = command
    process = await asyncio.create_subprocess_exec(
        os.path.expanduser(program), *arguments, stdin=PIPE, stdout=DEVNULL, start_new_session=True
    )
    try:
        async with timeouts.timeout(_TIMEOUT_SECONDS):
            # uvloop raises RuntimeError for a write to a command that has exited already.
            with contextlib.suppress(RuntimeError):
                await process.communicate(message)
            return await process.wait()
    finally:
        if process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.wait()
