"""`acphub token`."""

import click

from acphub.cli.common import (
    Group,
    call,
    command,
    examples,
    hub_option,
    json_option,
    note,
    print_json,
)
from acphub.cli.terminal import wording
from acphub.cli.terminal.table import print_table
from acphub.client import local
from acphub.home import Home
from acphub.protocol.jsonrpc import Json


@click.group(
    cls=Group,
    invoke_without_command=True,
    epilog=examples("acphub token", "acphub token create phone --read-only", "acphub token list"),
)
@json_option
@click.pass_context
def token(ctx: click.Context, as_json: bool) -> None:
    """Print the owner's token, or manage other tokens.

    Whoever has a full token can run commands on this machine. Treat it like an ssh key.
    """
    if ctx.invoked_subcommand is None:
        home = Home.find()
        local.connect_or_start(home).close()
        secret = home.token.read_text().strip()
        if as_json:
            print_json({"token": secret})
        else:
            click.echo(secret)


@command("acphub token create laptop", "acphub token create dashboard --read-only")
@click.argument("name")
@click.option("--read-only", is_flag=True, help="It may list and read sessions, and nothing else.")
@hub_option
@json_option
def create(name: str, read_only: bool, hub: str | None, as_json: bool) -> None:
    """Make a token called NAME and print it."""
    request = {"name": name, "readOnly": read_only}
    made = call(hub, "_acphub/tokens/create", request)
    if as_json:
        print_json(request | made)
    else:
        click.echo(made["token"])
        note("Keep it now: the hub stores only its hash. Clients take it from ACPHUB_TOKEN.")


@command("acphub token list", name="list")
@hub_option
@json_option
def list_(hub: str | None, as_json: bool) -> None:
    """List the tokens, without their secrets."""
    tokens = call(hub, "_acphub/tokens/list", {})["tokens"]
    if as_json:
        print_json(*tokens)
    elif tokens:
        rows = [[it["name"], _access(it), wording.ago(it["createdAt"])] for it in tokens]
        print_table(["NAME", "ACCESS", "CREATED"], rows)
        if any(it.get("suspended") for it in tokens):
            note("A token from a backup is refused until `acphub token resume NAME`.")
    else:
        note("There is only the owner's token. `acphub token create NAME` makes another.")


def _access(token: Json) -> str:
    access = "read-only" if token["readOnly"] else "full"
    return f"{access}, suspended" if token.get("suspended") else access


@command("acphub token resume laptop")
@click.argument("name")
@hub_option
def resume(name: str, hub: str | None) -> None:
    """Accept the token NAME again, which a backup brought back suspended."""
    call(hub, "_acphub/tokens/resume", {"name": name})
    note(f"Resumed {name}.")


@command("acphub token revoke laptop")
@click.argument("name")
@hub_option
def revoke(name: str, hub: str | None) -> None:
    """Revoke the token NAME, and close its connections."""
    call(hub, "_acphub/tokens/revoke", {"name": name})
    note(f"Revoked {name}.")


for subcommand in (create, list_, resume, revoke):
    token.add_command(subcommand)
