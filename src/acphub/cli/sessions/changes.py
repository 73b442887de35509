"""`acphub diff`, `undo` and `apply`."""

import codecs
import shlex
import sys
from collections.abc import Iterable, Iterator

import click

from acphub.cli.common import (
    call,
    command,
    hub_option,
    json_option,
    note,
    print_json,
    session_argument,
    session_info,
)
from acphub.cli.terminal.page import BOLD, CYAN, DIM, GREEN, PLAIN, RED, Page
from acphub.cli.terminal.render import wants_colour, write_stdout
from acphub.protocol import changes as protocol
from acphub.protocol.changes import ChangedFile, Changes, PatchPage, Skipped, Undone, Written
from acphub.protocol.jsonrpc import Json

_LINE_STYLES = {"+": GREEN, "-": RED, "@": CYAN, "\\": DIM}

paths_argument = click.argument("paths", metavar="[PATH]...", nargs=-1)


@command(
    "acphub diff fix-login",
    "acphub diff fix-login --turn 2 --stat",
    "acphub diff fix-login src/ | git apply",
)
@session_argument
@paths_argument
@click.option("--turn", type=click.IntRange(1), metavar="N", help="Only the Nth turn.")
@click.option("--stat", is_flag=True, help="Only the files, with their counts.")
@hub_option
@json_option
def diff(
    session: str,
    paths: tuple[str, ...],
    turn: int | None,
    stat: bool,
    hub: str | None,
    as_json: bool,
) -> None:
    """Print what SESSION changed in its git repository, as a patch that `git apply` takes.

    Each PATH is a file or folder, named from the top of the repository.
    """
    row = session_info(hub, session).row
    params = {"sessionId": row.session_id, "turn": turn, "paths": paths}
    changes = call(hub, protocol.CHANGES, params, Changes)
    params["revision"] = changes.revision
    if as_json:
        print_json(*_files(hub, params, changes))
    elif stat:
        _print_stat(list(_files(hub, params, changes)), changes)
    elif sys.stdout.isatty():
        _show_patch(_patch(hub, params | {"binary": False}))
    else:
        sys.stdout.buffer.writelines(_patch(hub, params))
    sys.stdout.flush()
    if not (changes.totals.files or changes.skipped):
        note("No files changed.")
    for remark in changes.remarks:
        note(remark)
    _name_skipped("Not shown", changes.skipped)


def _files(hub: str | None, params: Json, page: Changes) -> Iterator[ChangedFile]:
    yield from page.files
    while page.next_cursor:
        page = call(hub, protocol.CHANGES, params | {"cursor": page.next_cursor}, Changes)
        yield from page.files


def _patch(hub: str | None, params: Json) -> Iterator[bytes]:
    page = call(hub, protocol.DIFF, params, PatchPage)
    yield page.data
    while page.next_cursor:
        page = call(hub, protocol.DIFF, params | {"cursor": page.next_cursor}, PatchPage)
        yield page.data


def _show_patch(pieces: Iterable[bytes]) -> None:
    """For a terminal, on which a file's bytes must not act."""
    page, rest, in_header = Page(wants_colour()), "", False
    for text in codecs.iterdecode(pieces, "utf-8", "backslashreplace"):
        *lines, rest = (rest + text).split("\n")
        for line in lines:
            in_header = line.startswith("diff ") or (in_header and not line.startswith("@@"))
            page.line(
                line.removesuffix("\r"), BOLD if in_header else _LINE_STYLES.get(line[:1], PLAIN)
            )
        write_stdout(page.take())


def _print_stat(files: list[ChangedFile], changes: Changes) -> None:
    page = Page(wants_colour())
    added = max((len(f"+{file.added or 0:,}") for file in files), default=0)
    removed = max((len(f"−{file.removed or 0:,}") for file in files), default=0)
    for file in files:
        if file.added is None:
            counts = page.paint("bin".rjust(added + removed + 1), DIM)
        else:
            counts = page.paint(f"+{file.added:,}".rjust(added), GREEN) + " "
            counts += page.paint(f"−{file.removed:,}".rjust(removed), RED)
        name = f"{file.old_path} → {file.path}" if file.old_path else file.path
        page.line(name.replace("\n", "\\n"), lead=f"{file.status[0].upper()} {counts}  ")
    if files:
        page.line(str(changes.totals), BOLD)
    write_stdout(page.take())


@command(
    "acphub undo fix-login", "acphub undo fix-login --turn 2", "acphub undo fix-login Makefile"
)
@session_argument
@paths_argument
@click.option("--turn", type=click.IntRange(1), metavar="N", help="All turns from the Nth on.")
@click.option("-f", "--force", is_flag=True, help="Also files that have somebody else's changes.")
@hub_option
@json_option
def undo(
    session: str,
    paths: tuple[str, ...],
    turn: int | None,
    force: bool,
    hub: str | None,
    as_json: bool,
) -> None:
    """Put back the files that SESSION's last turn changed, or only each PATH among them.

    If one was changed since, nothing is. Commits stay. Right after an undo, this takes it back.
    """
    session_id = session_info(hub, session).row.session_id
    params = {"sessionId": session_id, "turn": turn, "paths": paths, "force": force}
    undone = call(hub, protocol.UNDO, params, Undone)
    if as_json:
        print_json(undone)
        return
    _report(undone)
    if undone.files and undone.turn is not None:
        note(f"To take this back: acphub undo {shlex.quote(session)}")


@command("acphub apply fix-login && acphub rm fix-login")
@session_argument
@hub_option
@json_option
def apply(session: str, hub: str | None, as_json: bool) -> None:
    """Bring the changes in SESSION's worktree into the main checkout, as uncommitted changes.

    They are merged with what the checkout has. On a conflict, nothing is changed.
    """
    session_id = session_info(hub, session).row.session_id
    applied = call(hub, protocol.APPLY, {"sessionId": session_id}, Written)
    if as_json:
        print_json(applied)
    else:
        _report(applied)


def _report(written: Written) -> None:
    page = Page(colour=False)
    for path in written.paths:
        page.line(path.replace("\n", "\\n"))
    write_stdout(page.take())
    note(written.summary)
    _name_skipped("Left out", written.skipped)


def _name_skipped(heading: str, skipped: list[Skipped]) -> None:
    if skipped:
        note("\n  ".join([f"{heading}:", *map(str, skipped)]))
