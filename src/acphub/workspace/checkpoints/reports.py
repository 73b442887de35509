"""What a session or one turn changed, as a list of files or as a patch, in pages."""

import posixpath
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import dropwhile
from pathlib import Path

from acphub.protocol.changes import Changes, Skipped, SkipReason, Totals, TurnChanges
from acphub.protocol.limits import MAX_RANGE_BYTES
from acphub.workspace.checkpoints import patches
from acphub.workspace.checkpoints.counting import count_together
from acphub.workspace.checkpoints.patches import Counted, totals_of
from acphub.workspace.checkpoints.series import Checkpoint, Series, combined, in_last_folder
from acphub.workspace.errors import WorkspaceError
from acphub.workspace.files import parents, shown
from acphub.workspace.snapshots.model import Change

NONE_YET = (
    "This session has no checkpoints. The hub takes them around the turns that it runs in a git "
    "repository."
)

_MAX_SKIPPED = 200
_PAGE_PATH_BYTES = 1 << 20
_BYTES_BESIDE_PATH = 40


def normal(path: str) -> str:
    """As git spells it, and empty for the top."""
    return "" if (tidy := posixpath.normpath(path)) == "." else tidy


def chooser(paths: Sequence[str]) -> Callable[[bytes], bool]:
    """Whether a path is one of `paths` or below one. With none, every path is."""
    wanted = set(map(normal, paths))
    if not wanted or "" in wanted:
        return lambda path: True
    return lambda path: any(shown(place) in wanted for place in (path, *parents(path)))


def listed(paths: Iterable[bytes]) -> list[str]:
    """As many as fit in a message."""
    names, room = [], _PAGE_PATH_BYTES
    for path in paths:
        if (room := room - len(path) - 3) < 0:
            break
        names.append(shown(path))
    return names


def named(skipped: dict[bytes, SkipReason]) -> list[Skipped]:
    """The first few. If there are more, the last entry counts them."""
    ordered = sorted(skipped.items(), key=lambda item: (item[1] == "too_many", item[0]))
    names = [Skipped.of(shown(path), reason) for path, reason in ordered[:_MAX_SKIPPED]]
    if rest := ordered[_MAX_SKIPPED:]:
        names.append(Skipped.of(f"and {len(rest):,} more", rest[-1][1]))
    return names


def skipped_in(
    checkpoints: Sequence[Checkpoint], paths: Sequence[str] = ()
) -> dict[bytes, SkipReason]:
    is_chosen = chooser(paths)
    return {path: why for c in checkpoints for path, why in c.skipped.items() if is_chosen(path)}


def from_turn(checkpoints: Sequence[Checkpoint], turn: int) -> list[Checkpoint]:
    """That turn's checkpoint, and all after it."""
    return list(dropwhile(lambda c: c.is_undo or c.turn < turn, checkpoints))


def missing_turns(checkpoints: Sequence[Checkpoint], first: int, last: int) -> list[int]:
    """Those from `first` to `last` that have no checkpoint."""
    known = {c.turn for c in checkpoints if c.known and not c.is_undo}
    return [turn for turn in range(first, last + 1) if turn not in known]


@dataclass(frozen=True)
class Report:
    """One turn, or the whole session, as of one revision of its series."""

    series: Series
    revision: int
    everything: list[Checkpoint]
    chosen: list[Checkpoint]
    changes: dict[bytes, Change]
    counts: list[Counted]
    skipped: dict[bytes, SkipReason]

    @property
    def totals(self) -> Totals:
        return totals_of(self.counts)

    @property
    def unwatched(self) -> set[bytes]:
        doubted = {path for checkpoint in self.chosen for path in checkpoint.unwatched}
        return {path for counted in self.counts for path in counted.paths if path in doubted}

    def narrowed(self, paths: Sequence[str]) -> "Report":
        """Only these files and folders."""
        is_chosen = chooser(paths)
        counts = [c for c in self.counts if any(map(is_chosen, c.paths))]
        return replace(self, counts=counts, skipped=skipped_in(self.chosen, paths))

    def page(self, start: int, missing: list[int]) -> Changes:
        end, room = start, _PAGE_PATH_BYTES
        while end < len(self.counts) and room > 0:
            room -= sum(map(len, self.counts[end].paths)) + _BYTES_BESIDE_PATH
            end += 1
        turns = [c for c in self.everything if (c.counts or c.skipped) and not c.is_undo]
        reply = Changes(
            root=shown(self.chosen[-1].root),
            revision=self.revision,
            totals=self.totals,
            files=[c.described(self.changes[c.path]) for c in self.counts[start:end]],
            skipped=named(self.skipped),
            others=list(dict.fromkeys(other for c in self.chosen for other in c.others)),
            commits=sum(checkpoint.commits for checkpoint in self.chosen),
            turns=[TurnChanges(c.turn, totals_of(c.counts)) for c in turns],
            missing=missing,
            undone=self.everything[-1].is_undo,
        )
        if end < len(self.counts):
            reply.next_cursor = f"{self.revision}:{end}:0"
        return reply

    def patch_page(
        self, start: int, offset: int, *, binary: bool, max_bytes: int
    ) -> tuple[bytes, str | None]:
        """The patch from byte `offset` of file number `start` on, and the cursor for the rest."""
        counts = self.counts
        ahead = [[self.changes[path] for path in c.paths] for c in counts[start : start + 5000]]
        with self.series.reading(self.chosen[-1]) as git:
            sizes = patches.blob_sizes(git, (b for file in ahead for c in file for b in c.blobs))
            batch: list[Change] = []
            end, room = start, MAX_RANGE_BYTES // 2
            for file in ahead:
                room -= sum(sizes.get(blob, 0) for change in file for blob in change.blobs)
                if batch and room < 0:
                    break
                batch += file
                end += 1
            rest = patches.patch(git, batch, binary=binary)[offset:]
        if len(rest) > max_bytes:
            size = _whole_part(rest[:max_bytes])
            return rest[:size], f"{self.revision}:{start}:{offset + size}"
        return rest, f"{self.revision}:{end}:0" if end < len(counts) else None


def _whole_part(page: bytes) -> int:
    """Its bytes before an unfinished line or PEM block: the fleet masks each page by itself."""
    end = page.rfind(b"\n") + 1 or len(page)
    if (block := page.rfind(b"-----BEGIN ", 0, end)) > page.rfind(b"-----END ", 0, end):
        return page.rfind(b"\n", 0, block) + 1 or end
    return end


def report(series: Series, turn: int | None = None, revision: int | None = None) -> Report:
    """Raises `WorkspaceError` if there is no checkpoint for it."""
    latest = len(series)
    if not latest:
        raise WorkspaceError(NONE_YET)
    changed_at = series.folder.stat().st_mtime_ns
    return _report(series.folder, turn, min(revision or latest, latest), changed_at)


@lru_cache(maxsize=2)
def _report(folder: Path, turn: int | None, revision: int, changed_at: int) -> Report:
    """Cached, since a reader comes back for each page and each file."""
    series = Series(folder)
    if not (everything := series.read(revision)):
        raise WorkspaceError(NONE_YET)
    if turn is None:
        chosen = in_last_folder(everything)
    elif not (chosen := [c for c in everything if c.turn == turn and c.known and not c.is_undo]):
        raise WorkspaceError(f"Turn {turn} has no checkpoint: none was taken, or it has expired.")
    changes = combined(chosen)
    if len(with_changes := [c for c in chosen if c.changes]) == 1:
        counts = with_changes[0].counts
    else:
        counts = count_together(series, chosen, changes)
    by_path = {change.path: change for change in changes}
    return Report(series, revision, everything, chosen, by_path, counts, skipped_in(chosen))
