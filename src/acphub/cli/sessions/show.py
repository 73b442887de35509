"""`acphub show`."""

import sys
from collections import deque

import click

from acphub.cli.common import command, connect, hub_option, session_argument
from acphub.cli.terminal.output import Printer, output_options, printer_for
from acphub.cli.terminal.render import Renderer, wants_colour, write_stdout
from acphub.client.client import Client
from acphub.client.info import Info
from acphub.client.streams import Item, Replay
from acphub.protocol.limits import KIB

_FIRST_BYTES = 64 * KIB
_GROWTH = 6
# Text without line ends must not make a tail read everything.
_LINE_CHARACTERS = 400


@command("acphub show fix-login | less", "acphub show fix-login --tail 40 --follow")
@session_argument
@click.option(
    "-n",
    "--tail",
    type=click.IntRange(0),
    metavar="LINES",
    help="Only the last lines. Quick however long the session is.",
)
@click.option("-f", "--follow", is_flag=True, help="Go on printing what happens.")
@output_options
@hub_option
async def show(
    session: str, tail: int | None, follow: bool, detail: str | None, as_json: bool, hub: str | None
) -> None:
    """Print SESSION's conversation, from the journal. No agent is started."""
    async with connect(hub) as client:
        info = await client.info(session)
        session_id = info.row.session_id
        printer: Printer = printer_for(session_id, detail, as_json)
        if tail is None:
            replay = await client.history(session_id, events=True, untyped=as_json)
            async for batch in replay.batches():
                printer.feed(batch)
            position = _end_of(replay)
        elif as_json:
            entries, position = await _last_entries(client, info, tail)
            printer.feed(entries)
        else:
            text, printer, position = await last_lines(client, info, tail, detail)
            printer.write = write_stdout
            write_stdout(text)
        with printer:
            if follow:
                live = await client.load_session(session_id, position=position)
                async for batch in live.updates(events=True, untyped=as_json).batches():
                    printer.feed(batch)


async def last_lines(
    client: Client, info: Info, lines: int, detail: str | None
) -> tuple[str, Renderer, int]:
    """A session's end as text, then the renderer and the position to go on with."""
    size = _FIRST_BYTES
    while True:
        parts: list[str] = []
        renderer = Renderer(parts.append, colour=wants_colour(), detail=detail or "normal")
        replay = await client.history(info.row.session_id, last_bytes=size, events=True)
        async for batch in replay.batches():
            renderer.feed(batch)
        text = "".join(parts)
        # Twice as many, since the start of a replay may lack what came just before it.
        is_enough = text.count("\n") >= 2 * lines or len(text) > lines * _LINE_CHARACTERS
        if is_enough or size >= info.size:
            break
        size *= _GROWTH
    kept = text.split("\n")[-lines - text.endswith("\n") :] if lines else []
    return "\n".join(kept), renderer, _end_of(replay)


async def _last_entries(client: Client, info: Info, count: int) -> tuple[list[Item], int]:
    size = _FIRST_BYTES
    while True:
        entries: deque[Item] = deque(maxlen=min(count, sys.maxsize))
        replay = await client.history(
            info.row.session_id, last_bytes=size, events=True, untyped=True
        )
        async for batch in replay.batches():
            entries += batch
        if len(entries) == count or size >= info.size:
            return list(entries), _end_of(replay)
        size *= _GROWTH


def _end_of(replay: Replay) -> int:
    assert replay.response is not None
    return int(replay.response["_meta"]["acphub"]["position"])
