"""Running imports: finding what has changed, and seeing each file through."""

import asyncio
import contextlib
import os
from collections.abc import Callable

from acphub.hub.api import Hub, errors
from acphub.imports.replacing import Replacer
from acphub.imports.run import Run
from acphub.protocol.events import now
from acphub.protocol.imports import Progress
from acphub.store import imports
from acphub.store.database import open_reader
from acphub.system.workers import Worker, WorkerGone, Workers
from acphub.transcripts import sources
from acphub.transcripts.messages import Job
from acphub.transcripts.sources import File

# An agent at work changes its transcript every few seconds, and a start costs a tenth of one.
_LINGER_SECONDS = 20
_ATTEMPTS = 5
_RETRY_SECONDS = 0.1
_RECENT_MILLISECONDS = 7 * 86_400_000


class Importer:
    """Workers read, and each `Run` commits. Jobs take turns, except one for a single transcript."""

    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self.workers = Workers(self._start_worker, _LINGER_SECONDS)
        #: The transcripts that some run is writing just now.
        self.importing: dict[str, object] = {}
        #: Set after each import of files.
        self.has_imported = asyncio.Event()
        self._replacer = Replacer(hub, self.importing)
        self._one_at_a_time = asyncio.Lock()

    async def run(
        self,
        paths: list[bytes],
        job: Job | None = None,
        *,
        named: bool = False,
        on_progress: Callable[[Progress], None] | None = None,
    ) -> Run:
        """Import what has changed under `paths`. `named` says that a person gave them.

        `job` has the options. One for a single transcript does not wait for other imports.
        """
        job = job or Job([])
        run = Run(self._hub, self.importing, self._replacer, on_progress)
        async with contextlib.nullcontext() if job.only else self._one_at_a_time:
            self._hub.check_writable()
            job.files = await asyncio.to_thread(self._changed, paths, job, named, run)
            run.progress.total_files = len(job.files)
            run.progress.total_bytes = sum(file.size for file in job.files)
            await self._see_through(run, job, keep=not named)
        self.has_imported.set()
        return run

    async def revise(self, job: Job) -> Run:
        """Do a job about transcripts that the store has."""
        run = Run(self._hub, self.importing, self._replacer)
        async with contextlib.nullcontext() if job.only else self._one_at_a_time:
            self._hub.check_writable()
            if job.task == "reread":
                await self._replacer.clear_up()
            await self._see_through(run, job, keep=True)
            if job.task == "reread":
                await self._replacer.clear_up()
        return run

    async def clear_up(self) -> None:
        """Finish what the last hub left."""
        async with self._one_at_a_time:
            await self._replacer.clear_up()

    async def _see_through(self, run: Run, job: Job, *, keep: bool) -> None:
        for attempt in range(_ATTEMPTS):
            if not job.files:
                break
            await asyncio.sleep(_RETRY_SECONDS * attempt)
            await self._hub.store.settle()  # Workers compare transcripts with the journals.
            job.files, job.again = await self._read(run, job, keep=keep), False
            for file in job.files:
                file.is_named = False  # If its session was removed meanwhile, it stays so.
        for file in job.files:
            run.fail(file.path, "its session kept changing meanwhile; try again")

    async def _read(self, run: Run, job: Job, *, keep: bool) -> list[File]:
        """Returns the files to read again. A file that kills its worker does not stop the rest."""
        overtaken: list[File] = []
        while job.files:
            finished: list[File] = []
            try:
                async with self.workers.lease(keep=keep) as worker:
                    await run.take(worker, job, finished, overtaken)
            except WorkerGone:
                finished.append(job.files[len(finished)])
                run.fail(finished[-1].path, "the process that read it died; see `acphub logs`")
            job.files = job.files[len(finished) :]
        return overtaken

    async def _start_worker(self) -> Worker:
        try:
            return await Worker.start("acphub.transcripts.worker", self._hub.store.path)
        except OSError as error:
            raise errors.failed(f"Cannot start the import's worker: {error}.") from error

    def _changed(self, paths: list[bytes], job: Job, named: bool, run: Run) -> list[File]:
        def failed(path: bytes, error: OSError) -> None:
            if named or not isinstance(error, FileNotFoundError):
                run.fail(path, sources.cause_of(error))

        files: dict[bytes, File] = {}
        for path in paths:
            try:
                if os.path.isdir(path):
                    for file in sources.files_under(path, failed):
                        files.setdefault(file.path, file)
                else:
                    files[path] = sources.look_at(path, is_named=named)
            except OSError as error:
                failed(path, error)
        changed = []
        lately = now() - _RECENT_MILLISECONDS
        run.recent = [file for file in files.values() if file.modified > lately]
        with contextlib.closing(open_reader(self._hub.store.path)) as db, db:
            for file in files.values():
                version, transcript, is_removed = imports.last_seen(db, file.path)
                # A database, or a file that is no transcript, stands for no single session.
                may_revive = (job.again or file.is_named) and (is_removed or not transcript)
                is_unknown = version == sources.unread(file, is_unknown=True)
                is_empty = version == sources.unread(file, is_unknown=False)
                if may_revive or not (version == file.version or is_unknown or is_empty):
                    changed.append(file)
                elif is_removed:
                    run.report.removed += 1
                elif is_unknown:
                    run.note_unknown(file.path)
                elif is_empty:
                    run.report.skipped += 1
                else:
                    run.report.unchanged += 1
                    run.transcripts.add(transcript or "")
        return sorted(changed, key=sources.reading_order)
