"""`_acphub/changes`, `diff`, `undo` and `apply`."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

import msgspec

from acphub.home import Home
from acphub.hub.api import Call, Hub, Session, SessionParams, errors
from acphub.protocol.changes import Changes, PatchPage, Totals, Undone, Written
from acphub.protocol.jsonrpc import Code, RpcError
from acphub.protocol.limits import MAX_RANGE_BYTES
from acphub.workspace import wording
from acphub.workspace.checkpoints import reports, restoring
from acphub.workspace.checkpoints.reports import Report
from acphub.workspace.checkpoints.series import Checkpoint
from acphub.workspace.errors import WorkspaceError
from acphub.workspace.files import parents, shown
from acphub.workspace.jobs import aside
from acphub.workspace.settings import CheckpointSettings
from acphub.workspace.turns import TurnSteps
from acphub.workspace.wording import as_rpc_errors, counted
from acphub.workspace.worktrees import applying
from acphub.workspace.worktrees.worktree import worktree_at

_Number = Annotated[int, msgspec.Meta(ge=1, le=2**31)]
_CURSOR = re.compile(r"(\d{1,9}):(\d{1,9}):(\d{1,12})", re.ASCII)


class _Scope(SessionParams, kw_only=True):
    turn: _Number | None = None
    paths: list[str] = msgspec.field(default_factory=list)


class _ChangesParams(_Scope, kw_only=True):
    revision: Annotated[int, msgspec.Meta(ge=0)] | None = None
    cursor: str | None = None

    def place(self) -> tuple[int | None, int, int]:
        """The revision, the file, and the byte of its patch."""
        if self.cursor is None:
            return self.revision, 0, 0
        if not (found := _CURSOR.fullmatch(self.cursor)):
            raise errors.invalid("That is no cursor of this method's.")
        return int(found[1]), int(found[2]), int(found[3])


class _DiffParams(_ChangesParams, kw_only=True):
    binary: bool = True
    max_bytes: Annotated[int, msgspec.Meta(ge=1024, le=MAX_RANGE_BYTES)] = MAX_RANGE_BYTES


class _UndoParams(_Scope, kw_only=True):
    force: bool = False
    redo: bool = False


class ChangeMethods:
    """An undo or an apply runs between turns, and to its end even if its caller leaves."""

    def __init__(
        self, hub: Hub, home: Home, steps: TurnSteps, settings: Callable[[], CheckpointSettings]
    ) -> None:
        self._hub = hub
        self._home = home
        self._steps = steps
        self._checkpointer = steps.checkpointer
        self._settings = settings

    async def changes(self, call: Call, params: _ChangesParams) -> Changes:
        session = self._hub.session(params.session_id)
        with as_rpc_errors():
            report = await self._report(session, params)
            if report is None:
                changes = _no_changes(self._checkpointer.root_for(session.record.cwd))
            else:
                first = report.chosen[0].turn
                last = params.turn or await self._turns_ended(session)
                missing = reports.missing_turns(report.chosen, first, last)
                changes = await aside(partial(report.page, params.place()[1], missing))
                changes.remarks = wording.remarks_on(self._hub, changes)
                if unwatched := report.unwatched:
                    changes.remarks.append(wording.unwatched(unwatched))
                if params.turn is None and first > 1:
                    changes.remarks.append(wording.earlier_turns(first, session.record.forked_from))
        if session.record.run.turn and params.turn is None:
            changes.remarks.append("A turn is under way. Its changes appear when it ends.")
        return changes

    async def diff(self, call: Call, params: _DiffParams) -> PatchPage:
        with as_rpc_errors():
            report = await self._report(self._hub.session(params.session_id), params)
            if report is None:
                return PatchPage(b"")
            _, start, offset = params.place()
            page = partial(report.patch_page, binary=params.binary, max_bytes=params.max_bytes)
            return PatchPage(*await aside(partial(page, start, offset)))

    async def _report(self, session: Session, params: _ChangesParams) -> Report | None:
        """None for a session whose first turn in a repository is still to end."""
        series, revision = self._checkpointer.series(session.id), params.place()[0]
        if params.turn is not None:
            _check_turn(params.turn, await self._turns_ended(session))
        elif revision == 0 or not await aside(series.__len__):
            is_recorded = self._checkpointer.root_for(session.record.cwd) is not None
            if is_recorded and (revision == 0 or not await self._turns_ended(session)):
                return None
        return await aside(
            lambda: reports.report(series, params.turn, revision).narrowed(params.paths)
        )

    async def _turns_ended(self, session: Session) -> int:
        started, turn = await self._steps.started_in(session), session.record.run.turn
        return started - bool(turn and turn.phase in ("running", "cancelling", "finishing"))

    async def undo(self, call: Call, params: _UndoParams) -> Undone:
        return await self._hub.finish(self._undo(call, params))

    async def _undo(self, call: Call, params: _UndoParams) -> Undone:
        session = self._hub.session(params.session_id)
        series = self._checkpointer.series(session.id)
        advice = "--force replaces them too, and what it replaces can be brought back."
        with session.between_turns(), as_rpc_errors("" if params.force else advice):
            if (latest := await aside(series.latest)) is None:
                raise WorkspaceError(reports.NONE_YET)
            async with self._checkpointer.holding(latest.folder):
                self._check_quiet(latest.folder)
                everything = await aside(series.read)
                turn, chosen = _to_undo(everything, params, await self._turns_ended(session))
                _check_paths(params.paths, chosen)
                work = partial(
                    restoring.undo,
                    series,
                    chosen,
                    chosen=reports.chooser(params.paths),
                    force=params.force,
                    max_file_bytes=self._settings().file_bytes,
                    keep=Path(session.record.cwd).resolve(),
                )
                undone = _undone(turn, params.paths, chosen, await aside(work), everything)
            if undone.files:
                _tell_of(session, undone, call.connection.label)
                await self._steps.update_row(session)
                await session.journal.commit()
        return undone

    async def apply(self, call: Call, params: SessionParams) -> Written:
        return await self._hub.finish(self._apply(call, params))

    async def _apply(self, call: Call, params: SessionParams) -> Written:
        session = self._hub.session(params.session_id)
        if (worktree := worktree_at(self._home.worktrees, Path(session.record.cwd))) is None:
            raise errors.invalid(
                f"This session has no worktree of this hub's: it works in {session.record.cwd}. "
                "`acphub run --worktree` makes one."
            )
        checkout = Path(worktree.checkout)
        advice = "Commit yours and have the agent merge that, or make both sides the same."
        with session.between_turns(), as_rpc_errors(advice):
            holding = self._checkpointer.holding
            async with holding(worktree.root), holding(checkout):
                self._check_quiet(worktree.root)
                self._check_quiet(checkout)
                plan = await aside(partial(applying.apply, worktree))
        files = counted(len(plan.writes), "file")
        summary = f"Applied {files} to {checkout}."
        if plan.writes:
            session.note(f"{call.connection.label} applied {files} to {checkout}.")
        else:
            summary = f"Nothing to apply: {checkout} has it all."
        return Written(
            root=str(checkout),
            files=len(plan.writes),
            paths=reports.listed(plan.writes),
            skipped=reports.named(dict.fromkeys(plan.repositories, "repository")),
            summary=summary,
        )

    def _check_quiet(self, root: Path) -> None:
        if others := self._checkpointer.at_work(root):
            who = wording.sessions_named(self._hub, others)
            message = f"A turn is under way in {root}, in {who}. Wait for it to end, or cancel it."
            raise RpcError(Code.INVALID_PARAMS, message, reason="busy")


def _no_changes(root: Path | None) -> Changes:
    return Changes(
        root=str(root),
        revision=0,
        totals=Totals(),
        files=[],
        skipped=[],
        others=[],
        commits=0,
        missing=[],
        turns=[],
        undone=False,
    )


def _check_turn(turn: int, ended: int) -> None:
    if turn > ended:
        raise errors.invalid(f"There is no turn {turn}: {counted(ended, 'turn')} ended so far.")


def _check_paths(paths: list[str], chosen: list[Checkpoint]) -> None:
    """A mistyped path must not pass for one that needed no undo."""
    changed = [path for c in chosen for path in (*(x.path for x in c.changes), *c.skipped)]
    known = {shown(place) for path in changed for place in (path, *parents(path))} if paths else ()
    for path in paths:
        if (name := reports.normal(path)) and name not in known:
            raise errors.invalid(
                f"Nothing was undone, because {errors.quoted(path)} is not among the files that "
                f"changed from turn {chosen[0].turn} on. Name it from the top of the repository."
            )


def _to_undo(
    everything: list[Checkpoint], params: _UndoParams, last: int
) -> tuple[int | None, list[Checkpoint]]:
    """The first turn to undo, or None to take back an undo, and the checkpoints from there on."""
    latest = everything[-1]
    is_after_undo = latest.is_undo and latest.turn == last
    if params.redo and not is_after_undo:
        raise WorkspaceError("There is no undo to take back.")
    # With paths, a second undo means more of the same turn.
    if params.redo or (is_after_undo and params.turn is None and not params.paths):
        if not latest.known:
            raise WorkspaceError("That undo has expired, and cannot be taken back.")
        return None, [latest]
    turn = params.turn or last
    _check_turn(turn, last)
    chosen = reports.from_turn(everything, turn)
    if missing := reports.missing_turns(chosen, turn, last):
        raise WorkspaceError(
            f"Nothing was undone, because turn {missing[-1]} has no checkpoint: none was taken, or "
            "it has expired."
        )
    if any(checkpoint.root != latest.root for checkpoint in chosen):
        raise WorkspaceError(f"Nothing was undone, because the session moved after turn {turn}.")
    return turn, chosen


def _undone(
    turn: int | None,
    paths: list[str],
    chosen: list[Checkpoint],
    undo: Checkpoint,
    everything: list[Checkpoint],
) -> Undone:
    files, commits = counted(len(undo.changes), "file"), sum(c.commits for c in chosen)
    if turn is None:
        summary = f"Took the undo back: {files}."
    elif undo.changes:
        summary = f"Put {files} back as before turn {turn}."
    else:
        summary = f"Nothing to undo from turn {turn} on."
        earlier = [c.turn for c in everything if c.changes and not c.is_undo and c.turn < turn]
        if earlier and not any(checkpoint.changes for checkpoint in chosen):
            summary += f" The last turn that changed any is {earlier[-1]}."
    if commits:
        summary += f" Commits stay, and {counted(commits, 'commit')} came from the session."
    return Undone(
        root=shown(undo.root),
        files=len(undo.changes),
        paths=reports.listed(change.path for change in undo.changes),
        skipped=reports.named(reports.skipped_in(chosen, paths)),
        summary=summary,
        turn=turn,
        commits=commits,
    )


def _tell_of(session: Session, undone: Undone, by: str) -> None:
    session.note(f"{by}: {undone.summary}")
    if undone.turn is None:
        what = "The user took back their undo, so these files are again as they were before it"
    else:
        what = (
            "The user undid changes of yours, so these files are again as they were before turn "
            f"{undone.turn} of this conversation"
        )
    commits = " Your commits were left as they are." * bool(undone.commits)
    session.tell_agent(f"{what}: {wording.some(undone.paths)}.{commits}")
