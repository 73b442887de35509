"""Taking snapshots of a work tree, at about the cost of `git status`."""

import hashlib
import os
import shutil
import stat
from collections.abc import Iterable
from pathlib import Path

import msgspec

from acphub.workspace import git as gits
from acphub.workspace import jobs
from acphub.workspace.files import Looker, is_file, under, write_whole
from acphub.workspace.git import GitError, Repository, is_root, joined, split
from acphub.workspace.settings import CheckpointSettings
from acphub.workspace.snapshots import seed
from acphub.workspace.snapshots.compare import raw_changes
from acphub.workspace.snapshots.model import (
    Snapshot,
    Unread,
    over_limits,
    permissions_for,
    stamp_of,
)

# From this many files on, one pass over everything beats handling each.
_MANY = 200
_MAX_NESTED = 100


class _State(msgspec.Struct):
    """What a tracker knows beside its index. It is on disk only while the two agree."""

    head: str | None
    usual_permissions: int
    tree: str = ""
    users_index: tuple[int, ...] = ()
    permissions: dict[bytes, int] = {}
    unread: dict[bytes, Unread] = {}
    #: Paths to read again next time, whatever their times say and even if they are ignored.
    doubtful: set[bytes] = set()
    #: Bytes stored since the first snapshot.
    growth: int = 0
    rules_changed: bool = False


def tracker_folder(trackers: Path, root: Path) -> Path:
    return trackers / hashlib.sha256(os.fsencode(root)).hexdigest()[:24]


def take_snapshot(
    trackers: Path, root: Path, limits: CheckpointSettings, *, hidden: Path, alone: bool
) -> Snapshot:
    """The work tree at `root` as it is now, but for the folder `hidden`.

    Its objects are there until a snapshot of the same root is taken `alone`, which says that no
    earlier one is still needed. Calls for one root must not overlap.
    """
    own = tracker_folder(trackers, root)
    followed = 0

    def take(repository: Repository) -> Snapshot:
        nonlocal followed
        folder = tracker_folder(own, repository.root)
        try:
            snapshot = _Tracker(folder, repository, limits, hidden).snapshot(alone)
        except GitError:
            # A file went while it was read, or the user's gc took an object. This starts afresh.
            snapshot = _Tracker(folder, repository, limits, hidden).snapshot(alone)
        for path in snapshot.nested:
            try:
                inner = Repository.at(under(repository.root, path))
            except GitError:
                continue
            # A linked worktree is somebody else's place of work.
            alike = inner.object_format == repository.object_format
            if alike and not inner.is_linked and followed < _MAX_NESTED:
                followed += 1
                snapshot.nested[path] = take(inner)
        return snapshot

    snapshot = take(Repository.at(root))
    os.utime(own)
    return snapshot


class _Tracker:
    """A private git directory whose index mirrors one work tree. It is only a cache.

    Each object of a snapshot is either in the user's HEAD, where their gc leaves it, or in the
    tracker's own objects. So the tracker stores what differs from HEAD, and no more.
    """

    def __init__(
        self, folder: Path, repository: Repository, limits: CheckpointSettings, hidden: Path
    ) -> None:
        self._folder = folder
        self._repository = repository
        self._root = repository.root
        self._limits = limits
        self._hidden = os.fsencode(os.path.relpath(hidden, repository.root))
        self._look = Looker(repository.root)
        self._git = gits.private(folder, repository.root, [repository.objects])
        # Git does not store a blob that it can borrow, even one that the next gc will drop.
        self._storing = gits.private(folder, repository.root)
        self._ignored: set[bytes] = set()
        self._nested: set[bytes] = set()

    def snapshot(self, alone: bool) -> Snapshot:
        state = self._resume(alone) or self._start(alone)
        self._find_staged(state)
        doubtful, state.doubtful = state.doubtful, set()
        seed.forget(self._git, doubtful)
        stale, new = self._scan(doubtful | state.unread.keys())
        if self._update(state, stale, new) or doubtful or not state.tree:
            earlier, state.tree = state.tree, self._git.text("write-tree")
            self._own_trees(state.tree, earlier if earlier and not doubtful else state.head)
        write_whole(self._folder / "state", msgspec.msgpack.encode(state))
        return Snapshot(
            root=os.fsencode(self._root),
            object_format=self._repository.object_format,
            head=state.head,
            tree=state.tree,
            objects=[os.fsencode(self._folder / "objects"), os.fsencode(self._repository.objects)],
            usual_permissions=state.usual_permissions,
            permissions=state.permissions,
            unread=state.unread,
            ignored=frozenset(self._ignored),
            nested=dict.fromkeys(sorted(self._nested)),
        )

    def _resume(self, alone: bool) -> _State | None:
        try:
            state = msgspec.msgpack.decode((self._folder / "state").read_bytes(), type=_State)
        except (FileNotFoundError, msgspec.DecodeError):
            return None
        (self._folder / "state").unlink()
        if not (self._folder / "index").exists():
            return None
        if state.rules_changed or (alone and state.growth > self._limits.turn_bytes):
            return None
        if (head := self._repository.head) != state.head:
            if head is None or state.head is None:
                return None
            moved = split(self._git("diff-tree", "-r", "-z", "--name-only", state.head, head))
            if len(moved) > _MANY:
                return None
            state.doubtful.update(moved)
            state.head = head
        return state

    def _start(self, alone: bool) -> _State:
        if alone:
            shutil.rmtree(self._folder, ignore_errors=True)
        for name in ("index", "index.lock", "config.lock"):
            (self._folder / name).unlink(missing_ok=True)
        gits.create_private(self._folder, self._repository.object_format)
        seed.copy_settings(self._repository, self._folder)
        state = _State(self._repository.head, self._repository.usual_permissions())
        plain = stat.S_IFREG | state.usual_permissions
        for path, found in seed.seed(self._git, self._folder, self._repository, state.doubtful):
            if found.st_mode != plain:
                _note_permissions(state, path, found)
        return state

    def _find_staged(self, state: _State) -> None:
        """After `git add --force`, a file is tracked although it is ignored."""
        index = self._repository.git_dir / "index"
        if not index.exists() or (stamp := stamp_of(index.stat())) == state.users_index:
            return
        state.users_index = stamp
        added = ("diff-index", "--cached", "--name-only", "--diff-filter=A", "--no-renames", "-z")
        command = (*added, state.head) if state.head else ("ls-files", "-z")
        state.doubtful |= self._ignored_among(split(self._repository.git(*command)))

    def _scan(self, known: set[bytes]) -> tuple[set[bytes], set[bytes]]:
        """The paths in the index whose times changed, and the files that it lacks."""
        with self._git.start("diff-files", "--name-only", "-z") as changed:
            others = split(self._git("ls-files", "--others", "--directory", "-z"))
            new = self._walk({path.rstrip(b"/") for path in others} - known, known)
            stale = set(split(changed()))
        # Git lists no folder that has taken the place of a file.
        return stale, new | self._walk(set(), set(filter(self._look.is_folder, stale)))

    def _walk(self, untracked: set[bytes], tracked: set[bytes]) -> set[bytes]:
        """The files at and below these paths. Notes what is ignored, and nested repositories."""
        files: set[bytes] = set()
        paths = tracked
        while paths or untracked:
            ignored = self._ignored_among(untracked - tracked)
            self._ignored |= ignored
            paths, untracked = paths | (untracked - ignored), set()
            for path in paths - {self._hidden}:
                jobs.check()
                if not self._look.is_folder(path):
                    files.add(path)
                elif is_root(folder := under(self._root, path)):
                    self._nested.add(path)
                elif os.access(folder, os.R_OK | os.X_OK):
                    names = os.listdir(os.fsencode(folder))
                    untracked.update(path + b"/" + n for n in names if n.lower() != b".git")
                else:
                    self._ignored.add(path)
            paths = set()
        return files

    def _ignored_among(self, paths: Iterable[bytes]) -> set[bytes]:
        # The "./" keeps a leading colon from being read as pathspec magic.
        if not (feed := joined(b"./" + path for path in sorted(paths) if self._look(path))):
            return set()
        found = self._git("check-ignore", "--no-index", "-z", "--stdin", feed=feed, ok=(1,))
        return {path[2:] for path in split(found)}

    def _update(self, state: _State, stale: set[bytes], new: set[bytes]) -> bool:
        """Bring the index up to date. Returns whether there was anything to do."""
        files = {p: found for p in stale | new if (found := self._look(p)) and is_file(found)}
        for path in stale - files.keys():
            state.permissions.pop(path, None)
        for path, found in files.items():
            _note_permissions(state, path, found)
            if seed.is_unsettled(found):
                state.doubtful.add(path)
        for path in self._only_touched({p: files[p] for p in stale & files.keys()}):
            stale.remove(path)
            del files[path]
        state.unread = self._unread(files, state.unread)
        wanted = sorted(files.keys() - state.unread.keys())
        # Removals come first, since a folder may take the place of a file.
        gone = stale.difference(wanted)
        seed.forget(self._git, gone)
        if wanted:
            one_pack = ("-c", "core.bigFileThreshold=1") if len(wanted) > _MANY else ()
            add = ("update-index", "--add", "--remove", "--replace", "-z", "--stdin")
            self._storing(*one_pack, *add, feed=joined(wanted))
        if state.tree:
            state.growth += sum(files[path].st_size for path in wanted)
            # The index may now hold files that are ignored.
            state.rules_changed = any(path.endswith(b".gitignore") for path in stale | new)
        return bool(gone or wanted)

    def _own_trees(self, tree: str, safe: str | None) -> None:
        """Copy the trees that git borrowed for `tree`, except for those that `safe` has."""
        base = safe or self._git.text("mktree")
        changed = raw_changes(self._git("diff-tree", "-r", "-t", "-z", base, tree))
        trees = {tree, *(new for _, (_, mode, _, new) in changed if mode == "040000")}
        objects = self._folder / "objects"
        if borrowed := [t for t in trees if not (objects / t[:2] / t[2:]).exists()]:
            feed = "".join(f"{name}\n" for name in borrowed).encode()
            self._storing("unpack-objects", feed=self._git("pack-objects", "--stdout", feed=feed))

    def _only_touched(self, files: dict[bytes, os.stat_result]) -> set[bytes]:
        """Those whose content is as before, if storing them all again would cost much."""
        if len(files) <= _MANY and all(
            f.st_size <= self._limits.file_bytes for f in files.values()
        ):
            return set()
        self._git("update-index", "-q", "--refresh", ok=(1,))
        return files.keys() - split(self._git("diff-files", "--name-only", "-z"))

    def _unread(
        self, files: dict[bytes, os.stat_result], earlier: dict[bytes, Unread]
    ) -> dict[bytes, Unread]:
        unread: dict[bytes, Unread] = {}
        for path, found in files.items():
            if path in earlier and earlier[path].stamp == stamp_of(found):
                unread[path] = earlier[path]
            elif stat.S_ISREG(found.st_mode) and not os.access(under(self._root, path), os.R_OK):
                unread[path] = Unread("unreadable", stamp_of(found))
        sizes = {path: found.st_size for path, found in files.items() if path not in unread}
        for path, reason in over_limits(sizes, self._limits).items():
            unread[path] = Unread(reason, stamp_of(files[path]))
        return unread


def _note_permissions(state: _State, path: bytes, found: os.stat_result) -> None:
    permissions = stat.S_IMODE(found.st_mode)
    usual = permissions_for(state.usual_permissions, executable=bool(permissions & stat.S_IXUSR))
    if permissions == usual or stat.S_ISLNK(found.st_mode):
        state.permissions.pop(path, None)
    else:
        state.permissions[path] = permissions
