"""From the snapshots around a turn to its checkpoint."""

import os
from pathlib import Path

import msgspec

from acphub.workspace.checkpoints import patches
from acphub.workspace.checkpoints.series import Checkpoint, Series
from acphub.workspace.files import last_changed, write_whole
from acphub.workspace.git import Git, GitError
from acphub.workspace.settings import CheckpointSettings
from acphub.workspace.snapshots.compare import Difference, compare, reading
from acphub.workspace.snapshots.model import Snapshot, over_limits

_OPEN_TURN = "open-turn"


class OpenTurn(msgspec.Struct):
    """A turn whose first snapshot is taken. It is on disk, for a hub that restarts."""

    session: str
    id: str
    number: int
    #: Unix seconds.
    started: int
    before: Snapshot
    others: list[str] = []
    shared: set[bytes] = set()
    #: Set while another session has a turn in the folder: its state when that was last noted.
    shared_since: Snapshot | None = None
    #: Each time from the turn's last sign of life to the start of the next hub, in Unix
    #: milliseconds. It may have ended early in one, and a person may have worked on for days.
    outages: list[tuple[int, int]] = []

    @property
    def root(self) -> Path:
        return Path(os.fsdecode(self.before.root))

    def note(self, now: Snapshot, others: list[str]) -> None:
        """Take note that from `now` on, these other sessions have a turn in the folder."""
        if self.shared_since:
            with reading(self.shared_since, now) as git:
                self.shared.update(c.path for c in compare(git, self.shared_since, now).changes)
        self.shared_since = now if others else None
        self.others = list(dict.fromkeys(self.others + others))

    def is_unwatched(self, path: bytes) -> bool:
        """Whether the last change to `path` fell in an outage."""
        return any(start < last_changed(self.root, path) <= end for start, end in self.outages)

    def save(self, series: Series) -> None:
        series.folder.mkdir(parents=True, exist_ok=True)
        write_whole(series.folder / _OPEN_TURN, msgspec.msgpack.encode(self))


def open_turns(checkpoints: Path) -> list[OpenTurn]:
    """Those that an earlier hub left."""
    turns = []
    for path in checkpoints.glob(f"*/{_OPEN_TURN}"):
        try:
            turns.append(msgspec.msgpack.decode(path.read_bytes(), type=OpenTurn))
        except msgspec.DecodeError:
            path.unlink()
    return turns


def discard_open_turn(series: Series) -> None:
    (series.folder / _OPEN_TURN).unlink(missing_ok=True)


def record(
    series: Series, turn: OpenTurn, after: Snapshot, limits: CheckpointSettings, position: int = 0
) -> Checkpoint:
    """Keep what changed since the turn began."""
    turn.note(after, [])
    with reading(turn.before, after) as git:
        difference = _within_limits(git, compare(git, turn.before, after), limits)
        checkpoint = Checkpoint(
            turn=turn.number,
            turn_id=turn.id,
            position=position,
            root=after.root,
            object_format=after.object_format,
            head=after.head,
            commits=_commits_made(turn, after),
            changes=difference.changes,
            counts=patches.count(git, difference.changes),
            skipped=difference.skipped,
            others=turn.others,
            shared=turn.shared,
            unwatched={c.path for c in difference.changes if turn.is_unwatched(c.path)},
        )
        series.add(checkpoint, git)
    return checkpoint


def _within_limits(git: Git, difference: Difference, limits: CheckpointSettings) -> Difference:
    """A snapshot borrows committed files of any size and number, which a checkpoint must copy."""
    if not difference.changes:
        return difference
    known = patches.blob_sizes(git, (b for change in difference.changes for b in change.blobs))
    skipped, sizes = dict(difference.skipped), {}
    for change in difference.changes:
        if all(blob in known for blob in change.blobs):
            sizes[change.path] = max(known[blob] for blob in change.blobs)
        else:
            skipped[change.path] = "pruned"
    skipped |= over_limits(sizes, limits)
    return Difference([c for c in difference.changes if c.path not in skipped], skipped)


def _commits_made(turn: OpenTurn, after: Snapshot) -> int:
    """Commits that were only checked out or pulled are older than the turn."""
    if after.head in (None, turn.before.head):
        return 0
    span = f"{turn.before.head}..{after.head}" if turn.before.head else f"{after.head}"
    try:
        return int(Git(turn.root)("rev-list", "--count", f"--max-age={turn.started}", span))
    except GitError:
        return 0
