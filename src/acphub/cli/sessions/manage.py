"""`acphub rename`, `fork` and `close`."""

import click

from acphub.cli.common import (
    command,
    complete_sessions,
    connect,
    hub_option,
    json_option,
    note,
    print_json,
    session_argument,
)
from acphub.protocol.text import printable

sessions_argument = click.argument(
    "sessions", metavar="SESSION...", nargs=-1, required=True, shell_complete=complete_sessions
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


@command("acphub fork fix-login --name other-way")
@session_argument
@click.option("--name", help="A name for the new session.")
@hub_option
@json_option
async def fork(session: str, name: str | None, hub: str | None, as_json: bool) -> None:
    """Start a session with a copy of SESSION's context, and print its id. Not every agent can."""
    async with connect(hub) as client:
        branch = await (await client.load_session(session)).fork(name=name)
        if as_json:
            print_json((await client.info(branch.id)).row)
        else:
            click.echo(printable(branch.id))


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
