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

    \b
    Enter        send; during a turn the prompt waits in the queue
    Alt-Enter    new line
    Ctrl-C       clear the line, or cancel the turn
    Ctrl-D       detach; the turn goes on
    /file PATH   attach a file or an image to the next prompt
    /set A=B     change a setting, as `acphub set` does
    """
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise Failure(
            "attach needs a terminal. In a script, use `acphub send` or `acphub show --follow`.",
            Exit.USAGE,
        )
    from acphub.cli.sessions.chat import chat  # It imports prompt_toolkit.

    async with connect(hub, asks=True, reconnect=math.inf) as client:
        await chat(client, await client.info(session), tail, detail)
    note(f"Detached. `acphub attach {session}` comes back.")
