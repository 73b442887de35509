"""`acphub fleet`: many machines in one list."""

import os
import re
from collections.abc import Callable
from typing import Any, TypeVar

import click
import msgspec

from acphub.cli.common import (
    Failure,
    call,
    command,
    examples,
    hub_option,
    json_option,
    note,
    pages,
    print_json,
)
from acphub.cli.terminal.table import print_table
from acphub.fleet.bus import subjects
from acphub.fleet.bus.retention import Retention
from acphub.fleet.membership import (
    LEVELS,
    NAME_PATTERN,
    NEEDS_EXTRA,
    NOT_JOINED,
    FleetError,
    Server,
)
from acphub.protocol.jsonrpc import Json
from acphub.protocol.text import printable

F = TypeVar("F", bound=Callable[..., Any])

_MEANINGS = {
    "none": "nothing",
    "list": "rows, without titles",
    "read": "rows and history",
    "control": "rows and history, and others may run agents here",
}
_FILE = click.Path(exists=True, dir_okay=False, resolve_path=True)


def _check_name(ctx: click.Context, _: click.Parameter, name: str) -> str:
    if not re.match(NAME_PATTERN, name):
        raise click.BadParameter("use up to 63 letters, digits, - and _, such as ada-laptop.")
    return name


def _server_options(function: F) -> F:
    """The URL argument and the credentials, for `_server`."""
    for decorate in (
        click.option("--tls-key", type=_FILE, help="The key of --tls-cert."),
        click.option("--tls-cert", type=_FILE, help="A client certificate."),
        click.option("--tls-ca", type=_FILE, help="The authority that signed the server's."),
        click.option("--nkey", type=_FILE, help="A file with an NKey seed."),
        click.option("--creds", type=_FILE, help="A NATS credentials file."),
        click.argument("url", envvar="NATS_URL"),
    ):
        function = decorate(function)
    return function


def _server(url: str, files: dict[str, str | None]) -> Server:
    try:
        return Server([each.strip() for each in url.split(",")], **files)
    except ValueError as error:
        raise click.BadParameter(f"{error}.", param_hint="URL") from error


def _folder(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))


def _existing_folder(path: str) -> str:
    """A misspelt folder would leave the real one at another level."""
    if not os.path.isdir(folder := _folder(path)):
        raise click.BadParameter(f"{folder} is not a folder.", param_hint="--folder")
    return folder


def _folder_rule(text: str) -> tuple[str, str]:
    path, _, level = text.rpartition("=")
    if not path or level not in LEVELS:
        message = f"write PATH=LEVEL, where LEVEL is one of {', '.join(LEVELS)}."
        raise click.BadParameter(message, param_hint="--folder")
    return _existing_folder(path), level


@click.group(
    epilog=examples(
        "acphub fleet join nats://nats.example.com --name ada-laptop", "acphub fleet ls"
    )
)
def fleet() -> None:
    """Link hubs on many machines through NATS JetStream."""


@command(
    "acphub fleet join nats://nats.example.com --name ada-laptop",
    "acphub fleet join tls://nats.example.com --name ci --share control --creds ci.creds",
    "acphub fleet join nats://a:4222,nats://b:4222 --name ada --share none --folder ~/work=read",
)
@click.option("--name", required=True, callback=_check_name, help="This hub's name in the fleet.")
@click.option("--share", type=click.Choice(LEVELS), help="What others get.  [default: none]")
@click.option("--folder", multiple=True, metavar="PATH=LEVEL", help="Another level for a folder.")
@click.option("--take-over", is_flag=True, help="Take the name from a hub that is gone for good.")
@_server_options
@json_option
def join(
    url: str,
    name: str,
    share: str | None,
    folder: tuple[str, ...],
    take_over: bool,
    as_json: bool,
    **files: str | None,
) -> None:
    """Join the fleet on the NATS server at URL (or $NATS_URL), now and at each start.

    URL may hold USER:PASSWORD@ or TOKEN@, and may list several servers with commas.
    """
    params = {"server": _server(url, files), "name": name, "share": share, "takeOver": take_over}
    state = call(None, "_acphub/fleet/join", params | {"folders": dict(map(_folder_rule, folder))})
    if as_json:
        print_json(state)
        return
    count = state["peers"]
    others = {0: "no other hub yet", 1: "1 other hub"}.get(count, f"{count:,} other hubs")
    click.echo(f"Joined {state['url']} as {name}, with {others}.")
    _print_sharing(state)
    if share is None and not state["folders"] and state["share"] == "none":
        note("To share sessions: acphub fleet share list|read|control")


@command(
    "acphub fleet share read",
    "acphub fleet share control --folder ~/work/site",
    "acphub fleet share inherit --folder ~/work/site",
)
@click.argument("level", type=click.Choice([*LEVELS, "inherit"]), required=False)
@click.option("--folder", multiple=True, metavar="PATH", help="Only for sessions in or under it.")
@json_option
def share(level: str | None, folder: tuple[str, ...], as_json: bool) -> None:
    """Show or change what this hub shares. Lowering a level withdraws what was published.

    `inherit` drops a folder's own level.
    """
    if (level is None and folder) or (level == "inherit" and not folder):
        raise click.UsageError("Give both a level and --folder.")
    if level is None:
        state = _joined()
    elif level == "inherit":
        params = {"share": None, "folders": list(map(_folder, folder))}
        state = call(None, "_acphub/fleet/share", params)
    else:
        folders = list(map(_existing_folder, folder))
        state = call(None, "_acphub/fleet/share", {"share": level, "folders": folders})
    if as_json:
        print_json(state)
    else:
        _print_sharing(state)


@command("acphub fleet leave", "acphub fleet leave --force")
@click.option("--force", is_flag=True, help="Leave even if NATS cannot be reached.")
@json_option
def leave(force: bool, as_json: bool) -> None:
    """Withdraw all that this hub has shared, free its name, and drop the others' sessions."""
    result = call(None, "_acphub/fleet/leave", {"force": force})
    if as_json:
        print_json(result)
    elif result["withdrawn"]:
        click.echo("Left the fleet, and withdrew all that was shared.")
    else:
        click.echo("Left the fleet. What was shared stays on NATS until it expires.")


@command("acphub fleet ls", "acphub fleet ls --json")
@hub_option
@json_option
def ls(hub: str | None, as_json: bool) -> None:
    """List the fleet's hubs."""
    state = call(hub, "_acphub/fleet/status", {})
    peers = [row for page in pages(hub, "_acphub/fleet/peers", {}, "peers", Json) for row in page]
    peers.sort(key=lambda peer: (not peer["self"], peer["name"]))
    if as_json:
        print_json(*peers)
    elif peers:
        print_table(["NAME", "STATE", "SHARES", "SESSIONS", "VERSION"], map(_peer_row, peers))
    if state["problem"] or not state["joined"]:
        note(state["problem"] or NOT_JOINED)


@command(
    "acphub fleet setup nats://admin:PASSWORD@nats.example.com",
    "acphub fleet setup tls://nats.example.com --creds admin.creds --days 30 --gib 100",
)
@click.option(
    "--days",
    type=click.FloatRange(min=0, max=36_500, min_open=True),
    default=Retention().days,
    show_default=True,
    help="How long history and absent hubs are kept.",
)
@click.option(
    "--gib",
    type=click.FloatRange(min=0.001, max=2**20),
    default=Retention().gibibytes,
    show_default=True,
    help="The most compressed history to keep.",
)
@click.option("--replicas", type=click.IntRange(1, 5), help="[default: 3 in a cluster, else 1]")
@_server_options
async def setup(
    url: str, days: float, gib: float, replicas: int | None, **files: str | None
) -> None:
    """Make or change the fleet's streams, as an administrator of NATS.

    Where hubs may make streams, the first to join does this by itself.
    """
    server = _server(url, files)
    try:
        from acphub.fleet.bus import link, streams
    except ImportError as error:
        raise Failure(NEEDS_EXTRA) from error
    try:
        async with link.connect(server, "setup") as connected:
            copies = await streams.create(connected, Retention(days, gib, replicas), update=True)
    except FleetError as error:
        raise Failure(str(error)) from error
    click.echo(
        f"{server.shown} keeps {days:g} days and {gib:g} GiB of history; replicas: {copies}."
    )


@command("acphub fleet permissions ada-laptop")
@click.argument("name", callback=_check_name)
def permissions(name: str) -> None:
    """Print the NATS permissions that let a user be the hub NAME, and no other."""
    click.echo(msgspec.json.format(msgspec.json.encode(subjects.permissions(name))))


def _joined() -> Json:
    state = call(None, "_acphub/fleet/status", {})
    if not state["joined"]:
        raise Failure(state["problem"] or NOT_JOINED)
    return state


def _peer_row(peer: Json) -> list[object]:
    state = "online" if peer["online"] else "offline"
    if peer["self"]:
        state = "this hub" if peer["online"] else "this hub, disconnected"
    elif not peer["online"]:
        state += f" since {peer['seenAt'][:16].replace('T', ' ')} UTC"
    return [peer["name"], state, peer["share"], peer["sessions"], peer["version"]]


def _print_sharing(state: Json) -> None:
    elsewhere = "Elsewhere it shares" if state["folders"] else "This hub shares"
    places = [(f"In {folder} this hub shares", level) for folder, level in state["folders"].items()]
    for place, level in [*sorted(places), (elsewhere, state["share"])]:
        click.echo(printable(f"{place} {level}: {_MEANINGS[level]}."))
    if state["problem"]:
        note(f"{state['problem']} NATS gets the change once the link is back.")
    elif not state.get("inStep", True):
        note("Rows are still on their way.")


for _command in (join, share, leave, ls, setup, permissions):
    fleet.add_command(_command)
