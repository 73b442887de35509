"""The parts that plug into the hub."""

from contextlib import AsyncExitStack

from acphub.home import Home
from acphub.hub.hub import Hub
from acphub.transport.pages import PageHandler


async def start_features(stack: AsyncExitStack, hub: Hub, home: Home) -> PageHandler | None:
    """Start each feature. Returns what serves the web page."""
    return None
