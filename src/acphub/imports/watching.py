"""Keeping the agents' folders current, once the user has imported them."""

import asyncio
import contextlib
import logging
import os
import time
from heapq import nlargest
from operator import attrgetter

import msgspec

from acphub.hub.api import Hub
from acphub.imports.importer import Importer
from acphub.protocol.jsonrpc import RpcError
from acphub.transcripts.sources import File, look_at, may_be_transcript

logger = logging.getLogger(__name__)

_MEMO = "watched_transcripts"
# Changes are gathered for this long, and no longer even if more keep coming.
_STEP_MILLISECONDS = 200
_GATHER_MILLISECONDS = 1000
# How often to look for a folder that has appeared, and for a turn that has ended.
_TICK_SECONDS = 3
# Without change notifications, as when the system has run out of them.
_POLL_SECONDS = 30
# macOS tells of no change to a file that is held open, as Codex holds its own. So each tick looks
# at the files that were written last, and all are looked at now and then.
_RECENT_FILES = 100
_SCAN_SECONDS = 300


class Watcher:
    """A task must own `run`."""

    def __init__(self, hub: Hub, importer: Importer) -> None:
        self._hub, self._importer = hub, importer
        #: Folders and databases, which need not exist yet.
        self._paths = msgspec.msgpack.decode(hub.store.memo(_MEMO) or b"\x90", type=list[bytes])
        self._chosen = asyncio.Event()
        self._changed: set[bytes] = set()
        self._due = asyncio.Event()
        #: Files that wait for a turn to end, with their sessions' ids.
        self.busy: dict[bytes, str] = {}
        self._recent: dict[bytes, File] = {}

    def watch(self, paths: list[bytes]) -> None:
        """Keep these current, in place of any others."""
        if paths != self._paths:
            self._paths = paths
            self._hub.store.set_memo(_MEMO, msgspec.msgpack.encode(paths))
            self._chosen.set()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._import_changes())
            while True:
                self._chosen.clear()
                if self._paths:
                    await self._follow_while_unchanged(self._present())
                else:
                    await self._chosen.wait()

    def _present(self) -> list[bytes]:
        return list(filter(os.path.exists, self._paths))

    async def _follow_while_unchanged(self, present: list[bytes]) -> None:
        folders = list(filter(os.path.isdir, present))
        databases = [path for path in present if path not in folders]
        stop, next_scan = asyncio.Event(), time.monotonic() + _SCAN_SECONDS
        self._recent.clear()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._follow(folders, folders, stop))
            tasks.create_task(self._follow([*map(os.path.dirname, databases)], databases, stop))
            while not self._chosen.is_set() and self._present() == present:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_TICK_SECONDS):
                        await self._chosen.wait()
                self._note([path for path in self.busy if not self._is_busy(path)])
                if self._recent:
                    self._note(await asyncio.to_thread(_changed_since, [*self._recent.values()]))
                if time.monotonic() > next_scan:
                    self._note(present)
                    next_scan = time.monotonic() + _SCAN_SECONDS
            stop.set()

    async def _follow(self, folders: list[bytes], wanted: list[bytes], stop: asyncio.Event) -> None:
        if not folders:
            return
        from watchfiles import awatch

        changes = awatch(
            *map(os.fsdecode, folders),
            watch_filter=None,
            step=_STEP_MILLISECONDS,
            debounce=_GATHER_MILLISECONDS,
            recursive=folders is wanted,
            stop_event=stop,
            ignore_permission_denied=True,
            rust_timeout=_GATHER_MILLISECONDS,
            yield_on_timeout=True,
        )
        # The system reports real paths, and the store knows files by the paths that the user gave.
        given = {os.path.realpath(path): path for path in wanted}
        is_first = True
        try:
            async for changed in changes:
                # Only now is it certain that no change can fall between a scan and the watch.
                self._note(wanted if is_first else [])
                is_first = False
                for _, name in changed:
                    self._note(_as_given(os.fsencode(name).removesuffix(b"-wal"), given))
        except (OSError, RuntimeError) as error:
            logger.warning("Cannot watch for transcripts, so polling for them: %s", error)
            while not stop.is_set():
                self._note(wanted)
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_POLL_SECONDS):
                        await stop.wait()

    def _note(self, paths: list[bytes]) -> None:
        if paths:
            self._changed.update(paths)
            self._due.set()

    def _is_busy(self, path: bytes) -> bool:
        journal = self._hub.store.open(self.busy[path]) if path in self.busy else None
        return journal is not None and journal.record.is_busy

    async def _import_changes(self) -> None:
        while True:
            await self._due.wait()
            self._due.clear()
            paths = [path for path in self._changed if not self._is_busy(path)]
            self._changed.clear()
            for path in paths:
                self.busy.pop(path, None)
                self._recent.pop(path, None)
            try:
                run = await self._importer.run(paths)
            except RpcError as error:
                logger.warning("Cannot import changed transcripts yet: %s", error)
                await asyncio.sleep(_POLL_SECONDS)
                self._note(paths)
                continue
            self.busy |= run.busy
            recent = self._recent | {file.path: file for file in run.recent}
            latest = nlargest(_RECENT_FILES, recent.values(), key=attrgetter("modified"))
            self._recent = {file.path: file for file in latest}
            for failure in run.report.failures:
                logger.warning("Cannot import %a: %a", failure.path, failure.cause)


def _changed_since(files: list[File]) -> list[bytes]:
    def has_changed(file: File) -> bool:
        try:
            return look_at(file.path).version != file.version
        except OSError:
            return True

    return [file.path for file in files if has_changed(file)]


def _as_given(path: bytes, given: dict[bytes, bytes]) -> list[bytes]:
    """A changed path by its usual name, if it may be or hold a transcript that is watched."""
    if may_be_transcript(path) or os.path.isdir(path):
        real = os.path.realpath(path)
        for root, name in given.items():
            if real == root or real.startswith(root + b"/"):
                return [name + real[len(root) :]]
    return []
