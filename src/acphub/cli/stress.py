"""The stress kit's commands. The kit is imported late, so that the demo agent starts quickly."""

import os
import shlex
from contextlib import ExitStack
from typing import TYPE_CHECKING

import click

from acphub.cli.common import Exit, Failure, command, json_option, print_json

if TYPE_CHECKING:
    from acphub.stress.scratch import Transport
    from acphub.stress.target import Target

SCENARIO_NAMES = ("odd-text", "malformed", "slow-client", "big-line", "chunks", "burst", "big-list")
TRANSPORT_NAMES = ("ws", "http1", "http2", "stdio")


@command(
    "acphub run --agent demo /help",
    "websocketd --address=127.0.0.1 --port=8080 acphub demo-agent",
    name="demo-agent",
)
def demo_agent() -> None:
    """Run the demo agent on stdio.

    It needs no key and no network, and changes no file. It answers a prompt with a scripted turn,
    and plays the stress workloads as slash commands; prompt it with /help to list them.
    """
    from acphub.stress.demo.agent import serve_stdio

    serve_stdio()


@command(
    "acphub stress",
    "acphub stress --only burst --transport http2 --transport stdio",
    "acphub stress --pid 4242 ws://127.0.0.1:8080/acp",
    "acphub stress --command 'my-proxy -- acphub demo-agent'",
)
@click.argument("url", required=False)
@click.option("--command", "program", metavar="COMMAND", help="A bridge that speaks ACP on stdio.")
@click.option(
    "--only",
    type=click.Choice(SCENARIO_NAMES),
    multiple=True,
    help="Run this one. May be repeated.",
)
@click.option(
    "--transport",
    "transports",
    type=click.Choice(TRANSPORT_NAMES),
    multiple=True,
    help="For the scratch hub (default ws) or an http URL (default http1). May be repeated.",
)
@click.option("--pid", type=click.IntRange(1), help="The bridge's process, to check its memory.")
@click.option(
    "--scale",
    type=click.FloatRange(0.001, 5),
    default=1.0,
    help="Multiply the workloads' sizes and the stall by this.",
)
@click.option(
    "--timeout",
    type=click.FloatRange(0, min_open=True),
    default=60.0,
    metavar="SECONDS",
    help="The longest that one connection may take (default 60).",
)
@json_option
def stress(
    url: str | None,
    program: str | None,
    only: tuple[str, ...],
    transports: "tuple[Transport, ...]",
    pid: int | None,
    scale: float,
    timeout: float,
    as_json: bool,
) -> None:
    """Find where an ACP bridge loses, reorders, changes or buffers messages.

    With no argument this tests a scratch hub. A bridge at URL (ws, wss, http or https), or one
    given by --command, must have `acphub demo-agent` as its agent. $ACPHUB_TOKEN, if set, is sent
    as a bearer token. The exit code is 1 if a check fails.
    """
    from acphub.stress import report
    from acphub.stress.scenarios import Sizes, run_scenario
    from acphub.stress.scratch import scratch_hub, unwind_on_termination

    unwind_on_termination()
    sizes = Sizes(scale)
    names = [name for name in SCENARIO_NAMES if name in only or not only]
    outcomes = []
    with ExitStack() as stack:
        if url is not None or program is not None:
            targets = _bridges(url, program, transports, pid)
        elif pid:
            raise click.UsageError("--pid needs the URL of the bridge.")
        else:
            hub = stack.enter_context(scratch_hub(rows=sizes.rows if "big-list" in names else None))
            targets = [hub.target(transport) for transport in transports or ("ws",)]
        for target in targets:
            _verify(target, timeout)
            if not as_json:
                click.echo(report.heading(target.name))
            for outcome in (o for n in names for o in run_scenario(target, n, sizes, timeout)):
                outcomes.append(outcome)
                if as_json:
                    print_json(outcome)
                else:
                    click.echo(report.row(outcome))
            if not as_json:
                click.echo()
    if not as_json:
        click.echo(report.summary(outcomes))
    if any(outcome.failures for outcome in outcomes):
        raise SystemExit(Exit.FAILED)


def _verify(target: "Target", timeout: float) -> None:
    from acphub.stress.probes.wire import Unsuitable
    from acphub.stress.scenarios import verify

    try:
        verify(target, timeout)
    except Unsuitable as error:
        raise Failure(f"Cannot test {target.name}. {error}") from error


def _bridges(
    url: str | None, program: str | None, transports: "tuple[Transport, ...]", pid: int | None
) -> "list[Target]":
    import psutil

    from acphub.stress.target import Target

    if pid and not psutil.pid_exists(pid):
        raise click.BadParameter(f"there is no process {pid}.", param_hint="--pid")
    if url is not None and program is not None:
        raise click.UsageError("Give a URL or --command, not both.")
    name, fitting = (program, ("stdio",)) if url is None else _describe(url)
    if not set(transports) <= set(fitting):
        raise click.BadParameter(f"{name} takes {' or '.join(fitting)}.", param_hint="--transport")
    if program is not None:
        return [Target(program, command=_words(program), pid=pid)]
    token = os.environ.get("ACPHUB_TOKEN", "").strip()
    if not (token.isascii() and token.isprintable()):
        raise click.UsageError("ACPHUB_TOKEN must be printable ASCII.")
    return [
        Target(f"{name} ({transport})", url, token=token, http2=transport == "http2", pid=pid)
        for transport in transports or fitting[:1]
    ]


def _words(program: str) -> list[str]:
    try:
        words = shlex.split(program)
    except ValueError as error:
        raise click.BadParameter(f"{error}.", param_hint="--command") from error
    if not words:
        raise click.BadParameter("it is empty.", param_hint="--command")
    return words


def _describe(url: str) -> "tuple[str, tuple[Transport, ...]]":
    """The URL without the parts that may hold a secret, and the transports that it allows."""
    from urllib.parse import urlsplit

    from acphub.stress.probes.wire import host_of

    try:
        parts = urlsplit(url)
        usable = parts.hostname and parts.port != 0 and not parts.fragment
    except ValueError:
        usable = False
    plain = url.isascii() and url.isprintable() and " " not in url
    if not (usable and plain and parts.scheme in ("ws", "wss", "http", "https")):
        advice = "give one like ws://127.0.0.1:8080/acp, or use --command for a program."
        raise click.BadParameter(advice, param_hint="URL")
    name = f"{parts.scheme}://{host_of(parts)}{parts.path}"
    return name, ("ws",) if parts.scheme.startswith("ws") else ("http1", "http2")
