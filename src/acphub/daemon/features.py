"""The parts that plug into the hub."""

from contextlib import AsyncExitStack

from acphub.daemon.config import LiveConfig
from acphub.delegation.methods import open_delegation
from acphub.fleet.service import serve_fleet
from acphub.history.methods import open_history
from acphub.home import Home
from acphub.hub.hub import Hub
from acphub.imports.feature import open_imports
from acphub.transport.pages import PageHandler
from acphub.web.feature import serve_web
from acphub.workspace.feature import open_workspace


async def start_features(
    stack: AsyncExitStack, hub: Hub, home: Home, config: LiveConfig
) -> PageHandler:
    """Start each feature. Returns what serves the web page."""
    await stack.enter_async_context(open_history(hub))
    await stack.enter_async_context(open_imports(hub))
    await stack.enter_async_context(
        open_workspace(
            hub, home, lambda: config.current().checkpoints, lambda: config.current().worktrees
        )
    )
    await stack.enter_async_context(open_delegation(hub))
    await stack.enter_async_context(serve_fleet(hub, home))
    return await stack.enter_async_context(serve_web(hub))
