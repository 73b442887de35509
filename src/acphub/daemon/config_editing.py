"""Changing config.toml, with the user's comments and layout kept."""

import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import tomlkit

from acphub.daemon.config import ConfigError, read_config


@contextmanager
def edited(path: Path) -> Iterator[Any]:
    """The file's document, which is saved if the block succeeds and leaves a good configuration.

    Raises ConfigError. The hub never sees half a file, and two edits do not undo each other.
    """
    target = path.resolve()  # It may be a link into a repository of dotfiles.
    target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with _locked(target.parent):
        read_config(path)
        before = target.read_text("utf-8-sig") if target.exists() else ""
        document = tomlkit.parse(before)
        yield document
        if (after := tomlkit.dumps(document)) == before:
            return
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".config-") as scratch:
            draft = Path(scratch, target.name)
            draft.write_bytes(after.encode())
            draft.chmod(target.stat().st_mode if target.exists() else 0o600)
            try:
                read_config(draft)
            except ConfigError as error:
                cause = str(error).removeprefix(f"{draft}: ")
                raise ConfigError(f"That would leave a mistake in {path}: {cause}") from None
            draft.replace(target)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
