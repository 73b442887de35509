"""The snapshots around all turns of a hub, in whichever folders they run."""

import asyncio
import contextlib
import hashlib
import os
import shutil
import time
from collections.abc import AsyncIterator, Callable
from functools import partial
from pathlib import Path
from weakref import WeakValueDictionary

from acphub.home import Home
from acphub.protocol.events import now
from acphub.system.timeouts import timeout
from acphub.workspace.checkpoints import recording
from acphub.workspace.checkpoints.recording import OpenTurn
from acphub.workspace.checkpoints.series import Checkpoint, Series
from acphub.workspace.errors import WorkspaceError
from acphub.workspace.files import disk_usage
from acphub.workspace.git import find_root
from acphub.workspace.jobs import aside
from acphub.workspace.settings import CheckpointSettings
from acphub.workspace.snapshots.model import Snapshot
from acphub.workspace.snapshots.tracker import take_snapshot, tracker_folder

# After a snapshot ran out of time, so that the next turns do not wait as long for nothing.
_REST_SECONDS = 600
# How many times the usual limit a first snapshot may take, since no turn has to wait for it.
_WARMING_FACTOR = 10


class Checkpointer:
    """Owns the hub's checkpoints and trackers, and knows which turns are open in which work tree.

    All that reads or writes one work tree holds its lock, so a snapshot never sees half an undo.
    Its methods raise `WorkspaceError`, with the cause, for whatever goes wrong on disk.
    """

    def __init__(
        self,
        home: Home,
        settings: Callable[[], CheckpointSettings],
        is_under_way: Callable[[OpenTurn], bool],
    ) -> None:
        self._is_under_way = is_under_way
        self._home = home
        self._settings = settings
        self._open = {turn.session: turn for turn in recording.open_turns(home.checkpoints)}
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._resting_until: dict[Path, float] = {}

    def note_outage(self, last_heard_of: Callable[[str], int]) -> None:
        """As a hub starts. The argument says when an earlier one last heard of a session."""
        for turn in self._turns():
            turn.outages.append((last_heard_of(turn.session), now()))
            with contextlib.suppress(OSError):  # A full disk must not keep the hub from starting.
                turn.save(self.series(turn.session))

    def root_for(self, cwd: str) -> Path | None:
        """The work tree whose snapshots a session in `cwd` gets, if any."""
        root = find_root(Path(cwd)) if self._settings().enabled else None
        return None if root is None or Path.home().resolve().is_relative_to(root) else root

    def series(self, session: str) -> Series:
        return Series(self._home.checkpoints / hashlib.sha256(session.encode()).hexdigest()[:32])

    def at_work(self, root: Path) -> list[str]:
        """The sessions with an open turn in `root`."""
        return [turn.session for turn in self._turns_in(root)]

    def has_open(self, session: str, turn_id: str) -> bool:
        return session in self._open and self._open[session].id == turn_id

    @contextlib.asynccontextmanager
    async def holding(self, root: Path) -> AsyncIterator[None]:
        async with self._lock(tracker_folder(self._home.trackers, root)):
            try:
                yield
            except OSError as error:
                raise WorkspaceError(f"{error}.") from error

    def _lock(self, tracker: Path) -> asyncio.Lock:
        return self._locks.setdefault(tracker.name, asyncio.Lock())

    async def warm(self, root: Path) -> None:
        """Take the first snapshot of `root`, which is the slow one, ahead of any turn."""
        with contextlib.suppress(WorkspaceError, TimeoutError):  # The turn will say so.
            async with timeout(self._settings().seconds * _WARMING_FACTOR), self.holding(root):
                if not tracker_folder(self._home.trackers, root).exists():
                    await aside(partial(self._snapshot, root, alone=not self.at_work(root)))
                    self._resting_until.pop(root, None)

    async def begin(self, session: str, turn_id: str, number: int, root: Path) -> list[str]:
        """Open turn `number`. Returns the other sessions that are at work in `root`."""
        self._abandon(session)
        if time.monotonic() < self._resting_until.get(root, 0):
            raise WorkspaceError("The last snapshot here ran out of time, so they are paused.")
        async with self._in_time(root), self.holding(root):
            others = self._turns_in(root)

            def work() -> OpenTurn:
                before = self._snapshot(root, alone=not others)
                turn = OpenTurn(session, turn_id, number, int(time.time()), before)
                self._note_company([*others, turn], before)
                return turn

            self._open[session] = await aside(work)
        return [other.session for other in others]

    async def finish(self, session: str, position: int) -> Checkpoint:
        """Close the session's open turn."""
        turn, series = self._open[session], self.series(session)
        try:
            async with self._in_time(turn.root), self.holding(turn.root):
                others = [other for other in self._turns_in(turn.root) if other is not turn]

                def work() -> Checkpoint:
                    # An earlier hub may have died between these steps.
                    if (latest := series.latest()) and latest.turn == turn.number and latest.known:
                        return latest
                    after = self._snapshot(turn.root, alone=False)
                    self._note_company(others, after)
                    return recording.record(series, turn, after, self._settings(), position)

                checkpoint = await aside(work)
        except WorkspaceError:
            self._abandon(session)
            raise
        self._abandon(session)
        return checkpoint

    def _abandon(self, session: str) -> None:
        """Forget the session's open turn."""
        if self._open.pop(session, None):
            recording.discard_open_turn(self.series(session))

    async def delete(self, session: str, cwd: str) -> None:
        """Remove the session's checkpoints, and the copies of its files that trackers hold."""
        series, roots = self.series(session), {find_root(Path(cwd))}
        self._open.pop(session, None)
        if series.folder.exists():
            with contextlib.suppress(OSError):
                roots |= {checkpoint.folder for checkpoint in await aside(series.read)}
            await aside(partial(shutil.rmtree, series.folder, ignore_errors=True))
        for root in filter(None, roots):
            await self.drop_tracker(root)

    async def drop_tracker(self, root: Path) -> None:
        await self._drop(tracker_folder(self._home.trackers, root))

    async def _drop(self, tracker: Path) -> bool:
        async with self._lock(tracker):
            needed = (tracker_folder(self._home.trackers, t.root) for t in self._turns())
            if is_free := tracker not in needed and tracker.exists():
                await aside(partial(shutil.rmtree, tracker, ignore_errors=True))
        return is_free

    async def tidy(self) -> None:
        """Drop what is past the limits of age and total size, the oldest first."""
        limits = self._settings()
        too_old = time.time() - limits.days * 86400
        stock = await aside(self._stock)
        excess = sum(size for _, size, _, _ in stock) - limits.total_bytes
        for used_at, size, folder, number in stock:
            if used_at >= too_old and excess <= 0:
                break
            if number is None:
                excess -= size * await self._drop(folder)
            else:
                with contextlib.suppress(FileNotFoundError):  # Deleted meanwhile.
                    await aside(partial(Series(folder).expire, number))
                excess -= size

    def _stock(self) -> list[tuple[float, int, Path, int | None]]:
        """Each tracker and checkpoint: its time, its bytes, its folder, a checkpoint's number."""
        stock: list[tuple[float, int, Path, int | None]] = []
        for folder in self._home.trackers.glob("*"):
            with contextlib.suppress(FileNotFoundError):
                stock.append((folder.stat().st_mtime, disk_usage(folder), folder, None))
        for folder in self._home.checkpoints.glob("*"):
            stock += ((at, size, folder, number) for at, number, size in Series(folder).packs())
        return sorted(stock, key=lambda item: item[0])

    def _turns_in(self, root: Path) -> list[OpenTurn]:
        return [turn for turn in self._turns() if turn.root == root]

    def _turns(self) -> list[OpenTurn]:
        """A prompt can be withdrawn after its first snapshot, and then nobody closes its turn."""
        for turn in [turn for turn in self._open.values() if not self._is_under_way(turn)]:
            self._abandon(turn.session)
        return [*self._open.values()]

    def _snapshot(self, root: Path, *, alone: bool) -> Snapshot:
        hidden = Path(os.path.realpath(self._home.root))
        limits = self._settings()
        return take_snapshot(self._home.trackers, root, limits, hidden=hidden, alone=alone)

    def _note_company(self, turns: list[OpenTurn], snapshot: Snapshot) -> None:
        for turn in turns:
            turn.note(snapshot, [other.session for other in turns if other is not turn])
            turn.save(self.series(turn.session))

    @contextlib.asynccontextmanager
    async def _in_time(self, root: Path) -> AsyncIterator[None]:
        seconds = self._settings().seconds
        try:
            async with timeout(seconds):
                yield
        except TimeoutError:
            self._resting_until[root] = time.monotonic() + _REST_SECONDS
            raise WorkspaceError(
                f"The snapshot took over {seconds:g} s, the limit of `checkpoints.seconds`."
            ) from None
