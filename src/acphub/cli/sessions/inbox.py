"""`acphub seen` and `archive`."""

import click

from acphub.cli.common import (
    call,
    command,
    complete_sessions,
    hub_option,
    note,
    pages,
    session_info,
    sessions_argument,
)
from acphub.cli.terminal.wording import counted
from acphub.protocol.rows import SessionInfo


@command("acphub seen fix-login", "acphub seen --all")
@click.argument("sessions", metavar="[SESSION]...", nargs=-1, shell_complete=complete_sessions)
@click.option("--all", "everything", is_flag=True, help="Every unread session.")
@hub_option
def seen(sessions: tuple[str, ...], everything: bool, hub: str | None) -> None:
    """Take the unread mark off each SESSION, as reading it does."""
    if bool(sessions) == everything:
        raise click.UsageError("Name sessions, or give --all.")
    ids = [session_info(hub, session).row.session_id for session in sessions]
    if everything:
        params = {"_meta": {"acphub": {"unread": True}}}
        found = pages(hub, "session/list", params, "sessions", SessionInfo)
        ids = [row.session_id for page in found for row in page]
    for session_id in ids:
        call(hub, "_acphub/seen", {"sessionId": session_id})
    note(f"Marked {counted(len(ids), 'session')} as seen.")


@command("acphub archive fix-login 3f2a", "acphub archive --undo fix-login")
@sessions_argument
@click.option("--undo", is_flag=True, help="Bring them back.")
@hub_option
def archive(sessions: tuple[str, ...], undo: bool, hub: str | None) -> None:
    """Hide each SESSION from the default lists. Search still finds it, and a prompt brings it back.

    `acphub ls --archived` lists them.
    """
    for row in [session_info(hub, session).row for session in sessions]:
        call(hub, "_acphub/archive", {"sessionId": row.session_id, "archived": not undo})
        note(f"{'Brought back' if undo else 'Archived'} {row.name or row.session_id}.")
