"""The hub's steps before and after each turn, and what they write to the session's journal."""

import asyncio
import contextlib
import os
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from acphub.home import Home
from acphub.hub.api import Hub, Session
from acphub.protocol.events import FilesChanged
from acphub.store.records import Turn
from acphub.workspace import wording
from acphub.workspace.checkpoints import reports
from acphub.workspace.checkpoints.checkpointer import Checkpointer
from acphub.workspace.checkpoints.patches import totals_of
from acphub.workspace.checkpoints.recording import OpenTurn
from acphub.workspace.checkpoints.series import Checkpoint
from acphub.workspace.errors import WorkspaceError
from acphub.workspace.files import shown
from acphub.workspace.jobs import aside
from acphub.workspace.numbering import turn_numbers, turns_started
from acphub.workspace.settings import CheckpointSettings
from acphub.workspace.worktrees.worktree import worktree_at

_TIDY_SECONDS = 3600
# Tidying looks at every checkpoint, so it rests this many times as long as it took.
_TIDY_REST = 50


class TurnSteps:
    """A snapshot that fails never fails its turn: the journal gets a warning."""

    def __init__(self, hub: Hub, home: Home, settings: Callable[[], CheckpointSettings]) -> None:
        self._hub = hub
        self._home = home
        self.checkpointer = Checkpointer(home, settings, self._is_under_way)
        self.checkpointer.note_outage(self._last_heard_of)
        self._grew = asyncio.Event()

    def _last_heard_of(self, session_id: str) -> int:
        journal = self._hub.store.open(session_id)
        return journal.time_of(journal.committed - 1) if journal else 0

    def _is_under_way(self, open_turn: OpenTurn) -> bool:
        journal = self._hub.store.open(open_turn.session)
        turn = journal.record.run.turn if journal else None
        return turn is not None and turn.id == open_turn.id

    async def before(self, session: Session, turn: Turn) -> None:
        if (root := self.checkpointer.root_for(session.record.cwd)) is None:
            return
        try:
            number = await self.started_in(session) + 1
            others = await self.checkpointer.begin(session.id, turn.id, number, root)
        except (WorkspaceError, OSError) as error:
            await self._note_failure(session, turn, root, error, turns_ahead=1)
            return
        if others:
            _note_company(self._hub, session, others, root)
            for other in others:
                if self._hub.store.open(other):
                    _note_company(self._hub, self._hub.session(other), [session.id], root)

    def after(self, session: Session, turn: Turn) -> Awaitable[None] | None:
        return self._finish(session) if self.checkpointer.has_open(session.id, turn.id) else None

    async def started_in(self, session: Session) -> int:
        latest = await aside(self.checkpointer.series(session.id).latest)
        return await turns_started(session.journal, latest)

    async def renumber(self, session: Session) -> None:
        series = self.checkpointer.series(session.id)
        try:
            if series.folder.exists():
                numbers = await turn_numbers(session.journal)
                await aside(lambda: series.renumber(numbers))
        except OSError as error:
            session.note(f"The checkpoints may go by earlier turn numbers. {error}", "warning")

    async def _finish(self, session: Session) -> None:
        turn = session.record.run.turn
        assert turn
        try:
            checkpoint = await self.checkpointer.finish(session.id, session.journal.end)
        except (WorkspaceError, OSError) as error:
            await self._note_failure(session, turn, Path(session.record.cwd), error, turns_ahead=0)
            return
        if checkpoint.skipped:
            names = wording.some([*map(str, reports.named(checkpoint.skipped))][:5])
            rest = f" and {more:,} more" if (more := len(checkpoint.skipped) - 5) > 0 else ""
            session.note(f"Changed, but not in the checkpoint: {names}{rest}.", "warning")
        if checkpoint.unwatched:
            session.note(wording.unwatched(checkpoint.unwatched), "warning")
        if checkpoint.changes or checkpoint.skipped:
            session.emit(self._event(turn, checkpoint))
            await self.update_row(session)

    def _event(self, turn: Turn, checkpoint: Checkpoint) -> FilesChanged:
        worktree = worktree_at(self._home.worktrees, checkpoint.folder)
        return FilesChanged(
            turn=turn.id,
            number=checkpoint.turn,
            totals=totals_of(checkpoint.counts),
            root=shown(checkpoint.root),
            paths=reports.listed([*(c.path for c in checkpoint.changes), *checkpoint.skipped]),
            project=worktree.checkout if worktree else None,
        )

    async def update_row(self, session: Session) -> None:
        series = self.checkpointer.series(session.id)
        with wording.as_rpc_errors():
            session.record.changes = await aside(lambda: reports.report(series).totals)
        session.journal.save()
        self._grew.set()

    async def _note_failure(
        self, session: Session, turn: Turn, root: Path, error: Exception, *, turns_ahead: int
    ) -> None:
        session.note(f"This turn has no checkpoint, so it cannot be undone. {error}", "warning")
        # So that a diff says what it lacks, even if this was the first turn.
        with contextlib.suppress(WorkspaceError, OSError):
            series = self.checkpointer.series(session.id)
            latest = await aside(series.latest)
            gap = Checkpoint(
                turn=await turns_started(session.journal, latest) + turns_ahead,
                turn_id=turn.id,
                root=latest.root if latest else os.fsencode(root),
                object_format=latest.object_format if latest else "",
                known=False,
            )
            await aside(lambda: series.add(gap))

    async def keep_tidy(self) -> None:
        while not self._hub.store.is_backup:
            self._grew.clear()
            began = time.monotonic()
            if self._home.checkpoints.exists() or self._home.trackers.exists():
                await self.checkpointer.tidy()
            await asyncio.sleep(min((time.monotonic() - began) * _TIDY_REST, _TIDY_SECONDS))
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_TIDY_SECONDS):
                    await self._grew.wait()


def _note_company(hub: Hub, session: Session, others: list[str], root: Path) -> None:
    session.note(
        f"Also at work in {root}: {wording.sessions_named(hub, others)}. Agents in one folder can "
        "overwrite each other's files; `--worktree` keeps them apart.",
        "warning",
    )
