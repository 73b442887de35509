"""One import: committing what its worker sends, and counting it."""

from collections import Counter
from collections.abc import Callable
from functools import cached_property, partial

import msgspec

from acphub.hub.api import Hub
from acphub.imports.places import heirs_folders
from acphub.imports.replacing import Replacer
from acphub.imports.steps import UNKNOWN_FOLDER, apply_step
from acphub.protocol.imports import MAX_NAMED_FILES, Failed, Progress, Report
from acphub.protocol.limits import MIB
from acphub.store import catalogue, imports
from acphub.store.imports import Seen
from acphub.store.journal import Journal
from acphub.store.records import Record, RunState
from acphub.system.workers import Worker
from acphub.transcripts.messages import Barrier, Done, FileDone, Job, Message, Reread, Step
from acphub.transcripts.sources import File, shown

# What may wait for the writer. Live sessions' commits queue behind it, so it is small.
_MAX_STAGED_BYTES = MIB
_MAX_STAGED_STEPS = 32
_MAX_UNKNOWN_KINDS = 200

_decode = msgspec.msgpack.Decoder(Message).decode


class Run:
    """`importing` is shared by all runs: the transcripts with steps that are not yet committed."""

    def __init__(
        self,
        hub: Hub,
        importing: dict[str, object],
        replacer: Replacer,
        on_progress: Callable[[Progress], None] | None = None,
    ) -> None:
        self._hub, self._store = hub, hub.store
        self._importing, self._replacer = importing, replacer
        self._on_progress = on_progress
        self.report = Report()
        self.progress = Progress()
        #: Files whose sessions were in a turn, with those sessions' ids.
        self.busy: dict[bytes, str] = {}
        #: The transcripts of all the files looked at, and the files that were written lately.
        self.transcripts: set[str] = set()
        self.recent: list[File] = []
        self._changed: set[str] = set()
        self._unknown_kinds = Counter[str]()
        self._left_out = Counter[str]()
        self._seen: list[Seen] = []
        self._kept_out: list[str] = []
        self._staged_bytes = self._staged_steps = 0
        #: The transcript and journal of the document under way, unless a step was refused.
        self._current: tuple[str, Journal] | None = None
        self._refused = False

    def fail(self, path: bytes, cause: str) -> None:
        self.report.failed += 1
        if len(self.report.failures) < MAX_NAMED_FILES:
            self.report.failures.append(Failed(shown(path), cause))

    def note_unknown(self, path: bytes) -> None:
        self.report.unknown_format += 1
        if len(self.report.unknown_files) < MAX_NAMED_FILES:
            self.report.unknown_files.append(shown(path))

    async def take(
        self, worker: Worker, job: Job, finished: list[File], overtaken: list[File]
    ) -> None:
        """Commit a job's results. `overtaken` gets the files whose sessions changed meanwhile."""
        worker.send(msgspec.msgpack.encode(job))
        try:
            for file in job.files:
                if not await self._take_file(worker, file, job):
                    overtaken.append(file)
                finished.append(file)
        finally:
            self._current, self._refused = None, False
            self.report.left_out = dict(self._left_out.most_common(_MAX_UNKNOWN_KINDS))
            await self._hub.finish(self._commit())

    async def _take_file(self, worker: Worker, file: File, job: Job) -> bool:
        progress, is_whole = self.progress, True
        before = progress.bytes
        while not isinstance(message := _decode(await worker.receive()), FileDone):
            if isinstance(message, Reread):
                self.report.reread += await self._hub.finish(self._replacer.replace(message))
            elif isinstance(message, Step) and job.task == "reread":
                await self._replacer.stage(message)
            elif isinstance(message, Step):
                self._refused = self._refused or not await self._apply(message, job)
                progress.bytes = before + min(message.original.size, file.size)
            elif isinstance(message, Done):
                is_whole &= not self._refused
                if not self._refused:
                    self._count(message, file)
                self._current, self._refused = None, False
            is_full = (
                self._staged_bytes > _MAX_STAGED_BYTES or self._staged_steps > _MAX_STAGED_STEPS
            )
            if is_full or isinstance(message, Barrier):
                await self._commit()
            if isinstance(message, Barrier):
                worker.send(b"")
        if message.seen and is_whole:
            self._seen.append(message.seen)
        progress.files, progress.bytes = progress.files + 1, before + file.size
        return is_whole

    async def _commit(self) -> None:
        seen, kept_out, self._seen, self._kept_out = self._seen, self._kept_out, [], []
        self._staged_bytes = self._staged_steps = 0
        await self._store.write(partial(imports.write_seen, files=seen, kept_out=kept_out))
        current = self._current and self._current[0]
        for name in [name for name, run in self._importing.items() if run is self]:
            if name != current:
                del self._importing[name]
        if self._on_progress:
            self._on_progress(self.progress)

    async def _apply(self, step: Step, job: Job) -> bool:
        self._hub.check_writable()
        journal = self._current[1] if self._current else await self._open(step, job)
        if journal is None or journal.removed or journal.end != step.position:
            return False
        self._current = step.transcript.id, journal
        apply_step(journal, step)
        self._staged_bytes += sum(len(batch.data) for batch in step.batches)
        self._staged_bytes += sum(len(chunk.data) for chunk in step.chunks)
        self._staged_steps += 1
        if step.summary.prompts and journal.record.is_hosted:
            self._hub.session_of(journal).stop_agent("another process continued the session")
        return True

    async def _open(self, step: Step, job: Job) -> Journal | None:
        """The journal for a document's first step, unless it changed since the worker looked."""
        db, name, summary = self._store.db, step.transcript.id, step.summary
        if self._importing.setdefault(name, self) is not self:
            return None
        journal = self._store.open(summary.session_id)
        if (journal.key if journal else 0) != (step.replaces or step.transcript.session):
            return None
        if journal and journal.record.is_busy and job.only is None:
            return None
        if journal and not step.replaces:
            return journal if imports.version(db, name) + 1 == step.transcript.version else None
        agent = self._agent_for(step)
        policy = self._hub.settings().registry.policy(agent or "")
        record = Record(
            id=summary.session_id,
            cwd=UNKNOWN_FOLDER,
            agent=agent,
            parent=summary.parent,
            created_at=summary.created_at,
            updated_at=summary.updated_at,
            run=RunState(prompted=True, policy=policy),
        )
        if journal:
            record.name, record.share = journal.record.name, journal.record.share
            record.archived, record.run.policy = journal.record.archived, journal.record.run.policy
            if journal.record.run.title_is_chosen:
                record.title, record.run.title_is_chosen = journal.record.title, True
            await self._store.write(partial(imports.expect_replacement, transcript_id=name))
            if journal.record.is_busy or journal.end != step.replaced_end:
                return None
            await self._hub.delete(self._hub.session(record.id), "import")
            if self._store.open(record.id):
                return None
        else:
            self.report.new_sessions += 1
            if summary.name and not catalogue.matching(db, summary.name, 1):
                record.name = summary.name
        return self._store.create(record)

    @cached_property
    def _heirs_folders(self) -> dict[bytes, str]:
        return heirs_folders(self._hub)

    def _agent_for(self, step: Step) -> str | None:
        agent, path = step.summary.agent, step.original.path
        for folder, heir in self._heirs_folders.items():
            is_inside = path.startswith((folder + b"/", folder + b"#"))
            if is_inside and self._hub.settings().registry.base(heir) == agent:
                return heir
        return agent

    def _count(self, done: Done, file: File) -> None:
        report = self.report
        report.lines += done.lines
        report.malformed_lines += done.malformed
        report.unfinished_lines += done.unfinished
        if done.unknown_kinds:
            self._unknown_kinds.update(done.unknown_kinds)
            report.unknown_kinds = dict(self._unknown_kinds.most_common(_MAX_UNKNOWN_KINDS))
        if done.left_out:
            self._left_out.update(done.left_out)
        if done.shortfall:
            self.fail(file.path, done.shortfall)
        if done.seen.transcript:
            self.transcripts.add(done.seen.transcript)
        match done.verdict:
            case "imported" if done.detail not in self._changed:
                self._changed.add(done.detail)
                report.sessions += 1
                if len(report.session_ids) < MAX_NAMED_FILES:
                    report.session_ids.append(done.detail)
            case "unchanged":
                report.unchanged += 1
            case "duplicate":
                report.duplicates += 1
            case "removed":
                report.removed += 1
                self._kept_out.append(done.detail)
            case "skipped":
                report.skipped += 1
            case "unknown":
                self.note_unknown(file.path)
            case "failed":
                self.fail(done.seen.path, done.detail)
            case "busy":
                report.busy += 1
                self.busy[file.path] = done.detail
                return
        if done.seen.version:
            self._seen.append(done.seen)
