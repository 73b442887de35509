"""`acphub fork`."""

import asyncio
from typing import Any, TextIO

import click

from acphub.cli.common import (
    Failure,
    command,
    complete_agents,
    connect,
    note,
    print_json,
    session_argument,
)
from acphub.cli.sessions import settings
from acphub.cli.sessions.prompting import Conversation, TurnOptions, content_of, turn_options
from acphub.protocol.rows import Policy
from acphub.protocol.text import printable


@command(
    "acphub fork fix-login --name other-way",
    'acphub fork fix-login --agent codex "Review this, then finish it"',
    "acphub fork fix-login --turn 3 --worktree",
    "acphub fork fix-login --agent codex --edit",
)
@session_argument
@click.option("--agent", metavar="NAME", shell_complete=complete_agents, help="Go on in this one.")
@click.option("--turn", "number", metavar="N", type=click.IntRange(1), help="Go on after turn N.")
@click.option("--name", help="A name for the new session.")
@click.option("--worktree", is_flag=True, help="Work in a git worktree and branch of its own.")
@settings.policy_option
@click.option("--print-brief", is_flag=True, help="Print the brief, and make no session.")
@click.option("--edit", is_flag=True, help="Open the brief in your editor first.")
@click.option(
    "--brief",
    "brief_file",
    metavar="FILE",
    type=click.File(encoding="utf-8-sig"),
    help="Use this brief in place of the hub's.",
)
@turn_options
async def fork(
    session: str,
    agent: str | None,
    number: int | None,
    name: str | None,
    worktree: bool,
    policy: Policy | None,
    print_brief: bool,
    edit: bool,
    brief_file: TextIO | None,
    **turn: Any,
) -> None:
    """Go on from SESSION in a new one. Without PROMPT, print its id.

    The same agent copies its context if it can. Another gets a brief: the goal, your instructions,
    the plan, the files changed and the last turns. That needs nothing of the first agent.
    """
    options = TurnOptions(**turn)
    content = content_of(options) if options.prompt or options.files else None
    brief = _read(brief_file) if brief_file else None
    async with connect(options.hub, asks=bool(content) and not options.detach) as client:
        parent = await client.load_session(session)
        if brief is None and (print_brief or edit):
            brief = await parent.brief(turn=number)
        if brief is not None and print_brief:
            print_json({"brief": brief}) if options.as_json else click.echo(printable(brief))
            return
        if edit:
            brief = await asyncio.to_thread(_edited, brief or "")
        if brief is not None and not brief.strip():
            raise Failure("The brief is empty, so no session was made.")
        branch = await parent.fork(
            name=name, agent=agent, turn=number, brief=brief, policy=policy, worktree=worktree
        )
        del parent  # Or the client would keep its updates, and take its questions.
        if content:
            if not (options.as_json or options.detach):
                note(f"Session {name or branch.id}\n")
            await Conversation(client, branch, name or branch.id, options).say(content)
        elif options.as_json:
            print_json((await client.info(branch.id)).row)
        else:
            click.echo(printable(branch.id))


def _edited(brief: str) -> str:
    return click.edit(brief, extension=".md", require_save=False) or ""


def _read(file: TextIO) -> str:
    try:
        return file.read()
    except UnicodeDecodeError:
        raise Failure(f"{file.name} is not UTF-8 text. Save it as that.") from None
