"""`acphub rm`."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from datetime import UTC, datetime

import click

from acphub.cli.common import (
    Failure,
    command,
    complete_sessions,
    connect,
    explain,
    hub_option,
    json_option,
    note,
    print_json,
)
from acphub.cli.history.filters import moment_of
from acphub.cli.sessions.listing import print_rows
from acphub.cli.terminal.wording import counted
from acphub.client.client import Client
from acphub.client.tidying import is_at_rest
from acphub.protocol.jsonrpc import Code, RpcError
from acphub.protocol.rows import Row

_PATIENCE_SECONDS = 2


@command("acphub rm fix-login", "acphub rm --force 3f2a 9c01", "acphub rm --before 90d --dry-run")
@click.argument("sessions", metavar="[SESSION...]", nargs=-1, shell_complete=complete_sessions)
@click.option(
    "--before",
    metavar="AGE",
    help="All that were last active before this: 90d, 12w, or a day such as 2026-10-01.",
)
@click.option("--dry-run", is_flag=True, help="List them, and delete nothing.")
@click.option(
    "-f",
    "--force",
    is_flag=True,
    help="Also one whose worktree has work of its own, or a named SESSION that is in a turn.",
)
@hub_option
@json_option
async def rm(
    sessions: tuple[str, ...],
    before: str | None,
    dry_run: bool,
    force: bool,
    hub: str | None,
    as_json: bool,
) -> None:
    """Delete each SESSION from the hub, with its history and subagents. This cannot be undone."""
    if bool(sessions) == (before is not None):
        raise click.UsageError("Give either SESSION or --before.")
    limit = moment_of(before, "--before", None)
    async with connect(hub) as client:
        if limit is None:
            rows = await _named(client, sessions, force)
        else:
            rows = await client.old_sessions(datetime.fromtimestamp(limit / 1000, UTC))
        if not rows:
            note("No session is that old.")
        elif dry_run:
            print_json(*rows) if as_json else print_rows(rows)
            note(f"Would delete {counted(len(rows), 'session')}, with any subagents.")
        else:
            try:
                await (_delete_each if sessions else _delete_old)(client, rows, force, as_json)
            except (Failure, RpcError):
                await _erase(client)
                raise
            await _erase(client)


async def _named(client: Client, sessions: tuple[str, ...], force: bool) -> list[Row]:
    """Nothing goes until every name is known to be good."""
    found = [(await client.info(session)).row for session in sessions]
    for row in found:
        if row.status in ("running", "waiting") and not force:
            raise Failure(f"{_label(row)} is in a turn. Add --force to end it.")
    return [*{row.session_id: row for row in found}.values()]


async def _delete_each(client: Client, rows: list[Row], force: bool, as_json: bool) -> None:
    for row in rows:
        await client.delete(row.session_id, force=force)
        print_json(row) if as_json else note(f"Deleted {_label(row)}.")


async def _delete_old(client: Client, rows: list[Row], force: bool, as_json: bool) -> None:
    deleted = kept = 0
    async for row, refusal in _delete_unchanged(client, rows, force=force):
        if refusal:
            kept += 1
            note(f"Kept {_label(row)}. {explain(refusal)}")
        else:
            deleted += 1
            if as_json:
                print_json(row)
    note(f"Deleted {counted(deleted, 'session')}.")
    if kept:
        raise Failure(f"{counted(kept, 'session')} could not be deleted.")


async def _erase(client: Client) -> None:
    news = "Clearing the deleted words from the search index. After Ctrl-C, the hub goes on."
    timer = asyncio.get_running_loop().call_later(_PATIENCE_SECONDS, note, news)
    try:
        await client.erase()
    finally:
        timer.cancel()


def _label(row: Row) -> str:
    return row.name or row.session_id


async def _delete_unchanged(
    client: Client, rows: Iterable[Row], *, force: bool
) -> AsyncIterator[tuple[Row, RpcError | None]]:
    """Delete each session unless it was used after its row was read. Yields why one was kept."""
    for row in rows:
        try:
            now = (await client.info(row.session_id)).row
            if (now.session_id, now.updated_at) != (row.session_id, row.updated_at):
                continue
            if is_at_rest(now):
                await client.delete(row.session_id, force=force)
                yield row, None
        except RpcError as error:
            if error.code != Code.NOT_FOUND:
                yield row, error
