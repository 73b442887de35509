"""The lines that several checkpoints changed together, without comparing every file anew."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from acphub.workspace.checkpoints import patches
from acphub.workspace.checkpoints.patches import Counted
from acphub.workspace.checkpoints.series import Checkpoint, Series
from acphub.workspace.snapshots.model import Change


def count_together(
    series: Series, checkpoints: Sequence[Checkpoint], changes: Sequence[Change]
) -> list[Counted]:
    """`changes` are those of `checkpoints`, combined.

    Git gets only the ones that neither a checkpoint nor the last call has counted, so the end of a
    turn costs what that turn changed.
    """
    last_call = _last_call(series.folder)
    known = last_call.copy()
    for checkpoint in checkpoints:
        known |= _by_change(checkpoint.changes, checkpoint.counts)
    if any(not c.before for c in changes) and any(not c.after for c in changes):
        # An added and a deleted file may be one that was renamed.
        known = {c: counted for c, counted in known.items() if c.before and c.after}
    counts = [known[change] for change in changes if change in known]
    if rest := [change for change in changes if change not in known]:
        with series.reading(checkpoints[-1]) as git:
            counts += patches.count(git, rest)
    last_call.clear()
    last_call |= _by_change(changes, counts)
    return sorted(counts, key=lambda counted: counted.path)


@lru_cache(maxsize=32)
def _last_call(folder: Path) -> dict[Change, Counted]:
    """A change names its contents by their hashes, so no entry can go stale."""
    return {}


def _by_change(changes: Sequence[Change], counts: Sequence[Counted]) -> dict[Change, Counted]:
    by_path = {change.path: change for change in changes}
    return {by_path[counted.path]: counted for counted in counts if not counted.old_path}
