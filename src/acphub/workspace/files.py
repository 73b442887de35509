"""Files in a work tree. A path is bytes, relative to the root, as git gives it."""

import contextlib
import os
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from acphub.workspace.errors import WorkspaceError

#: Makes a file or link at the path that it is given.
Writer = Callable[[Path], object]


def shown(path: bytes) -> str:
    return path.decode(errors="backslashreplace")


def under(root: Path, path: bytes) -> Path:
    return root / os.fsdecode(path)


def parents(path: bytes) -> Iterator[bytes]:
    """The folders above `path`, nearest first."""
    while path := path.rpartition(b"/")[0]:
        yield path


def is_file(found: os.stat_result | None) -> bool:
    """Whether git can keep it: a plain file or a link."""
    return found is not None and (stat.S_ISREG(found.st_mode) or stat.S_ISLNK(found.st_mode))


class Looker:
    """Looks at paths below `root` as git does: nothing exists beyond a link."""

    def __init__(self, root: Path) -> None:
        self._prefix = os.fsencode(root) + b"/"
        self._is_folder = {b"": True}

    def __call__(self, path: bytes) -> os.stat_result | None:
        if not self.is_folder(path.rpartition(b"/")[0]):
            return None
        try:
            return os.lstat(self._prefix + path)
        except (FileNotFoundError, NotADirectoryError):
            return None

    def is_folder(self, path: bytes) -> bool:
        if path not in self._is_folder:
            found = self(path)
            self._is_folder[path] = found is not None and stat.S_ISDIR(found.st_mode)
        return self._is_folder[path]


def last_changed(root: Path, path: bytes) -> int:
    """In Unix milliseconds. Of a file that is gone, only the folder that had it can tell."""
    found = next(filter(None, map(Looker(root), (path, *parents(path)))), None) or root.stat()
    return found.st_ctime_ns // 1_000_000


def copier(source: Path) -> Writer:
    return lambda target: shutil.copy(source, target, follow_symlinks=False)


def write_whole(path: Path, data: bytes) -> None:
    """Readers, and a hub after a crash, see the old content or the new. A power cut may empty it.

    `write_private` is for a file that has to outlast one, and waits for the disk.
    """
    unfinished = path.with_name(path.name + ".new")
    unfinished.write_bytes(data)
    unfinished.replace(path)


def disk_usage(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in (".", *names):
            with contextlib.suppress(FileNotFoundError):
                total += os.lstat(os.path.join(parent, name)).st_blocks * 512
    return total


def obstacles(root: Path, writes: Mapping[bytes, Writer | None]) -> list[bytes]:
    """What `replace_all` would have to destroy, besides the files that it is given."""
    look = Looker(root)
    found: list[bytes] = []
    for path, writer in writes.items():
        if writer is None:
            continue
        found += (p for p in parents(path) if p not in writes and look(p) and not look.is_folder(p))
        if look.is_folder(path):
            found += (inner for inner in files_below(root, path) if inner not in writes)
    return found


def files_below(root: Path, folder: bytes) -> Iterator[bytes]:
    with os.scandir(os.fsencode(under(root, folder))) as entries:
        listed = [(folder + b"/" + e.name, e.is_dir(follow_symlinks=False)) for e in entries]
    for path, is_folder in listed:
        yield from files_below(root, path) if is_folder else [path]


def replace_all(
    root: Path, writes: Mapping[bytes, Writer | None], keep: Path | None = None
) -> None:
    """Write each path, or delete it for None: all of them or none. Check `obstacles` first.

    Folders that this empties go too, except for `keep`.
    """
    if not writes:
        return
    look = Looker(root)
    present = [p for p in writes if is_file(look(p))]
    emptied = [p for p, writer in writes.items() if writer and look.is_folder(p)]
    new = {path: writer for path, writer in writes.items() if writer}
    # In the work tree, since a rename does not cross file systems.
    stage = Path(tempfile.mkdtemp(prefix=".acphub-", dir=root))
    moves: list[tuple[Path, Path]] = []

    def move(source: Path, target: Path) -> None:
        source.rename(target)
        moves.append((source, target))

    try:
        (stage / ".gitignore").write_text("*\n")
        for number, writer in enumerate(new.values()):
            writer(stage / f"new-{number}")
        for number, path in enumerate(present + emptied):
            move(under(root, path), stage / f"old-{number}")
        for number, path in enumerate(new):
            under(root, path).parent.mkdir(parents=True, exist_ok=True)
            move(stage / f"new-{number}", under(root, path))
    except BaseException as error:
        _move_back(moves, stage)
        _remove_empty_folders(root, new, keep)
        shutil.rmtree(stage)
        if isinstance(error, OSError):
            raise WorkspaceError(f"Nothing was changed: {error}.") from None
        raise
    shutil.rmtree(stage)
    _remove_empty_folders(root, (path for path in present if path not in new), keep)


def _move_back(moves: list[tuple[Path, Path]], stage: Path) -> None:
    try:
        for source, target in reversed(moves):
            if source.is_dir():  # Made for new files, which have left it again.
                for folder, _, _ in os.walk(source, topdown=False):
                    os.rmdir(folder)
            target.rename(source)
    except OSError as error:
        raise WorkspaceError(f"Failed halfway: {error}. The old files are in {stage}.") from None


def _remove_empty_folders(root: Path, paths: Iterable[bytes], keep: Path | None) -> None:
    for folder in sorted({p for path in paths for p in parents(path)}, reverse=True):
        if under(root, folder) != keep:
            with contextlib.suppress(OSError):
                under(root, folder).rmdir()
