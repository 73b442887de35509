"""The process that reads, converts and compresses transcripts. It only reads the store.

It takes jobs and sends messages, and the pipe paces it to the hub's writer.
"""

import os
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path

import apsw
import msgspec

from acphub.store import imports
from acphub.store.database import open_reader
from acphub.store.imports import Seen
from acphub.system.worker_main import HubPipe, run_worker
from acphub.transcripts import opencode_store
from acphub.transcripts.conversion import Conversion, Unpacked
from acphub.transcripts.documents import (
    Document,
    Unfinished,
    UnknownFormat,
    Unrecognised,
    recognise,
)
from acphub.transcripts.matching import Left, Matcher
from acphub.transcripts.messages import Barrier, Done, FileDone, Job, Message, Step
from acphub.transcripts.opening import open_bytes
from acphub.transcripts.rereading import Rereading, turn_ending
from acphub.transcripts.sources import File, cause_of, unread

# Compression takes twice as long as the rest, and needs no GIL.
_PACKERS = 2
_MAX_STEPS_AHEAD = 3
_MAX_UNCOMMITTED_REQUESTS = 20_000
_NICENESS = 5
_CACHE_KIB = 256


class _Sender:
    """Sends messages in order, while threads compress the next ones."""

    def __init__(self, hub: HubPipe) -> None:
        self._hub = hub
        self._packers = ThreadPoolExecutor(_PACKERS)
        self._waiting: deque[Future[Step] | Message] = deque()
        self._steps = 0

    def next_job(self) -> Job | None:
        self._drain()
        job = self._hub.receive()
        return msgspec.msgpack.decode(job, type=Job) if job else None

    def send(self, message: Message | Unpacked) -> None:
        if isinstance(message, Unpacked):
            self._waiting.append(self._packers.submit(message.pack))
            self._steps += 1
        else:
            self._waiting.append(message)
        while self._steps > _MAX_STEPS_AHEAD or (self._waiting and not self._steps):
            self._write_next()

    def barrier(self) -> None:
        self.send(Barrier())
        self._drain()
        self._hub.receive()

    def _drain(self) -> None:
        while self._waiting:
            self._write_next()

    def _write_next(self) -> None:
        message = self._waiting.popleft()
        if isinstance(message, Future):
            message = message.result()
            self._steps -= 1
        self._hub.send(msgspec.msgpack.encode(message))


class _Run:
    """One job. It remembers what it has sent, which the store may not show yet."""

    def __init__(self, db: apsw.Connection, link: _Sender, job: Job) -> None:
        self._db, self._link, self._job = db, link, job
        self._matcher = Matcher(db, while_busy=job.only is not None)
        self._transcripts: set[str] = set()
        self._requests: set[int] = set()

    def read_all(self) -> None:
        for file in self._job.files:
            seen = None
            try:
                if self._job.task == "import":
                    seen = self._read_file(file)
                else:
                    self._revise(file.path.decode())
            except Unfinished:
                self._link.send(Done("skipped", Seen(file.path, "", None), unfinished=1))
            except Unrecognised as error:
                self._link.send(_unrecognised(file, is_unknown=isinstance(error, UnknownFormat)))
            except BrokenPipeError:
                raise
            except Exception as error:
                self._link.send(_failed(file, error))
            self._link.send(FileDone(seen))

    def _revise(self, name: str) -> None:
        if self._job.task == "end_turn":
            self._link.send(turn_ending(self._db, name))
            self._link.send(Done("unchanged", Seen(b"", "", None)))
            return
        rereading = Rereading(self._db, name, self._is_uncounted)
        for step in rereading.steps():
            self._link.send(step)
        self._link.send(rereading.basis)

    def _read_file(self, file: File) -> Seen | None:
        with open(file.path, "rb", buffering=0) as raw:
            is_database = raw.read(16) == opencode_store.SQLITE_MAGIC
        if not is_database:
            plain = Document(file, partial(open_bytes, os.fsdecode(file.path)))
            self._link.send(self._read(opencode_store.folder_document(file) or plain))
            return None
        is_complete = self._job.only is None
        for done in map(
            self._read_session, opencode_store.database_documents(file, self._job.only)
        ):
            is_complete &= done.verdict not in ("busy", "failed")
            self._link.send(done)
        return Seen(file.path, file.version, None) if is_complete else None

    def _read_session(self, document: Document) -> Done:
        file = document.file
        version, name, is_removed = imports.last_seen(self._db, file.path)
        if version == file.version and not is_removed:
            return Done("unchanged", Seen(file.path, "", name))
        try:
            return self._read(document)
        except (Unrecognised, apsw.Error, TypeError, ValueError) as error:
            return _failed(file, error)

    def _read(self, document: Document) -> Done:
        file, found = document.file, recognise(document)
        name = found.identity.session_id
        seen = Seen(file.path, file.version, name)
        if self._job.only not in (None, name):
            return Done("skipped", seen._replace(version=""))
        if name in self._transcripts:
            self._catch_up()
        self._transcripts.add(name)
        try:
            plan = self._matcher.plan(document, found, again=self._job.again or file.is_named)
        except Left as left:
            return Done(left.verdict, seen, left.session_id)
        conversion = Conversion(document, found, plan, partial(self._is_uncounted, plan.replaces))
        for step in conversion.steps(final=self._job.final):
            self._link.send(step)
            if len(self._requests) > _MAX_UNCOMMITTED_REQUESTS:
                self._catch_up()
                self._transcripts.add(name)
        shortfall = plan.format.shortfall()
        return Done(
            "imported" if conversion.has_written else "unchanged" if plan.position else "skipped",
            seen._replace(version="") if shortfall else seen,
            plan.session_id,
            conversion.lines,
            conversion.malformed,
            conversion.unfinished,
            dict(conversion.unknown_kinds),
            dict(conversion.left_out),
            shortfall,
        )

    def _is_uncounted(self, replaced: int, request: int) -> bool:
        if request in self._requests:
            return False
        if imports.counted_in(self._db, request) not in (None, replaced):
            return False
        self._requests.add(request)
        return True

    def _catch_up(self) -> None:
        self._link.barrier()
        self._transcripts.clear()
        self._requests.clear()


def _unrecognised(file: File, *, is_unknown: bool) -> Done:
    if file.is_named and is_unknown:
        return _failed(file, OSError("it is not in a format that acphub knows"))
    if file.is_named and file.size:
        return _failed(file, OSError("it holds no conversation in a format that acphub knows"))
    seen = Seen(file.path, unread(file, is_unknown=is_unknown), None)
    return Done("unknown" if is_unknown else "skipped", seen)


def _failed(file: File, error: Exception) -> Done:
    is_expected = isinstance(error, OSError | apsw.Error)
    cause = cause_of(error) if is_expected else f"{type(error).__name__}: {error}"
    return Done("failed", Seen(file.path, "", None), cause[:500])


def serve(store: Path, hub: HubPipe) -> None:
    db = open_reader(store)
    db.pragma("cache_size", -_CACHE_KIB)
    link = _Sender(hub)
    while job := link.next_job():
        _Run(db, link, job).read_all()


if __name__ == "__main__":
    run_worker(serve, _NICENESS)
