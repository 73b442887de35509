"""Printing a session around one position, reading no more of it than that takes."""

from collections.abc import AsyncIterator
from typing import Any

from acphub.cli.common import Failure
from acphub.cli.terminal.output import JsonPrinter
from acphub.cli.terminal.render import Renderer, wants_colour, write_stdout
from acphub.client.client import Client
from acphub.client.info import Info

#: How many entries to start before the position. A streamed line can take dozens.
_REACHES = (100, 5000)


async def print_around(
    client: Client, info: Info, position: int, lines: int, detail: str | None, as_json: bool
) -> None:
    """The entry at `position` whole, with `lines` on each side."""
    session = info.row.session_id
    if position >= info.position:
        last = f"The last is {info.position - 1}." if info.position else "It is empty."
        raise Failure(f"The session has no position {position}. {last}")
    if as_json:
        start, end = max(position - lines, 0), min(position + lines + 1, info.position)
        entries = _entries(client, session, start, untyped=True)
        for _ in range(start, end):
            JsonPrinter(session).feed(await anext(entries))
        return
    for reach in _REACHES:
        parts: list[str] = []
        # The hit may be in the part of an output that is usually cut.
        renderer = Renderer(parts.append, colour=wants_colour(), detail=detail or "verbose")
        start = max(position - reach, 0)
        entries = _entries(client, session, start)
        for _ in range(start, position):
            renderer.feed(await anext(entries))
        before = "".join(parts).split("\n")
        if not start or len(before) > 2 * lines:
            break
    write_stdout("\n".join(before[-lines - 1 :]))
    renderer.write = write_stdout
    renderer.feed(await anext(entries))

    after: list[str] = []
    renderer.write, count = after.append, 0
    with renderer:
        async for entry in entries:
            seen = len(after)
            renderer.feed(entry)
            count += sum(part.count("\n") for part in after[seen:])
            if count > lines:
                renderer.write = lambda _: None
                break
    write_stdout("".join(line + "\n" for line in "".join(after).splitlines()[: lines + 1]))


async def _entries(
    client: Client, session: str, start: int, *, untyped: bool = False
) -> AsyncIterator[list[Any]]:
    """For each position from `start` on, a batch with its entry, if it has one to show."""
    replay = await client.history(session, position=start, untyped=untyped)
    async for batch in replay.entries():
        for entry in batch:
            yield [] if entry is None else [entry]
