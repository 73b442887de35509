"""`acphub serve`: the hub itself."""

import logging

import click

from acphub.cli.common import Failure, command
from acphub.home import Home


@command("acphub serve", "acphub serve --port 9000")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    help="The port to listen on. By default the usual one, or a free one if that is taken.",
)
@click.option("--background", is_flag=True, hidden=True)
def serve(port: int | None, background: bool) -> None:
    """Run the hub in the foreground.

    Other commands start it in the background when they need it. Ctrl-C stops it and its agents.
    """
    from acphub.daemon import process

    home, deaths = Home.find(), process.take_deaths()
    try:
        home.create()
        if not process.take_lock(home):
            if background:
                return
            raise Failure("A hub is running already. See `acphub status`, or `acphub stop` it.")
        if deaths and home.stopped.exists():
            return
        process.start_log(home, also_stderr=not background)
        dismiss_watchdog = process.start_watchdog(home, deaths) if background else lambda: None
    except OSError as error:
        raise Failure(
            f"Cannot use {home.root}: {error.strerror}. Set ACPHUB_HOME to a folder of your own."
        ) from error

    if deaths:
        logging.getLogger(__name__).warning("The last hub died. This one takes over.")

    import uvloop

    from acphub.daemon.config import ConfigError
    from acphub.daemon.serve import serve as serve_hub
    from acphub.store.database import StoreError
    from acphub.transport.settings import NetworkError

    has_served = False

    def on_ready(url: str) -> None:
        nonlocal has_served
        has_served = True
        process.tune()
        if background:
            process.leave_starter(home)

    process.allow_many_files()
    try:
        uvloop.run(serve_hub(home, port, on_ready, is_deliberate=not background))
    except (ConfigError, NetworkError, StoreError) as error:
        if not has_served:  # The next start would be refused too.
            dismiss_watchdog()
        raise Failure(str(error)) from error
    dismiss_watchdog()
