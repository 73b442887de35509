"""`acphub doctor`: what is wrong with this installation, and what to do about it."""

import asyncio
import os
import platform
import shlex
import shutil
import socket
import subprocess
import textwrap
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Literal, TypeAlias
from urllib.parse import urlsplit

import apsw
import click
import psutil
from msgspec import Struct
from rich import filesize

from acphub import __version__
from acphub.agents.probe import probe
from acphub.agents.process import UNCLAIMED_SECONDS, keeper_ids
from acphub.agents.registry import AgentUnavailable
from acphub.cli.common import Exit, command, complete_agents, json_option, print_json
from acphub.cli.terminal import wording
from acphub.client import local
from acphub.client.errors import Unreachable
from acphub.daemon.config import ConfigError, read_config
from acphub.home import INSTALLATION, Home
from acphub.hub.settings import Settings
from acphub.protocol.jsonrpc import Json, RpcError
from acphub.protocol.limits import MIB
from acphub.protocol.text import printable
from acphub.store import catalogue
from acphub.store.database import StoreError, checked_version, damaged, open_reader, value_of

Status: TypeAlias = Literal["ok", "skipped", "warning", "failed"]

_COLORS = {"ok": "green", "skipped": None, "warning": "yellow", "failed": "red"}
_ANSWER_SECONDS = 5
_DOWNLOAD_SECONDS = 300
_LOW_SPACE, _NO_SPACE = 500 * MIB, 5 * MIB
_NETWORK_DISKS = ("nfs", "cifs", "smb", "afpfs", "webdav", "fuse.sshfs", "9p", "drvfs")
_OLDEST_NODE = 22


class Finding(Struct):
    check: str
    status: Status
    detail: str


@command("acphub doctor", "acphub doctor codex", "acphub doctor --verify --json")
@click.argument("agents", metavar="[AGENT]...", nargs=-1, shell_complete=complete_agents)
@click.option("--verify", is_flag=True, help="Read the whole store, to find damage.")
@json_option
async def doctor(agents: tuple[str, ...], verify: bool, as_json: bool) -> None:
    """Check the files, the hub and the installed agents. Exits with 1 if a check fails.

    A named AGENT is fetched if need be, and opens an empty session, which shows whether it is
    logged in. No prompt is sent, and no hub is started.
    """
    statuses = set()

    def report(finding: Finding) -> None:
        statuses.add(finding.status)
        print_json(finding) if as_json else _print(finding)

    home = Home.find()
    system = f"Python {platform.python_version()}, SQLite {apsw.sqlite_lib_version()}"
    report(Finding("acphub", "ok", f"{__version__} on {platform.system()}, {system}"))
    try:
        for finding in _files(home, verify):
            report(finding)
    except OSError as error:
        report(Finding("home", "failed", f"{error}. Set ACPHUB_HOME to a folder of your own."))
    for finding in _hub(home):
        report(finding)
    try:
        settings = read_config(home.config).settings
    except ConfigError as error:
        report(Finding("config", "failed", str(error)))
    else:
        for finding in _configuration(home, settings):
            report(finding)
        names = agents or settings.registry.names
        for finding in await asyncio.gather(*(_agent(settings, it, bool(agents)) for it in names)):
            report(finding)
    if "failed" in statuses:
        raise click.exceptions.Exit(Exit.FAILED)


def _print(finding: Finding) -> None:
    color = _COLORS[finding.status]
    status = click.style(f"{finding.status:8}", fg=color, dim=color is None)
    detail = textwrap.indent(printable(finding.detail), " " * 25).lstrip()
    click.echo(f"{status} {printable(finding.check):15} {detail}")


def _files(home: Home, verify: bool) -> Iterator[Finding]:
    root = home.root.resolve()
    nearest = next(folder for folder in (root, *root.parents) if folder.exists())
    if not (nearest.is_dir() and os.access(nearest, os.R_OK | os.W_OK | os.X_OK)):
        raise OSError(f"Cannot write in {nearest}")
    if nearest != root:
        yield Finding("home", "ok", f"{home.root} will be made at the first start")
    elif root.stat().st_mode & 0o077:
        advice = f"Run: chmod 700 {shlex.quote(str(home.root))}"
        yield Finding("home", "warning", f"Other users can look into {home.root}. {advice}")
    else:
        yield Finding("home", "ok", str(home.root))
    yield _disk(nearest)
    if home.database.exists():
        yield _store(home.database, verify)


def _disk(folder: Path) -> Finding:
    free = shutil.disk_usage(folder).free
    space = f"{filesize.decimal(free)} free"
    if free < _LOW_SPACE:
        advice = "On a full disk, agents pause. Free some space, or `acphub rm` old sessions."
        return Finding("disk", "failed" if free < _NO_SPACE else "warning", f"{space}. {advice}")
    kinds = {Path(disk.mountpoint): disk.fstype for disk in psutil.disk_partitions(all=True)}
    kind = next((kinds[above] for above in (folder, *folder.parents) if above in kinds), "")
    if kind.startswith(_NETWORK_DISKS):
        advice = "SQLite's locks are not safe there. Set ACPHUB_HOME to a local folder."
        return Finding("disk", "warning", f"{folder} is on a network disk ({kind}). {advice}")
    return Finding("disk", "ok", space)


def _store(path: Path, verify: bool) -> Finding:
    try:
        if checked_version(path) == 0:
            return Finding("store", "ok", "empty")
        with closing(open_reader(path)) as db:
            sessions = wording.counted(catalogue.count(db), "session")
            if verify and (verdict := value_of(db, "PRAGMA integrity_check(1)")) != "ok":
                raise damaged(path, verdict)
    except (apsw.CorruptError, apsw.NotADBError) as error:
        return Finding("store", "failed", str(damaged(path, error)))
    except apsw.Error as error:
        return Finding("store", "failed", f"Cannot read {path}: {error}. Check its permissions.")
    except StoreError as error:
        return Finding("store", "failed", str(error))
    size = filesize.decimal(sum(file.stat().st_size for file in path.parent.glob(f"{path.name}*")))
    return Finding("store", "ok", f"{sessions}, {size}" + (", verified" if verify else ""))


def _hub(home: Home) -> Iterator[Finding]:
    if os.environ.get("ACPHUB_URL"):
        yield Finding("hub", "warning", "ACPHUB_URL aims other commands at another hub than this.")
    try:
        if (connection := local.connect_if_alive(home)) is None:
            yield _absent_hub(home)
            return
        connection.settimeout(_ANSWER_SECONDS)
        status = local.exchange(connection, "_acphub/status", {}, Json)
        address = urlsplit(status["url"])
        socket.create_connection((address.hostname, address.port or 80), _ANSWER_SECONDS).close()
    except (Unreachable, RpcError) as error:
        yield Finding("hub", "failed", str(error))
        return
    except OSError as error:
        advice = "See `acphub logs`. Killing the hub loses nothing that a client has seen."
        yield Finding("hub", "failed", f"It does not answer: {error}. {advice}")
        return
    for failure in status.get("failures", ()):
        yield Finding("hub", "warning", wording.service_failure(failure))
    if status["problem"]:
        yield Finding("hub", "failed", status["problem"])
    elif status["version"] != __version__:
        advice = "`acphub restart` upgrades it, and agents go on."
        yield Finding("hub", "warning", f"It runs version {status['version']}. {advice}")
    elif not os.path.samefile(elsewhere := status["installation"], INSTALLATION):
        advice = "`acphub restart` moves it to this one, and agents go on."
        yield Finding("hub", "warning", f"It runs from the installation at {elsewhere}. {advice}")
    else:
        agents = wording.counted(status["agents"], "running agent")
        yield Finding("hub", "ok", f"{status['url']}, pid {status['pid']}, {agents}")


def _absent_hub(home: Home) -> Finding:
    if local.is_locked(home):
        detail = "A hub has the lock but does not listen. If that lasts, see `acphub logs`."
        return Finding("hub", "warning", detail)
    if count := len(keeper_ids(home.keepers)):
        detail = (
            f"The last hub left {wording.counted(count, 'agent')} behind. `acphub up` takes over; "
            f"an agent without a hub is stopped after {UNCLAIMED_SECONDS // 60} minutes."
        )
        return Finding("hub", "warning", detail)
    return Finding("hub", "ok", "not running; a command that needs it starts it")


def _configuration(home: Home, settings: Settings) -> Iterator[Finding]:
    detail = str(home.config) if home.config.exists() else f"the defaults; no {home.config}"
    yield Finding("config", "ok", detail)
    if settings.notify and not shutil.which(os.path.expanduser(settings.notify[0])):
        detail = f"Cannot run {settings.notify[0]!r}. Install it, or correct `notify`."
        yield Finding("notify", "failed", detail)


async def _agent(settings: Settings, name: str, is_named: bool) -> Finding:
    registry, environment = settings.registry, local.agent_environment()
    is_default = name == registry.default_name(environment)
    check = f"agent {name}"
    try:
        launch = registry.launch(name, environment)
    except AgentUnavailable as error:
        if is_named or is_default or name in registry.configured:
            return Finding(check, "failed", str(error))
        return Finding(check, "skipped", "not installed, and there is no npx to fetch it")
    if launch.downloads and (fault := await _fault_of_node(launch.env)):
        return Finding(check, "failed" if is_named or is_default else "warning", fault)
    if launch.downloads and not is_named:
        return Finding(check, "skipped", f"npx fetches it. To try that: acphub doctor {name}")
    try:
        seconds = _DOWNLOAD_SECONDS if launch.downloads else settings.limits.start_seconds
        greeting = await probe(launch, os.getcwd(), seconds, open_session=is_named)
    except AgentUnavailable as error:
        return Finding(check, "failed", str(error))
    info = greeting.agent_info
    facts = [f"{info.name} {info.version}".strip() if info else launch.argv[0]]
    facts += ["opens a session"] * is_named + ["the default"] * is_default
    facts += ["cannot restore a session once stopped"] * (not greeting.restores_sessions)
    return Finding(check, "ok", "; ".join(facts))


async def _fault_of_node(env: dict[str, str]) -> str | None:
    advice = f"It comes through npx, and needs Node.js {_OLDEST_NODE} or newer"
    try:
        node = await asyncio.to_thread(
            subprocess.run, ["node", "--version"], env=env, capture_output=True, text=True
        )
        major = int(node.stdout.removeprefix("v").partition(".")[0])
    except (OSError, ValueError):
        return f"{advice}; `node --version` fails."
    return f"{advice}; this is {node.stdout.strip()}." if major < _OLDEST_NODE else None
