"""Plugs checkpoints and worktrees into a hub."""

import contextlib
from collections.abc import AsyncIterator, Callable
from functools import partial

from acphub.home import Home
from acphub.hub.api import Hub
from acphub.protocol import changes
from acphub.workspace.methods import ChangeMethods
from acphub.workspace.placing import WorktreePlacer
from acphub.workspace.settings import CheckpointSettings, WorktreeSettings
from acphub.workspace.turns import TurnSteps
from acphub.workspace.worktrees.worktree import never_used


@contextlib.asynccontextmanager
async def open_workspace(
    hub: Hub,
    home: Home,
    checkpoints: Callable[[], CheckpointSettings],
    worktrees: Callable[[], WorktreeSettings],
) -> AsyncIterator[None]:
    steps = TurnSteps(hub, home, checkpoints)
    hub.hooks.before_turn.append(steps.before)
    hub.hooks.after_turn.append(steps.after)
    hub.hooks.after_reread.append(steps.renumber)
    hub.placer = placer = WorktreePlacer(hub, home, steps, worktrees)
    hub.hooks.before_delete.append(placer.check_deletion)
    hub.hooks.on_delete.append(placer.deleted)
    methods = ChangeMethods(hub, home, steps, checkpoints)
    hub.methods.add(changes.CHANGES)(methods.changes)
    hub.methods.add(changes.DIFF)(methods.diff)
    hub.methods.add(changes.UNDO)(methods.undo)
    hub.methods.add(changes.APPLY)(methods.apply)
    async with (
        hub.services.running("checkpoints", steps.keep_tidy),
        hub.services.running("worktrees", partial(placer.clear_away, never_used(home.worktrees))),
    ):
        yield
