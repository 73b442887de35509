"""`acphub rename` and `close`."""

import click

from acphub.cli.common import (
    command,
    connect,
    hub_option,
    note,
    session_argument,
    sessions_argument,
)


@command("acphub rename 3f2a fix-login", 'acphub rename fix-login --title "Fix the login form"')
@session_argument
@click.argument("name", required=False)
@click.option("--title", help="The title that lists and editors show.")
@hub_option
async def rename(session: str, name: str | None, title: str | None, hub: str | None) -> None:
    """Give SESSION a NAME to use in place of its id. An empty NAME removes it."""
    if name is None and title is None:
        raise click.UsageError("Give a NAME, a --title or both.")
    async with connect(hub) as client:
        found = await client.load_session(session)
        if name is not None:
            await found.rename(name)
        if title is not None:
            await found.set_title(title)


@command("acphub close fix-login")
@sessions_argument
@hub_option
async def close(sessions: tuple[str, ...], hub: str | None) -> None:
    """Cancel each SESSION's turn and stop its agent. Its history stays, and a prompt reopens it."""
    async with connect(hub) as client:
        for info in [await client.info(session) for session in sessions]:
            params = {"sessionId": info.row.session_id, "_meta": {"acphub": {"all": True}}}
            await client.request("session/close", params)
            note(f"Closed {info.row.name or info.row.session_id}.")
