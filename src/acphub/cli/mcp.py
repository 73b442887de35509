"""`acphub mcp`."""

import sys
from functools import partial
from io import BufferedIOBase
from typing import cast

from acphub.cli.common import command, connect, hub_option
from acphub.mcp import tools
from acphub.mcp.server import Server


@command("claude mcp add acphub -- acphub mcp", "codex mcp add acphub -- acphub mcp")
@hub_option
def mcp(hub: str | None) -> None:
    """Serve MCP on stdio, so that an agent can search and read all other sessions."""

    def run(call: tools.Tool) -> str:
        from acphub.mcp import calls  # It imports asyncio, which the handshake does not need.

        return calls.run(partial(connect, hub, label="mcp", reconnect=10), call)

    server = Server(tools.READING, run, cast(BufferedIOBase, sys.stdout.buffer))
    server.serve(cast(BufferedIOBase, sys.stdin.buffer))
