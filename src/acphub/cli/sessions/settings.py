"""`acphub set`: a session's mode, model, options and permission policy."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple, cast, get_args

import click

from acphub.cli.common import (
    Exit,
    Failure,
    command,
    connect,
    hub_option,
    json_option,
    print_json,
    session_argument,
)
from acphub.cli.terminal.table import print_table
from acphub.protocol.jsonrpc import Json
from acphub.protocol.rows import Policy

if TYPE_CHECKING:
    from acphub.client.client import Client
    from acphub.client.session import Session

policy_option = click.option(
    "--policy", type=click.Choice(get_args(Policy)), help="Who answers permission requests."
)
mode_option = click.option("--mode", help="The agent's mode.")
model_option = click.option("--model", help="The agent's model.")


class Setting(NamedTuple):
    id: str
    value: object
    #: Each value's label, by value.
    choices: dict[str, str]
    #: How it is set: as `mode`, `model`, `policy`, or an option that is `select` or `boolean`.
    kind: str
    category: str | None = None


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
@hub_option
@json_option
async def set_(
    session: str, assignments: tuple[str, ...], hub: str | None, as_json: bool, **named: str | None
) -> None:
    """Change SESSION's settings, then list them all with their choices."""
    changes = named | parse_assignments(assignments)
    async with connect(hub) as client:
        found = await client.load_session(session)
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


async def settings_of(client: "Client", session: "Session") -> list[Setting]:
    """An agent's options, and its mode and model where no option stands for them."""
    info = await client.info(session.id) if client.is_hub else None
    source = info or session
    settings = list(map(_option, source.config_options or []))
    covered = {name for it in settings for name in (it.id, it.category)}
    if source.modes and "mode" not in covered:
        choices = {it["id"]: it["name"] for it in source.modes["availableModes"]}
        settings.insert(0, Setting("mode", source.modes["currentModeId"], choices, "mode"))
    if info and info.models and "model" not in covered:
        choices = {it["modelId"]: it["name"] for it in info.models["availableModels"]}
        settings.append(Setting("model", info.models["currentModelId"], choices, "model"))
    policies = {policy: policy for policy in get_args(Policy)}
    return [*settings, Setting("policy", info and info.policy, policies, "policy")]


def _option(option: Json) -> Setting:
    value = option.get("currentValue")
    if option.get("type") == "boolean":
        flags = {"true": "on", "false": "off"}
        return Setting(option["id"], "true" if value else "false", flags, "boolean")
    groups = option.get("options") or []
    choices = {it["value"]: it["name"] for group in groups for it in group.get("options", [group])}
    return Setting(option["id"], value, choices, "select", option.get("category"))


async def apply(client: "Client", session: "Session", changes: dict[str, str | None]) -> None:
    """Make the changes that have a value, one by one: a model decides which options there are."""
    for name, wanted in changes.items():
        if wanted is None:
            continue
        settings = await settings_of(client, session)
        known = {it.category: it for it in reversed(settings)} | {it.id: it for it in settings}
        if name not in known:
            names = ", ".join(it.id for it in settings)
            raise Failure(f"The session has no setting {name!r}. It has: {names}.", Exit.USAGE)
        setting = known[name]
        value = _choice(setting, wanted)
        if setting.kind == "policy":
            await session.set_policy(cast("Policy", value))
        elif setting.kind == "mode":
            await session.set_mode(value)
        elif setting.kind == "model":
            await client.request("session/set_model", {"sessionId": session.id, "modelId": value})
        else:
            is_flag = setting.kind == "boolean"
            await session.set_option(setting.id, value == "true" if is_flag else value)


def _choice(setting: Setting, wanted: str) -> str:
    for value, label in setting.choices.items():
        if wanted not in setting.choices and wanted.lower() in (value.lower(), label.lower()):
            return value
    if wanted in setting.choices or not setting.choices:
        return wanted
    choices = ", ".join(setting.choices)
    raise Failure(f"{setting.id} cannot be {wanted!r}. Choose from: {choices}.", Exit.USAGE)
