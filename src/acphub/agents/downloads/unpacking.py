"""Unpacking an archive that nobody has vouched for."""

import lzma
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

from acphub.agents.downloads.fetching import DownloadError
from acphub.protocol.limits import MIB

MAX_UNPACKED_BYTES = 8192 * MIB
MAX_FILES = 200_000

_TAR_SUFFIXES = (".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".tar")
_LONGEST_LINK = 4096


class _Member(NamedTuple):
    name: str
    mode: int
    size: int
    #: A file has content, a symbolic link has a target, and a folder has neither.
    open: Callable[[], IO[bytes] | None] | None = None
    target: str | None = None


def is_archive(name: str) -> bool:
    return name.lower().endswith((".zip", *_TAR_SUFFIXES))


def unpack(archive: Path, name: str, folder: Path) -> None:
    """Fill the empty `folder`. Nothing is written outside it, and no link leads out of it."""
    try:
        if name.lower().endswith(".zip"):
            with zipfile.ZipFile(archive) as zipped:
                _write(_zip_members(zipped), folder.resolve())
        else:
            with tarfile.open(archive) as tarred:
                _write(_tar_members(tarred), folder.resolve())
    except (
        *(zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError),
        *(EOFError, KeyError, OSError, RuntimeError, ValueError),
    ) as error:
        cause = str(error).partition("\n")[0].rstrip(":.")
        raise DownloadError(f"Cannot unpack {name}: {cause}.") from None


def _zip_members(archive: zipfile.ZipFile) -> Iterator[_Member]:
    for info in archive.infolist():
        member = _Member(info.filename, info.external_attr >> 16, info.file_size)
        if stat.S_ISLNK(member.mode):
            with archive.open(info) as link:
                yield member._replace(target=link.read(_LONGEST_LINK).decode())
        else:
            yield member if info.is_dir() else member._replace(open=partial(archive.open, info))


def _tar_members(archive: tarfile.TarFile) -> Iterator[_Member]:
    for info in archive:
        member = _Member(info.name, info.mode, info.size)
        if info.isdir():
            yield member
        elif info.issym():
            yield member._replace(target=info.linkname)
        elif info.isfile() or info.islnk():
            size = archive.getmember(info.linkname).size if info.islnk() else info.size
            yield member._replace(size=size, open=partial(archive.extractfile, info))
        else:
            raise ValueError(f"{info.name!r} is neither a file, a folder nor a link")


def _write(members: Iterable[_Member], folder: Path) -> None:
    links: dict[Path, str] = {}
    size = 0
    for count, member in enumerate(members, 1):
        size += member.size
        if count > MAX_FILES or size > MAX_UNPACKED_BYTES:
            limit = f"{MAX_FILES:,} files or {MAX_UNPACKED_BYTES // MIB:,} MiB"
            raise ValueError(f"it is over the limit of {limit}")
        path = inside(folder, member.name)
        is_folder = member.open is None and member.target is None
        (path if is_folder else path.parent).mkdir(parents=True, exist_ok=True)
        if member.target is not None:
            links[path] = member.target
        elif member.open and (content := member.open()):
            with content, path.open("wb") as file:
                shutil.copyfileobj(content, file)
            path.chmod(0o755 if member.mode & stat.S_IXUSR else 0o644)
    # Links come last, when every folder exists, so that nothing is written through one.
    for path, target in links.items():
        path.symlink_to(target)
    for path, target in links.items():
        if PurePosixPath(target).is_absolute() or not path.resolve().is_relative_to(folder):
            raise ValueError(f"the link {path.name!r} leads out of its folder")


def inside(folder: Path, name: str) -> Path:
    """The path `name` in `folder`. Raises ValueError if it would be elsewhere."""
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts:
        raise ValueError(f"{name!r} leads out of its folder")
    return folder / path
