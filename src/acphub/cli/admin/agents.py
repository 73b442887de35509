"""`acphub agents`: those that the hub has, and those in the ACP registry."""

import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from acphub.cli.common import (
    Failure,
    Group,
    call,
    command,
    complete_agents,
    examples,
    hub_option,
    json_option,
    note,
    print_json,
)
from acphub.cli.terminal.table import print_table
from acphub.client.local import agent_environment
from acphub.home import Home

if TYPE_CHECKING:
    from acphub.agents.downloads.fetching import Progress
    from acphub.agents.downloads.index import Entry

_registry_option = click.option(
    "--registry",
    metavar="URL",
    envvar="ACPHUB_REGISTRY",
    help="A copy of the registry's registry.json. Also $ACPHUB_REGISTRY.",
)


@click.group(
    cls=Group,
    invoke_without_command=True,
    epilog=examples("acphub agents", "acphub agents search", "acphub agents add goose"),
)
@hub_option
@json_option
@click.pass_context
def agents(ctx: click.Context, hub: str | None, as_json: bool) -> None:
    """List the agents, and whether each can be started."""
    if ctx.invoked_subcommand is not None:
        if ctx.get_parameter_source("hub") is click.core.ParameterSource.COMMANDLINE:
            raise click.UsageError("This works on one machine only. Run it on the hub's.")
        return
    found = call(hub, "_acphub/agents", {} if hub else {"env": agent_environment()})["agents"]
    if as_json:
        print_json(*found)
        return
    rows = [
        [
            it["name"] + " (default)" * it["default"],
            "yes" if it["available"] else "no",
            it["detail"],
        ]
        for it in found
    ]
    print_table(["NAME", "AVAILABLE", "DETAIL"], rows, shrink=())


@command("acphub agents search", "acphub agents search open source")
@click.argument("words", metavar="[TEXT]", nargs=-1)
@_registry_option
@json_option
def search(words: tuple[str, ...], registry: str | None, as_json: bool) -> None:
    """List the agents in the ACP registry, or those that mention all of TEXT."""
    with _failures():
        found = [it for it in _entries(registry) if it.matches(" ".join(words).split())]
    if as_json:
        fields = ("id", "name", "version", "description", "ways")
        print_json(*({field: getattr(it, field) for field in fields} for it in found))
    elif found:
        rows = [[it.id, it.version, ", ".join(it.ways) or "none", it.description] for it in found]
        print_table(["ID", "VERSION", "COMES AS", "DESCRIPTION"], rows)
        note("`acphub agents add ID` installs one.")
    else:
        note("No agent in the registry matches. `acphub agents search` lists them all.")


@command("acphub agents add goose", "acphub agents add codex-acp --name codex-latest")
@click.argument("wanted", metavar="ID")
@click.option("--name", help="What to call it, in place of its id.")
@_registry_option
@json_option
def add(wanted: str, name: str | None, registry: str | None, as_json: bool) -> None:
    """Install an agent from the ACP registry, and add it to config.toml. Again: upgrade it."""
    from acphub.agents.downloads.index import find_entry
    from acphub.agents.downloads.installing import install
    from acphub.agents.registry import BUILT_INS

    home = Home.find()
    with _failures():
        entry = find_entry(_entries(registry), wanted)
        name = name or entry.agent_name
        with _tables(home) as tables:
            _check_free(tables, name, entry)
        home.create()
        with _progress_bar(f"{entry.id} {entry.version}") as progress:
            installed = install(entry, _installed(home), progress)
        with _tables(home) as tables:
            _check_free(tables, name, entry)
            table = tables.setdefault(name, {})
            if entry.agent_name in BUILT_INS and name != entry.agent_name:
                table.setdefault("extends", entry.agent_name)
            table.update(command=installed.command, from_registry=f"{entry.id}@{entry.version}")
            for variable, value in installed.env.items():
                table.setdefault("env", {}).setdefault(variable, value)
    if as_json:
        print_json({"name": name, "id": entry.id, "version": entry.version})
        return
    if entry.binary and not entry.binary.sha256:
        note("The registry lists no checksum for this download.")
    if built_in := BUILT_INS.get(entry.agent_name):
        for program, package in built_in.packages.items():
            if program != built_in.command[0] and not shutil.which(program):
                note(f"It also needs `{program}`: npm install -g {package}")
    click.echo(f"Added {entry.id} {entry.version} to {home.config}, as {name}.")
    note(f"`acphub doctor {name}` tries it, and `acphub run --agent {name}` uses it.")


@command("acphub agents rm goose")
@click.argument("name", shell_complete=complete_agents)
def rm(name: str) -> None:
    """Take an agent that `add` installed out of config.toml, and delete its files."""
    home = Home.find()
    with _failures(), _tables(home) as tables:
        if not (entry_id := _entry_id(tables.get(name, {}))):
            raise Failure(f"`acphub agents add` did not add {name!r}. See {home.config}.")
        del tables[name]
        is_shared = entry_id in map(_entry_id, tables.values())
    for folder in _installed(home).glob("*"):
        if folder.name == entry_id and not is_shared:
            shutil.rmtree(folder)
    note(f"Removed {name}. Its sessions stay.")


def _entries(url: str | None) -> "list[Entry]":
    from acphub.agents.downloads.index import INDEX_URL, fetch_index

    entries, faults = fetch_index(url or INDEX_URL)
    for fault in faults:
        note(fault)
    return entries


def _installed(home: Home) -> Path:
    return home.root / "agents"


def _entry_id(table: Any) -> str:
    return str(table.get("from_registry", "")).partition("@")[0]


def _check_free(tables: Any, name: str, entry: "Entry") -> None:
    if not name.isprintable() or name != name.strip():
        raise click.UsageError("A name has only printable characters, and no space at either end.")
    table = tables.get(name, {})
    if ("command" in table or "url" in table) and _entry_id(table) != entry.id:
        raise Failure(f"config.toml has another agent named {name!r}. Choose a name with --name.")


@contextmanager
def _tables(home: Home) -> Iterator[Any]:
    """The `agents` of config.toml, to be changed."""
    import tomlkit

    from acphub.daemon.config_editing import edited

    with edited(home.config) as document:
        yield document.setdefault("agents", tomlkit.table(is_super_table=True))


@contextmanager
def _failures() -> Iterator[None]:
    from acphub.agents.downloads.fetching import DownloadError
    from acphub.daemon.config import ConfigError

    try:
        yield
    except (DownloadError, ConfigError) as error:
        raise Failure(str(error)) from None


@contextmanager
def _progress_bar(label: str) -> "Iterator[Progress]":
    from rich import progress
    from rich.console import Console

    with progress.Progress(
        progress.TextColumn(f"Installing {label}", markup=False),
        progress.BarColumn(),
        progress.TextColumn("{task.fields[amount]}"),
        progress.TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        disable=not sys.stderr.isatty(),
    ) as bar:
        task = bar.add_task("", total=None, amount="")

        def show(done: int, total: int | None) -> None:
            amount = " of ".join(f"{size / 1e6:.1f} MB" for size in (done, total) if size)
            bar.update(task, completed=done, total=total, amount=amount)

        yield show


for subcommand in (search, add, rm):
    agents.add_command(subcommand)
