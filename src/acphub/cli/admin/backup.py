"""`acphub backup`."""

import shlex
import shutil
import sys
import tempfile
from pathlib import Path

import apsw
import click

from acphub.cli.common import Failure, command, json_option, print_json
from acphub.cli.terminal.wording import counted
from acphub.home import Home
from acphub.protocol.text import printable
from acphub.store.backup import copy_store
from acphub.store.database import StoreError


@command("acphub backup ~/backups/acphub-$(date +%F)", "ACPHUB_HOME=BACKUP acphub ls")
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@json_option
def backup(folder: Path, as_json: bool) -> None:
    """Copy this machine's store and config.toml to FOLDER, which must be new or empty.

    The copy is of one moment, and the hub and its agents go on meanwhile. FOLDER is a complete
    ACPHUB_HOME; a hub that starts there makes its own search index and owner's token.
    """
    home, folder = Home.find(), folder.absolute()
    if not home.database.exists():
        raise Failure(f"There is no store at {home.database}. Check ACPHUB_HOME.")
    try:
        if folder.exists() and any(folder.iterdir()):
            raise Failure(f"{folder} is not empty. Name a new folder, so that nothing is replaced.")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        sessions = _copy(home, Home(folder))
    except StoreError as error:
        raise Failure(str(error)) from error
    except (apsw.Error, OSError) as error:
        raise Failure(
            f"Cannot back up to {folder}: {error}. Check its permissions and the free disk space."
        ) from error
    size = Home(folder).database.stat().st_size
    if as_json:
        print_json({"folder": str(folder), "sessions": sessions, "bytes": size})
    else:
        copied = f"{counted(sessions, 'session')} ({size / 1e6:,.1f} MB)"
        click.echo(printable(f"Copied {copied} to {folder}"))
        click.echo(printable(f"To look inside: ACPHUB_HOME={shlex.quote(str(folder))} acphub ls"))


def _copy(home: Home, target: Home) -> int:
    """The store takes its name last, so that a backup that was cut short is never taken for one."""
    with (
        tempfile.TemporaryDirectory(prefix="unfinished-", dir=target.root) as scratch,
        click.progressbar(length=100, file=sys.stderr, hidden=not sys.stderr.isatty()) as bar,
    ):
        unfinished = Path(scratch, target.database.name)
        sessions = copy_store(
            home.database, unfinished, lambda done, total: bar.update(100 * done // total - bar.pos)
        )
        if home.config.exists():
            target.config.touch(mode=0o600)
            shutil.copyfile(home.config, target.config)
        unfinished.rename(target.database)
    return sessions
