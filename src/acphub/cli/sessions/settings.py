"""`acphub set`: a session's mode, model, options and permission policy."""

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING

import click

from acphub.cli.common import (
    Exit,
    Failure,
    command,
    connect,
    hub_option,
    json_option,
    note,
    print_json,
    session_argument,
)
from acphub.cli.terminal.table import print_table
from acphub.protocol.options import (
    SET_MODE,
    SET_OPTION,
    Option,
    find_choice,
    find_option,
    model_first,
    options_of,
)
from acphub.protocol.rows import BUILT_IN_POLICIES

if TYPE_CHECKING:
    from acphub.client.client import Client
    from acphub.client.session import Session

_SET_POLICY = "_acphub/configure"

policy_option = click.option(
    "--policy",
    metavar="NAME",
    shell_complete=lambda _, __, start: [it for it in BUILT_IN_POLICIES if it.startswith(start)],
    help=f"Who answers permissions: {', '.join(BUILT_IN_POLICIES)}, or one from config.toml.",
)
mode_option = click.option("--mode", help="The agent's mode.")
model_option = click.option("--model", help="The agent's model.")
set_option = click.option(
    "--set",
    "assignments",
    metavar="NAME=VALUE",
    multiple=True,
    callback=lambda _context, _parameter, words: parse_assignments(words),
    help="Any option of the agent. Repeat for more.",
)


@command(
    "acphub set fix-login",
    "acphub set fix-login --mode plan --policy allow-reads",
    "acphub set fix-login model=gpt-5.5 effort=high",
    name="set",
)
@session_argument
@click.argument("assignments", metavar="[SETTING=VALUE]...", nargs=-1)
@mode_option
@model_option
@policy_option
@click.option("--cwd", metavar="FOLDER", help="Move the session, as after its folder was renamed.")
@hub_option
@json_option
async def set_(
    session: str,
    assignments: tuple[str, ...],
    cwd: str | None,
    hub: str | None,
    as_json: bool,
    **named: str | None,
) -> None:
    """Change SESSION's settings, then list them all with their choices."""
    changes = named | parse_assignments(assignments)
    async with connect(hub) as client:
        found = await client.load_session(session)
        if cwd is not None:
            await found.move(cwd if hub else os.path.abspath(os.path.expanduser(cwd)))
            note(f"The session now works in {found.cwd}.")
        await apply(client, found, changes)
        settings = await settings_of(client, found)
    if as_json:
        print_json(*({"id": it.id, "value": it.value, "choices": [*it.choices]} for it in settings))
    else:
        rows = [[it.id, it.value, ", ".join(it.choices)] for it in settings]
        print_table(["SETTING", "VALUE", "CHOICES"], rows, shrink=())


def parse_assignments(words: Iterable[str]) -> dict[str, str]:
    pairs = [word.partition("=") for word in words]
    for name, equals, _ in pairs:
        if not equals:
            raise click.UsageError(f"Write {name!r} as NAME=VALUE.")
    return {name: value for name, _, value in pairs}


async def settings_of(client: "Client", session: "Session") -> list[Option]:
    """The agent's options, and the permission policy as one more."""
    info = await client.info(session.id) if client.is_hub else None
    source = info or session
    state = {"configOptions": source.config_options, "modes": source.modes}
    names = info.policies if info and info.policies else BUILT_IN_POLICIES
    choices = [{"value": name, "name": name} for name in names]
    policy = {"id": "policy", "currentValue": (info and info.policy) or "ask", "options": choices}
    return [*options_of(state | {"models": info and info.models}), Option(policy, _SET_POLICY)]


async def apply(client: "Client", session: "Session", changes: dict[str, str | None]) -> None:
    """Make the changes that have a value, one by one: a model decides which options there are."""
    for name, wanted in model_first(changes):
        if wanted is None:
            continue
        try:
            option = find_option(await settings_of(client, session), name)
            value = find_choice(option, wanted)
        except ValueError as error:
            raise Failure(str(error), Exit.USAGE) from None
        if option.method == _SET_POLICY:
            await session.set_policy(value)
        elif option.method == SET_MODE:
            await session.set_mode(value)
        elif option.method == SET_OPTION:
            await session.set_option(option.id, value == "true" if option.is_flag else value)
        else:
            method, params = option.change(value)
            await client.request(method, {"sessionId": session.id} | params)
