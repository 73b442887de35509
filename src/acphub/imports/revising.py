"""Work on imported sessions that no file asks for.

Sessions that older readers made are read anew from their archives, and a turn that a transcript
left unfinished is ended once it counts as abandoned.
"""

import asyncio
import contextlib
import logging

from acphub.hub.api import Hub
from acphub.imports.importer import Importer
from acphub.imports.replacing import is_in_use
from acphub.protocol.events import now
from acphub.protocol.imports import Report
from acphub.protocol.jsonrpc import RpcError
from acphub.store import imports
from acphub.transcripts.messages import Job, Task

logger = logging.getLogger(__name__)

# Other imports get their turn between two jobs.
_TRANSCRIPTS_A_JOB = 100
_RETRY_SECONDS = 60


class Reviser:
    """A task must own `run`."""

    def __init__(self, hub: Hub, importer: Importer) -> None:
        self._hub, self._store, self._importer = hub, hub.store, importer
        self._one_at_a_time = asyncio.Lock()
        #: Not tried again until somebody asks, or the hub starts again.
        self._failed: set[str] = set()

    async def run(self) -> None:
        await self._importer.clear_up()
        while not self._store.is_backup:
            self._importer.has_imported.clear()
            report = Report()
            with contextlib.suppress(RpcError):  # The disk is full, which the hub reports.
                await self.reread(report)
                await self._do("end_turn", imports.unfinished(self._store.db, now()), report)
            if report.reread:
                logger.info("Sessions read anew from their archives: %d.", report.reread)
            for failure in report.failures:
                logger.warning("Cannot revise %a: %a", failure.path, failure.cause)
            db = self._store.db
            is_waiting = imports.outdated(db) or imports.unfinished(db, 2**62)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_RETRY_SECONDS if is_waiting else None):
                    await self._importer.has_imported.wait()

    async def reread(self, report: Report) -> None:
        """Read anew what is outdated, except for the sessions in use."""
        async with self._one_at_a_time:
            await self._do("reread", imports.outdated(self._store.db), report)

    async def repair(self, transcripts: set[str], report: Report) -> None:
        """Also read those anew that have turns of the hub's, which a reading has to tell apart."""
        async with self._one_at_a_time:
            self._failed.clear()
            await self._store.settle()
            shared = await self._store.write(lambda db: imports.outdate_shared(db, transcripts))
            for journal in filter(None, map(self._store.open, shared)):
                if (
                    journal.record.is_hosted
                    and not journal.record.is_busy
                    and not journal.listeners
                ):
                    session = self._hub.session_of(journal)
                    session.stop_agent("the session is read anew")
                    await session.until_stopped()
                    await journal.flush()
            await self._do("reread", imports.outdated(self._store.db), report)
        left = imports.outdated(self._store.db)
        report.busy += sum(each in shared and name not in self._failed for name, each in left)

    async def _do(self, task: Task, transcripts: list[tuple[str, str]], report: Report) -> None:
        for start in range(0, len(transcripts), _TRANSCRIPTS_A_JOB):
            names = [
                name
                for name, session_id in transcripts[start : start + _TRANSCRIPTS_A_JOB]
                if name not in self._failed and self._is_free(session_id, task)
            ]
            if names:
                done = (await self._importer.revise(Job.about(names, task))).report
                self._failed.update(failure.path for failure in done.failures)
                report.reread += done.reread
                report.failed += done.failed
                report.failures += done.failures

    def _is_free(self, session_id: str, task: Task) -> bool:
        journal = self._store.open(session_id)
        if journal is None:
            return False
        return not (is_in_use(journal) if task == "reread" else journal.record.is_busy)
