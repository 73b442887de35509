"""Putting the parts together, and taking them apart again."""

import asyncio
import contextlib
import logging
import os
import signal
from collections.abc import Callable
from functools import partial
from typing import Any

from acphub import __version__
from acphub.client.local import LISTEN_AGAIN
from acphub.daemon.access import authenticator
from acphub.daemon.config import LiveConfig
from acphub.daemon.features import start_features
from acphub.home import Home
from acphub.hub.hub import Hub, open_hub
from acphub.hub.methods.dispatch import CORE_METHODS, accept
from acphub.hub.services import Services
from acphub.store.store import open_store
from acphub.transport.outbox import CloseCode
from acphub.transport.server import serve_network
from acphub.transport.settings import NetworkSettings
from acphub.transport.unix import serve_unix

logger = logging.getLogger(__name__)

# A closed terminal should not cost a turn, so SIGHUP leaves the agents for the next hub.
_KEEPS_AGENTS = {signal.SIGINT: False, signal.SIGTERM: False, signal.SIGHUP: True}
_DRAIN_SECONDS = 1.0
# Ending the agents takes descriptors, and clients may have used up all others.
_RESERVED_DESCRIPTORS = 4


async def serve(
    home: Home, port: int | None, on_ready: Callable[[str], object], *, is_deliberate: bool
) -> None:
    """Run a hub until it is told to stop. The caller holds the lock.

    `is_deliberate` says that the user started it, and so means its environment for agents.
    """
    config = LiveConfig(home.config)
    services = Services()
    async with contextlib.AsyncExitStack() as stack:
        store = await stack.enter_async_context(open_store(home.database, services.supervise))
        reserve = [os.open(os.devnull, os.O_RDONLY) for _ in range(_RESERVED_DESCRIPTORS)]
        # The address in a backup's config.toml is that of the hub that it was taken from.
        network = NetworkSettings(port=0) if store.is_backup else config.config.network
        hub = await stack.enter_async_context(
            open_hub(store, home.keepers, config.settings, services)
        )
        for number, keep_agents in _KEEPS_AGENTS.items():
            stop = partial(hub.request_stop, keep_agents=keep_agents)
            asyncio.get_running_loop().add_signal_handler(number, stop)
        hub.methods.update(CORE_METHODS)
        accept_client = partial(accept, hub)
        if is_deliberate:
            hub.setups.give(os.environ)
        pages = await start_features(stack, hub, home, config)
        await hub.take_up_sessions()
        authenticate = authenticator(home, store)
        listening = await stack.enter_async_context(
            serve_network(network, port, _last_port(home), accept_client, authenticate, pages)
        )
        hub.url, hub.public_url = listening.url, listening.public_url
        with contextlib.suppress(OSError):  # A full disk must not keep the hub from starting.
            if _last_port(home) != listening.port:
                home.last_port.write_text(f"{listening.port}\n")
        home.stopped.unlink(missing_ok=True)
        listen_again = await stack.enter_async_context(
            serve_unix(home.socket, accept_client, network.stall_seconds)
        )
        asyncio.get_running_loop().add_signal_handler(LISTEN_AGAIN, listen_again)
        logger.info("acphub %s listens on %s as process %d.", __version__, hub.url, os.getpid())
        on_ready(hub.url)
        endings: list[asyncio.Future[Any]] = [hub.stop_requested, store.failure]
        await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
        for descriptor in reserve:
            os.close(descriptor)
        if store.failure.done():
            await store.failure
        await _stop(hub, home, keep_agents=hub.stop_requested.result())


async def _stop(hub: Hub, home: Home, *, keep_agents: bool) -> None:
    logger.info("Stopping, and %s the agents.", "leaving" if keep_agents else "ending")
    if not keep_agents:
        with contextlib.suppress(OSError):
            home.stopped.touch()
    await hub.wind_down(keep_agents=keep_agents)
    # Clients that keep up get the end of their turns before the close.
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(0 if keep_agents else _DRAIN_SECONDS):
            while any(client.outbox.has_ready_feed for client in hub.connections):
                await asyncio.sleep(0.01)
    for client in [*hub.connections]:
        if keep_agents:
            client.outbox.close(CloseCode.RESTART, "the hub is restarting")
        else:
            client.outbox.close(CloseCode.GOING_AWAY, "the hub was stopped")


def _last_port(home: Home) -> int | None:
    """Clients that reconnect after a restart look for the hub where it was."""
    try:
        return int(home.last_port.read_text())
    except (OSError, ValueError):
        return None
