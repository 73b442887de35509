"""`acphub backup` and `restore`."""

import contextlib
import shlex
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import apsw
import click

from acphub.cli.common import Failure, command, json_option, note, print_json
from acphub.cli.terminal.wording import counted
from acphub.daemon.process import take_lock
from acphub.home import Home
from acphub.protocol.text import printable
from acphub.store.backup import contents, copy_store
from acphub.store.database import StoreError
from acphub.workspace.checkpoints.series import copy_checkpoints

# What belongs to a store, beside its own files: its index, its owner's token, its place in a fleet.
_WITH_THE_STORE = ("search.db*", "checkpoints", "token", "fleet.json")


@command("acphub backup ~/backups/acphub-$(date +%F)", "ACPHUB_HOME=BACKUP acphub ls")
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@json_option
def backup(folder: Path, as_json: bool) -> None:
    """Copy this machine's store and config.toml to FOLDER, which must be new or empty.

    The copy is of one moment, and the hub and its agents go on meanwhile. Use FOLDER as ACPHUB_HOME
    to look inside, and `acphub restore` to bring it back.
    """
    home, target = Home.find(), Home(folder.absolute())
    if not home.database.exists():
        raise Failure(f"There is no store at {home.database}. Check ACPHUB_HOME.")
    with _explained(f"back up to {target.root}"):
        if folder.exists() and any(folder.iterdir()):
            raise Failure(
                f"{target.root} is not empty. Name a new folder, so that nothing is replaced."
            )
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        _copy(home, target, as_backup=True)
    _report("Copied", target, as_json)
    if not as_json:
        quoted = shlex.quote(str(target.root))
        click.echo(printable(f"To look inside: ACPHUB_HOME={quoted} acphub ls"))


@command("acphub restore ~/backups/acphub-2026-10-01")
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@json_option
def restore(folder: Path, as_json: bool) -> None:
    """Make a copy of the backup in FOLDER this machine's store.

    Stop the hub first. Its store is set aside, and can be restored in turn. Worktrees, installed
    agents and config.toml stay as they are.
    """
    source, home = Home(folder.absolute()), Home.find()
    if not source.database.exists():
        raise Failure(f"There is no backup in {source.root}. `acphub backup` makes one.")
    with _explained(f"restore to {home.root}"):
        home.create()
        if not take_lock(home):
            raise Failure("The hub is running. Run `acphub stop` first.")
        aside = _copy(source, home, as_backup=False)
    _report("Restored", home, as_json)
    if aside:
        note(f"The store that was here is now in {aside}. Delete it once you need it no more.")
    if tokens := contents(home.database).tokens:
        note(
            f"Suspended {counted(tokens, 'token')}, which may have been revoked since the backup. "
            "See `acphub token list`; `acphub token resume NAME` lets one in again."
        )


@contextlib.contextmanager
def _explained(action: str) -> Iterator[None]:
    try:
        yield
    except StoreError as error:
        raise Failure(str(error)) from error
    except (apsw.Error, OSError) as error:
        raise Failure(
            f"Cannot {action}: {error}. Check its permissions and the free disk space."
        ) from error


def _set_aside(home: Home) -> Path | None:
    """Move the store, sound or damaged, to a new folder."""
    patterns = (f"{home.database.name}*", *_WITH_THE_STORE)
    if not (paths := [path for pattern in patterns for path in sorted(home.root.glob(pattern))]):
        return None
    home.replaced.mkdir(exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=time.strftime("%F-%H%M-"), dir=home.replaced))
    for path in paths:
        path.rename(folder / path.name)
    return folder


def _copy(source: Home, target: Home, *, as_backup: bool) -> Path | None:
    """Only a whole copy gets the store's name. Returns where the one that had it is now."""
    with (
        tempfile.TemporaryDirectory(prefix="unfinished-", dir=target.root) as scratch,
        click.progressbar(length=100, file=sys.stderr, hidden=not sys.stderr.isatty()) as bar,
    ):

        def show(done: int, total: int) -> None:
            bar.update(100 * done // total - bar.pos)

        unfinished = Home(Path(scratch))
        copy_store(source.database, unfinished.database, show, as_backup=as_backup)
        copy_checkpoints(source.checkpoints, unfinished.checkpoints)
        if source.config.exists() and not target.config.exists():
            target.config.parent.mkdir(parents=True, exist_ok=True)
            target.config.touch(mode=0o600)
            shutil.copyfile(source.config, target.config)
        aside = _set_aside(target)
        if unfinished.checkpoints.exists():
            unfinished.checkpoints.rename(target.checkpoints)
        unfinished.database.rename(target.database)
    return aside


def _report(verb: str, target: Home, as_json: bool) -> None:
    sessions, size = contents(target.database).sessions, target.database.stat().st_size
    if as_json:
        print_json({"folder": str(target.root), "sessions": sessions, "bytes": size})
    else:
        copied = f"{counted(sessions, 'session')} ({size / 1e6:,.1f} MB)"
        click.echo(printable(f"{verb} {copied} to {target.root}"))
