"""Putting a registry's agent on this machine."""

import hashlib
import json
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import urlsplit

from acphub.agents.downloads.fetching import DownloadError, Progress, download
from acphub.agents.downloads.index import Binary, Entry, Package, this_platform
from acphub.agents.downloads.unpacking import inside, is_archive, unpack
from acphub.protocol.limits import MIB
from acphub.protocol.shapes import member

_MAX_DOWNLOAD_BYTES = 2048 * MIB
_OUTPUT_CHARACTERS = 1500


class Installed(NamedTuple):
    command: list[str]
    env: dict[str, str]


def install(entry: Entry, root: Path, progress: Progress) -> Installed:
    """Install into `root/ID/VERSION`, whole or not at all, unless that is done already."""
    folder, npx, uvx = (
        root / entry.id / entry.version,
        entry.distribution.npx,
        entry.distribution.uvx,
    )
    if binary := entry.binary:
        if not folder.exists():
            with _staged(folder) as staging:
                _download_binary(binary, staging, progress)
        return Installed([str(_command_in(folder, binary)), *binary.args], binary.env)
    if npx and (npm := shutil.which("npm")):
        # Plain npx would start slower, and obey the .npmrc of whatever project a session is in.
        if not folder.exists():
            with _staged(folder) as staging:
                _install_package(npm, npx, staging)
        return Installed([str(_program_of_package(folder)), *npx.args], npx.env)
    if uvx and (program := shutil.which("uvx")):
        return Installed([program, uvx.package, *uvx.args], uvx.env)
    needs = {"npx": "npm, which comes with Node.js", "uvx": "uvx, which comes with uv"}
    if entry.ways:
        tools = ", or ".join(needs[way] for way in entry.ways)
        raise DownloadError(f"{entry.id} needs {tools}. Install that, and try again.")
    others = ", ".join(entry.distribution.binary) or "none"
    raise DownloadError(f"{entry.id} has no build for {this_platform()}. It has: {others}.")


@contextmanager
def _staged(folder: Path) -> Iterator[Path]:
    """An empty folder, which becomes `folder` if the block succeeds."""
    root = folder.parent.parent
    root.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=root, prefix=".adding-") as scratch:
        (staging := Path(scratch, "agent")).mkdir()
        yield staging
        folder.parent.mkdir(exist_ok=True)
        if not folder.exists():  # Another `agents add` may have been faster.
            staging.rename(folder)


def _download_binary(binary: Binary, folder: Path, progress: Progress) -> None:
    archive = folder.with_name("download")
    with archive.open("w+b") as file:
        download(binary.archive, file, _MAX_DOWNLOAD_BYTES, progress)
        file.seek(0)
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    name = PurePosixPath(urlsplit(binary.archive).path).name
    if binary.sha256 and digest != binary.sha256.lower():
        raise DownloadError(
            f"{name} is not the file that the registry lists: its SHA-256 checksum is {digest}, "
            f"and should be {binary.sha256[:64].lower()}. Nothing was installed."
        )
    program = _command_in(folder, binary)
    if is_archive(name):
        unpack(archive, name, folder)
    else:
        program.parent.mkdir(parents=True, exist_ok=True)
        archive.rename(program)
    if not program.is_file():
        raise DownloadError(f"{name} has no {binary.cmd}, which the registry says to run.")
    program.chmod(0o755)


def _command_in(folder: Path, binary: Binary) -> Path:
    try:
        return inside(folder, binary.cmd)
    except ValueError as error:
        raise DownloadError(f"The registry's command is refused: {error}.") from None


def _install_package(npm: str, package: Package, folder: Path) -> None:
    (folder / "package.json").write_text("{}")
    command = [npm, "install", "--no-audit", "--no-fund", "--loglevel=error", package.package]
    done = subprocess.run(
        command, cwd=folder, input="", capture_output=True, text=True, errors="replace"
    )
    if done.returncode:
        output = done.stderr.strip()[-_OUTPUT_CHARACTERS:]
        raise DownloadError(f"npm cannot install {package.package}:\n{output}")
    _program_of_package(folder)


def _program_of_package(folder: Path) -> Path:
    """The one that npx would run: the package's only program, else the one with its name."""
    names = member(json.loads((folder / "package.json").read_bytes()), "dependencies")
    for name in names:
        manifest = json.loads((folder / "node_modules" / name / "package.json").read_bytes())
        short = name.rpartition("/")[2]
        programs = member(manifest, "bin") or {short: manifest.get("bin")}
        chosen = next(iter(programs)) if len(set(programs.values())) == 1 else short
        if (program := folder / "node_modules/.bin" / PurePosixPath(chosen).name).exists():
            return program
    raise DownloadError(f"The package {', '.join(names)} has no program to run.")
