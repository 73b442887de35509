"""`acphub up`, `status`, `stop` and `restart`."""

import shlex
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import click

from acphub import __version__
from acphub.cli.common import (
    Exit,
    Failure,
    call,
    command,
    hub_option,
    json_option,
    note,
    print_json,
)
from acphub.cli.terminal import wording
from acphub.cli.terminal.table import print_fields
from acphub.client import local
from acphub.client.errors import Unreachable
from acphub.home import Home
from acphub.protocol.jsonrpc import Json, RpcError
from acphub.system.stopwatch import Stopwatch

_STATUS = "_acphub/status"
_ANSWER_SECONDS = 20
_STOP_SECONDS = 60
_SIGNAL_AFTER_SECONDS = 4


@command("acphub up")
@json_option
def up(as_json: bool) -> None:
    """Start the hub if it does not run, and say how to reach it.

    Agents that have no environment of their own get this shell's.
    """
    give_environment()
    found = call(None, _STATUS, {})
    if as_json:
        print_json({"running": True, **found})
        return
    click.echo(f"The hub runs at {found['url']} (pid {found['pid']}).\n")
    program = _this_program()
    print_fields(
        [
            ("  Browser", f"{program} open"),
            ("  Terminal", f'{program} run --agent demo "Fix the failing test"'),
            ("  Editor", f"add an ACP agent whose command is: {_this_program(whole=True)} acp"),
            ("  Other clients", f"{found['url']}/acp with the token from: {program} token"),
        ]
    )
    _warn(found)


def give_environment() -> None:
    """Have the local hub use this shell's environment where a session has none of its own."""
    with suppress(RpcError):  # An older hub, which still runs after an upgrade.
        call(None, "_acphub/environment", {"env": local.agent_environment()})


def _this_program(*, whole: bool = False) -> str:
    """How to run this installation. An editor's PATH may not be the shell's, so it gets `whole`."""
    import shutil

    script = Path(sys.argv[0]).absolute()
    if script.name == "__main__.py":
        return shlex.join([sys.executable, "-m", "acphub"])
    if not whole and shutil.which("acphub") == str(script):
        return "acphub"
    return shlex.quote(str(script))


@command("acphub status", "acphub status --json | jq -r .url")
@hub_option
@json_option
def status(hub: str | None, as_json: bool) -> None:
    """Say whether the hub runs, and where. This does not start it; it exits with 1 instead."""
    found = call(hub, _STATUS, {}) if hub else _local_status()
    if as_json:
        print_json({"running": found is not None, "pid": None, "url": None, **(found or {})})
    elif found is None:
        click.echo("The hub is not running. `acphub up` starts it.")
    else:
        print_fields(
            [
                ("url", found["url"]),
                ("public url", None if found["publicUrl"] == found["url"] else found["publicUrl"]),
                ("pid", found["pid"]),
                ("version", found["version"]),
                ("started", wording.ago(found["startedAt"])),
                ("sessions", f"{found['sessions']:,}"),
                ("running agents", found["agents"]),
                ("connections", found["connections"]),
                ("home", None if hub else Home.find().root),
            ]
        )
        _warn(found, is_local=not hub)
    if found is None:
        raise click.exceptions.Exit(Exit.FAILED)


def _warn(found: Json, *, is_local: bool = True) -> None:
    if found.get("problem"):
        note(f"Problem: {found['problem']}")
    for failure in found.get("failures", ()):
        note(f"Problem: {wording.service_failure(failure)}")
    if is_local and found["version"] != __version__:
        note(f"This is acphub {__version__}. `acphub restart` upgrades the hub; agents go on.")


def _local_status() -> Json | None:
    home = Home.find()
    if (connection := local.connect_if_alive(home)) is None:
        return None
    connection.settimeout(_ANSWER_SECONDS)
    try:
        return local.exchange(connection, _STATUS, {}, Json)
    except Unreachable:
        return None
    except TimeoutError:
        raise Failure(
            f"The hub has not answered for {_ANSWER_SECONDS} s. See `acphub logs`. "
            f"Killing the process that holds {home.lock} loses nothing that a client has seen.",
            Exit.TIMED_OUT,
        ) from None


@command("acphub stop")
@hub_option
def stop(hub: str | None) -> None:
    """Stop the hub and end its agents. Sessions are kept."""
    if hub:
        call(hub, "_acphub/stop", {})
        click.echo("The hub is stopping.")
        return
    home = Home.find()
    if not (home.lock.exists() and _stop_all(home)):
        click.echo("The hub is not running.")
        return
    click.echo("The hub has stopped.")


def _stop_all(home: Home) -> bool:
    """Returns whether there was anything to stop."""
    with suppress(OSError):
        home.stopped.touch()  # A hub that has just died is not to come back.
    was_running = local.is_locked(home)
    if was_running:
        _stop_local(home, keep_agents=False)
    # A hub that died has left its agents running, and only a hub can end them.
    has_orphans = any(home.keepers.glob("*")) and not local.is_locked(home)
    if has_orphans:
        call(None, _STATUS, {})
        _stop_local(home, keep_agents=False)
    return was_running or has_orphans


@command("acphub restart")
@hub_option
@json_option
def restart(hub: str | None, as_json: bool) -> None:
    """Restart the hub, for an upgrade or a new configuration.

    Agents go on working, and editors reconnect by themselves.
    """
    if hub and not hub.startswith("ssh://"):
        raise click.UsageError("Only ssh can start a hub again. Use an ssh:// URL with --hub.")
    if hub:
        old = call(hub, _STATUS, {})["pid"]
        call(hub, "_acphub/stop", {"keepAgents": True})
        _await_exit(old, lambda: call(hub, _STATUS, {})["pid"] != old)
    elif local.is_locked(Home.find()):
        _check_config()
        _stop_local(Home.find(), keep_agents=True)
    found = call(hub, _STATUS, {})
    if as_json:
        print_json({"running": True, **found})
    else:
        click.echo(f"The hub runs at {found['url']} (pid {found['pid']}).")


def _check_config() -> None:
    from acphub.daemon.config import ConfigError, read_config

    try:
        read_config(Home.find().config)
    except ConfigError as error:
        raise Failure(f"{error} The hub goes on as it is until that is corrected.") from None


def _stop_local(home: Home, *, keep_agents: bool) -> None:
    """By a request, or by a signal if the hub takes none: its socket or descriptors may be gone."""

    def ask(method: str, params: Json) -> Json | None:
        with suppress(Unreachable, RpcError, TimeoutError):
            if connection := local.connect_if_running(home):
                connection.settimeout(_SIGNAL_AFTER_SECONDS)
                return local.exchange(connection, method, params, Json)
        return None

    waited, found = Stopwatch(), None
    # One that is starting listens soon, and is not yet ready for a signal.
    while waited.read() < _SIGNAL_AFTER_SECONDS / 2 and not (found := ask(_STATUS, {})):
        if not local.is_locked(home):
            return
        time.sleep(0.02)
    if found and ask("_acphub/stop", {"keepAgents": keep_agents}) is not None:
        pids = [found["pid"]]
    else:
        pids = local.signal_hub(home, signal.SIGHUP if keep_agents else signal.SIGTERM)

    def has_exited() -> bool:
        # A client may have started the next hub already.
        successor = (ask(_STATUS, {}) or {}).get("pid")
        return not local.is_locked(home) or (bool(pids) and successor not in (None, *pids))

    _await_exit(pids[0] if pids else "unknown", has_exited)


def _await_exit(pid: object, has_exited: Callable[[], bool]) -> None:
    waited = Stopwatch(_SIGNAL_AFTER_SECONDS)
    while waited.read() < _STOP_SECONDS:
        with suppress(Unreachable):
            if has_exited():
                return
        time.sleep(0.02)
    raise Failure(
        f"The hub (pid {pid}) has not exited after {_STOP_SECONDS} s. See `acphub logs`; "
        f"`kill -9 {pid}` loses nothing that a client has seen.",
        Exit.TIMED_OUT,
    )
