"""`acphub acp`, for editors, and `acphub pipe`, its counterpart at the far end of ssh."""

import os
import shlex
import signal
from contextlib import suppress

import click

from acphub.cli.common import Exit, Failure, call, command, complete_agents, hub_option, note
from acphub.cli.link_news import report_link
from acphub.client import local
from acphub.client.errors import NotRunning, Refused
from acphub.client.links.byte_streams import PIPE_NOT_RUNNING, PIPE_REFUSED
from acphub.client.links.descriptor import Descriptor
from acphub.client.links.target import local_target, url_target
from acphub.client.racing import first_of
from acphub.client.relay import AskLeftOpen, Relay
from acphub.home import Home


@command(
    "acphub acp --agent codex",
    "acphub acp --hub ssh://me@workstation",
    "acphub acp --agent claude --login",
)
@click.option("--agent", metavar="NAME", shell_complete=complete_agents, help="For new sessions.")
@click.option("--login", is_flag=True, help="Run the agent itself with ARGS, to log in.")
@click.argument("args", nargs=-1)
@hub_option
async def acp(agent: str | None, login: bool, args: tuple[str, ...], hub: str | None) -> None:
    """Speak ACP on stdin and stdout. Name this command as the agent in your editor.

    When the link is lost or the hub restarts, it reconnects and the editor misses nothing.
    """
    if login:
        _log_in(hub, agent, args)
    if args:
        raise click.UsageError(f"Unexpected argument {args[0]!r}. Name an agent with --agent.")
    report_link(lambda text: note(f"acphub: {text}"))
    target = url_target(hub, os.environ.get("ACPHUB_TOKEN")) if hub else local_target(Home.find())
    try:
        await Relay(target, {"agent": agent} if agent else {}).run()
    except AskLeftOpen as error:
        raise Failure(f"{error} See `acphub pending`.", Exit.WAITING) from None


def _log_in(hub: str | None, agent: str | None, args: tuple[str, ...]) -> None:
    if hub:
        choice = ["--agent", agent] if agent else []
        there = shlex.join(["acphub", "acp", *choice, "--login", "--", *args])
        raise Failure(f"A login must happen where the agent runs. On that machine, run: {there}")
    environment = local.agent_environment()
    launch = call(None, "_acphub/login_command", {"agent": agent, "env": environment})
    program = [*launch["command"], *args]
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and exec would keep that.
    try:
        os.execvpe(program[0], program, environment | launch["env"])
    except OSError as error:
        raise Failure(f"Cannot run {program[0]}: {error.strerror}. See `acphub agents`.") from None


@command("ssh workstation acphub pipe")
@click.option("--after-loss", is_flag=True, help="Leave a hub alone that was stopped on purpose.")
async def pipe(after_loss: bool) -> None:
    """Join stdin and stdout to the hub's socket, byte for byte. An ssh:// URL runs this."""
    try:
        connection = local.connect_or_start(Home.find(), after_loss=after_loss)
    except Refused as error:
        click.echo(error, err=True)
        code = PIPE_NOT_RUNNING if isinstance(error, NotRunning) else PIPE_REFUSED
        raise click.exceptions.Exit(code) from None
    with connection:
        hub = Descriptor(connection.fileno())
        await first_of(_copy(Descriptor(0), hub), _copy(hub, Descriptor(1)))


async def _copy(source: Descriptor, sink: Descriptor) -> None:
    with suppress(ConnectionError):
        while data := await source.read():
            await sink.write(data)
