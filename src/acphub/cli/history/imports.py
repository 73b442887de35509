"""`acphub import`."""

import contextlib
import os
import shutil
import stat
import sys
from collections.abc import Callable, Iterator

import click

from acphub.cli.common import Exit, Failure, command, json_option, note, print_json
from acphub.cli.terminal.wording import counted
from acphub.client import local
from acphub.home import Home
from acphub.protocol import jsonrpc
from acphub.protocol.imports import IMPORT, IMPORT_PROGRESS, Progress, Report
from acphub.protocol.jsonrpc import Envelope, Json
from acphub.protocol.text import printable

_NAMED_KINDS = 5
_NAMED_FILES = 5


@command(
    "acphub import",
    "acphub import ~/backup/.codex rollout.jsonl.zst",
    'codex exec --json "fix the build" | acphub import -',
    name="import",
)
@click.argument("paths", nargs=-1, type=click.Path(allow_dash=True, readable=False))
@click.option(
    "--again",
    is_flag=True,
    help="Bring back removed sessions, and look for turns that were missed.",
)
@click.option("--no-watch", is_flag=True, help="Do not keep the agents' folders current.")
@click.option("--hub", envvar="ACPHUB_URL", hidden=True)
@json_option
def import_(
    paths: tuple[str, ...], again: bool, no_watch: bool, hub: str | None, as_json: bool
) -> None:
    """Import the transcripts of Codex, Claude Code and seven other agents.

    The others are Gemini CLI, OpenCode, pi, Kimi, Copilot CLI, Qwen Code and Cursor.

    PATHS are files or folders; - is stdin. Without any, each agent's own folder is imported, and
    the hub then keeps it current. Sources are never changed. It is safe to interrupt or repeat.
    """
    if hub:
        raise Failure(
            "A hub imports files of its own machine only. Run `acphub import` there, or here "
            "without --hub and ACPHUB_URL.",
            Exit.USAGE,
        )
    home = Home.find()
    with contextlib.ExitStack() as stack:
        names = {_readable(path, home, stack): path for path in paths}
        params: Json = {"again": again, "watch": not no_watch, "progress": sys.stderr.isatty()}
        if paths:
            spooled = all(map(_is_stream, paths))
            params |= {"paths": list(names), "final": spooled}
        else:
            params["env"] = local.agent_environment()
        show = stack.enter_context(_progress_bar())
        report = local.exchange(local.connect_or_start(home), IMPORT, params, Report, show)
    for failure in report.failures:
        failure.path = names.get(failure.path, failure.path)
    if as_json:
        print_json(report)
    else:
        _describe(report, searched=not paths)
    for failure in report.failures:
        click.echo(printable(f"Cannot import {failure.path}: {failure.cause}"), err=True)
    if report.failed:
        raise Failure(f"{counted(report.failed, 'file')} could not be imported.")


def _is_stream(path: str) -> bool:
    try:
        return path in ("-", "/dev/stdin") or stat.S_ISFIFO(os.stat(path).st_mode)
    except OSError:
        return False


def _readable(path: str, home: Home, stack: contextlib.ExitStack) -> str:
    """A path that the hub can open. A pipe is copied to a file first."""
    if not _is_stream(path):
        return os.path.abspath(path)
    import tempfile

    try:
        home.create()
        copy = stack.enter_context(tempfile.NamedTemporaryFile(dir=home.root, prefix="piped-"))  # noqa: SIM115
        with click.open_file(path, "rb") as source:
            shutil.copyfileobj(source, copy)
        copy.flush()
    except OSError as error:
        raise Failure(f"Cannot copy {path} into {home.root}: {error.strerror}.") from error
    return copy.name


@contextlib.contextmanager
def _progress_bar() -> Iterator[Callable[[Envelope], None]]:
    """The bar appears with the first report, so an import with nothing to do stays quick."""
    with contextlib.ExitStack() as stack:
        bar = None

        def show(message: Envelope) -> None:
            nonlocal bar
            if message.method != IMPORT_PROGRESS:
                return
            from rich import progress
            from rich.console import Console

            now = jsonrpc.decode_params(message.params, Progress)
            if bar is None:
                bar = progress.Progress(
                    "Importing",
                    progress.BarColumn(),
                    progress.DownloadColumn(),
                    "{task.description}",
                    progress.TimeRemainingColumn(),
                    console=Console(stderr=True),
                    transient=True,
                )
                stack.enter_context(bar).add_task("", total=now.total_bytes)
            files = f"{min(now.files, now.total_files):,}/{now.total_files:,} files"
            bar.update(
                bar.task_ids[0], completed=now.bytes, total=now.total_bytes, description=files
            )

        yield show


def _tally(kinds: dict[str, int]) -> str:
    named = ", ".join(f"{kind} ({n:,})" for kind, n in [*kinds.items()][:_NAMED_KINDS])
    return printable(named + (", …" if len(kinds) > _NAMED_KINDS else ""))


def _describe(report: Report, *, searched: bool) -> None:
    kinds = report.unknown_kinds
    updated = report.sessions - report.new_sessions
    click.echo(
        f"Imported {counted(report.sessions, 'session')}"
        + (f" ({report.new_sessions:,} new, {updated:,} updated)" if updated > 0 else "")
        + f", with {counted(report.malformed_lines, 'malformed line')}"
        + f" and {counted(len(kinds), 'unknown record kind')}."
    )
    if kinds:
        click.echo(f"  Archived but not shown: {_tally(kinds)}")
    if report.left_out:
        click.echo(f"  Injected text and bookkeeping, only archived: {_tally(report.left_out)}")
    for label, number in (
        ("Read anew from the archive", report.reread),
        ("Unchanged", report.unchanged),
        ("Already here from another source", report.duplicates),
        ("Removed earlier (--again brings them back)", report.removed),
        ("Waiting for a session that is in use", report.busy),
        ("Unfinished last lines, left for later", report.unfinished_lines),
        ("Files without a conversation", report.skipped),
        ("Files in a format that acphub does not know", report.unknown_format),
    ):
        if number:
            click.echo(f"  {label}: {number:,}")
    for path in report.unknown_files[:_NAMED_FILES]:
        click.echo(printable(f"    {path}"))
    if report.watching:
        note("Keeping current (--no-watch stops it):\n  " + "\n  ".join(report.watching))
    elif searched and report == Report():
        note("Found no transcripts in the agents' usual folders. Name files or folders to import.")
    if report.sessions == 1:
        note(f"Read it with `acphub show {report.session_ids[0]}`.")
    elif report.sessions:
        note("List them with `acphub ls`, or try `acphub search TEXT`.")
