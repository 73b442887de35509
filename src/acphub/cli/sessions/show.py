"""`acphub show`."""

import sys
from collections import deque

import click

from acphub.cli.common import command, connect, hub_option, mark_seen, print_json, session_argument
from acphub.cli.sessions.around import print_around
from acphub.cli.terminal.output import Printer, output_options, print_answer, printer_for
from acphub.cli.terminal.render import Renderer, wants_colour, write_stdout
from acphub.client.client import Client
from acphub.client.info import Info
from acphub.client.streams import Item

# Text without line ends must not make a tail read everything.
_LINE_CHARACTERS = 400
_AROUND = 20


@command(
    "acphub show fix-login | less",
    "acphub show fix-login --tail 40 --follow",
    "acphub show fix-login --at 412",
)
@session_argument
@click.option(
    "-n",
    "--tail",
    type=click.IntRange(0),
    metavar="LINES",
    help="Only the last lines. Quick however long the session is.",
)
@click.option(
    "--at",
    type=click.IntRange(0),
    metavar="POSITION",
    help="Only around a search hit: about 20 lines on each side, or as many as -n says.",
)
@click.option("-f", "--follow", is_flag=True, help="Go on printing what happens.")
@output_options
@hub_option
async def show(
    session: str,
    tail: int | None,
    at: int | None,
    follow: bool,
    detail: str | None,
    as_json: bool,
    hub: str | None,
) -> None:
    """Print SESSION's conversation, from the journal. No agent is started."""
    if detail == "answer" and (follow or tail is not None):
        raise click.UsageError("--answer goes with neither --tail nor --follow.")
    if at is not None and (follow or detail == "answer"):
        raise click.UsageError("--at goes with neither --follow nor --answer.")
    async with connect(hub) as client:
        info = await client.info(session)
        session_id = info.row.session_id
        if at is not None:
            await print_around(client, info, at, _AROUND if tail is None else tail, detail, as_json)
            return
        if info.row.unread and not as_json and (detail != "answer" or sys.stdout.isatty()):
            await mark_seen(client, session_id)  # First, so that an end that comes later counts.
        if detail == "answer":
            answer = await client.last_answer(session_id)
            if as_json:
                print_json({"sessionId": session_id, "answer": answer})
            else:
                print_answer(answer)
            return
        printer: Printer = printer_for(session_id, detail, as_json)
        if tail is None:
            replay = await client.history(session_id, events=True, untyped=as_json)
            async for batch in replay.batches():
                printer.feed(batch)
            position = replay.end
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
    async for replay in client.tails(info):
        parts: list[str] = []
        renderer = Renderer(parts.append, colour=wants_colour(), detail=detail or "normal")
        async for batch in replay.batches():
            renderer.feed(batch)
        text = "".join(parts)
        # Twice as many, since the start of a replay may lack what came just before it.
        if text.count("\n") >= 2 * lines or len(text) > lines * _LINE_CHARACTERS:
            break
    kept = text.split("\n")[-lines - text.endswith("\n") :] if lines else []
    return "\n".join(kept), renderer, replay.end


async def _last_entries(client: Client, info: Info, count: int) -> tuple[list[Item], int]:
    async for replay in client.tails(info, untyped=True):
        entries: deque[Item] = deque(maxlen=min(count, sys.maxsize))
        async for batch in replay.batches():
            entries += batch
        if len(entries) == count:
            break
    return list(entries), replay.end
