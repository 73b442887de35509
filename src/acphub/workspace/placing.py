"""Sessions and their worktrees: made together, and removed together."""

import contextlib
import os
from collections.abc import AsyncIterator, Callable
from functools import partial
from pathlib import Path

from acphub.home import Home
from acphub.hub.api import Hub, Placer, Session, Wish, errors
from acphub.store import catalogue
from acphub.store.records import Record
from acphub.system.timeouts import timeout
from acphub.workspace.checkpoints import reports
from acphub.workspace.errors import Conflict, WorkspaceError
from acphub.workspace.git import find_root
from acphub.workspace.jobs import aside
from acphub.workspace.settings import WorktreeSettings
from acphub.workspace.turns import TurnSteps
from acphub.workspace.wording import as_rpc_errors
from acphub.workspace.worktrees import making, removing
from acphub.workspace.worktrees.making import Inheritance
from acphub.workspace.worktrees.worktree import Worktree, worktree_at


class WorktreePlacer(Placer):
    """A worktree belongs to the sessions whose folders are in it, and goes with the last."""

    def __init__(
        self, hub: Hub, home: Home, steps: TurnSteps, settings: Callable[[], WorktreeSettings]
    ) -> None:
        self._hub = hub
        self._home = home
        self._steps = steps
        self._checkpointer = steps.checkpointer
        self._settings = settings
        #: The folders in which sessions are being made.
        self._expected: list[str] = []

    def mark(self, record: Record) -> None:
        record.project = record.branch = None
        if worktree := worktree_at(self._home.worktrees, Path(record.cwd)):
            inner = os.path.relpath(os.path.realpath(record.cwd), worktree.root)
            record.project, record.branch = str(Path(worktree.checkout, inner)), worktree.branch

    @contextlib.asynccontextmanager
    async def place(self, wish: Wish) -> AsyncIterator[str]:
        if not wish.worktree:
            self._warm(wish.cwd)
            self._expected.append(wish.cwd)
            try:
                yield wish.cwd
            finally:
                self._expected.remove(wish.cwd)
            return
        if (source := find_root(Path(wish.cwd))) is None:
            raise errors.invalid(f"A worktree needs a git repository, and {wish.cwd} is in none.")
        parent = wish.parent
        with as_rpc_errors():
            inheritance = await self._inheritance(parent, source, wish.turn) if parent else None
            create = partial(making.create, self._home.worktrees, source, wish.name, inheritance)
            async with self._one_at_a_time(source):
                worktree = await aside(create)
        try:
            cwd = worktree.root / Path(wish.cwd).resolve().relative_to(source)
            with as_rpc_errors():
                cwd.mkdir(parents=True, exist_ok=True)
                await self._set_up(worktree, wish)
            self._warm(str(cwd))
            yield str(cwd)
        except BaseException:
            if not self._sessions_in(worktree):
                await self._hub.finish(self._remove(worktree))
            raise
        worktree.mark_in_use()

    async def clear_away(self, unused: list[Worktree]) -> None:
        """Remove the worktrees that an earlier hub was still making when it ended."""
        for worktree in unused:
            if self._sessions_in(worktree):
                worktree.mark_in_use()
            else:
                await self._remove(worktree)

    def _one_at_a_time(self, checkout: str | Path) -> contextlib.AbstractAsyncContextManager[None]:
        """Git's commands for worktrees and branches trip over each other."""
        return self._checkpointer.holding(Path(checkout, ".git"))

    def _warm(self, cwd: str) -> None:
        if root := self._checkpointer.root_for(cwd):
            self._hub.tasks.start(self._checkpointer.warm(root))

    async def _inheritance(self, parent: Session, source: Path, turn: int | None) -> Inheritance:
        series = self._checkpointer.series(parent.id)
        last = await self._steps.started_in(parent)
        if turn is None or turn >= last:
            return Inheritance(series)
        everything = [c for c in await aside(series.read) if c.folder == source]
        later = [c for c in everything if c.turn > turn]
        if missing := reports.missing_turns(later, turn + 1, last):
            raise WorkspaceError(
                f"The files after turn {turn} are not known, because turn {missing[0]} has no "
                "checkpoint. Fork without a worktree, or from the end."
            )
        heads = [c.head for c in everything if c.turn <= turn and c.head]
        has_moved = any(checkpoint.commits for checkpoint in later)
        return Inheritance(series, later, heads[-1] if heads and has_moved else None)

    async def _set_up(self, worktree: Worktree, wish: Wish) -> None:
        settings = self._settings()
        if not (command := settings.setup_for(Path(worktree.project))):
            return
        environment = await self._hub.setups.environment_of(wish.client)
        try:
            async with timeout(settings.setup_seconds):
                await aside(partial(making.set_up, worktree, command, environment))
        except TimeoutError:
            raise WorkspaceError(
                f"The worktree's set-up command took over {settings.setup_seconds:g} s, the limit "
                "of `worktrees.setup_seconds`."
            ) from None

    async def check_deletion(self, session: Session) -> None:
        """Refuse if the session's worktree would go with work that is nowhere else."""
        if (worktree := self._going_with(session)) is None:
            return
        advice = "`acphub apply` keeps it, and `acphub rm --force` throws it away."
        name = session.record.name or session.id
        with session.between_turns(), as_rpc_errors(advice):
            try:
                paths = await aside(partial(removing.unsaved, worktree))
                clones = await aside(partial(removing.stranding, worktree))
            except WorkspaceError as error:
                unsure = f"Cannot tell whether {worktree.root} has work that is nowhere else."
                raise WorkspaceError(f"{unsure} {error} `acphub rm --force` deletes it.") from None
            if paths:
                raise Conflict(f"The worktree of {name} has work that is nowhere else", paths)
        if clones:
            with as_rpc_errors(
                f"Fetch or push them from {worktree.root}. `acphub rm --force` throws them away."
            ):
                raise Conflict(f"Submodules of {name} have commits that are nowhere else", clones)

    async def deleted(self, session: Session) -> None:
        if not session.record.peer:
            await self._checkpointer.delete(session.id, session.record.cwd)
        if worktree := self._going_with(session):
            with as_rpc_errors():
                await self._remove(worktree)

    async def _remove(self, worktree: Worktree) -> None:
        async with (
            self._checkpointer.holding(worktree.root),
            self._one_at_a_time(worktree.checkout),
        ):
            await aside(partial(removing.remove, worktree))
        await self._checkpointer.drop_tracker(worktree.root)

    def _going_with(self, session: Session) -> Worktree | None:
        if session.record.peer or not session.record.branch:
            return None
        if (worktree := worktree_at(self._home.worktrees, Path(session.record.cwd))) is None:
            return None
        is_expected = any(Path(c).resolve().is_relative_to(worktree.root) for c in self._expected)
        return None if is_expected or self._sessions_in(worktree) - {session.id} else worktree

    def _sessions_in(self, worktree: Worktree) -> set[str]:
        store = self._hub.store
        stored = filter(None, map(store.open, catalogue.in_worktrees(store.db, worktree.branch)))
        records = [j.record for j in stored] + [s.record for s in self._hub.sessions_in_use()]
        return {
            record.id
            for record in records
            if record.branch == worktree.branch
            and record.run.life != "deleted"
            and Path(record.cwd).resolve().is_relative_to(worktree.root)
        }
