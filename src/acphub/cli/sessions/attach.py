"""`acphub attach`."""

import math
import sys

import click

from acphub.cli.common import Exit, Failure, command, connect, hub_option, note, session_argument


@command("acphub attach fix-login", "acphub attach fix-login --hub ssh://me@workstation")
@session_argument
@click.option(
    "-n",
    "--tail",
    type=click.IntRange(0),
    default=200,
    metavar="LINES",
    help="Start with this much of the past. [200]",
)
@click.option("-v", "--verbose", "detail", flag_value="verbose", help="Cut no output or diff.")
@hub_option
async def attach(session: str, tail: int, detail: str | None, hub: str | None) -> None:
    """Chat with SESSION, beside any other client that has it open.

    Enter sends, Ctrl-C cancels the turn, and Ctrl-D leaves it running. /help lists all keys and
    commands.
    """
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise Failure(
            "attach needs a terminal. In a script, use `acphub send` or `acphub show --follow`.",
            Exit.USAGE,
        )
    from acphub.cli.sessions.chat import chat  # It imports prompt_toolkit.

    async with connect(hub, asks=True, reconnect=math.inf) as client:
        await chat(client, await client.info(session), tail, detail, is_local=not hub)
    note(f"Detached. `acphub attach {session}` comes back.")
