"""`acphub mcp`."""

import sys
from functools import partial
from io import BufferedIOBase
from typing import cast

import click

from acphub.cli.common import command, connect, hub_option
from acphub.mcp import tools
from acphub.mcp.server import Server
from acphub.protocol.jsonrpc import Json


@command("claude mcp add acphub -- acphub mcp", "codex mcp add acphub -- acphub mcp --control")
@click.option("--control", is_flag=True, help="Also start, prompt, await and cancel sessions.")
@click.option(
    "--policy", metavar="NAME", help="For sessions that an agent outside the hub starts. [ask]"
)
@hub_option
def mcp(control: bool, policy: str | None, hub: str | None) -> None:
    """Serve MCP on stdio, so that an agent can search and read all other sessions.

    For the hub's own sessions, set `mcp = "read"` or `"control"` in the agent's table of
    config.toml.
    """
    if policy and not control:
        raise click.UsageError("--policy needs --control.")

    def run(call: tools.Tool, meta: Json) -> str:
        from acphub.mcp import calls  # It imports asyncio, which the handshake does not need.

        return calls.run(partial(connect, hub, label="mcp", reconnect=4), policy, call, meta)

    offered = tools.READING + tools.CONTROLLING * control
    server = Server(offered, run, cast(BufferedIOBase, sys.stdout.buffer))
    server.serve(cast(BufferedIOBase, sys.stdin.buffer))
