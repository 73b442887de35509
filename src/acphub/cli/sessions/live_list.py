"""`acphub ls --watch`: a table that stays current on a terminal, and elsewhere a line a change."""

import asyncio
import math
import os
import signal
import sys
from collections.abc import Callable, Sequence
from typing import TypeAlias

import click

from acphub.cli.common import connect, print_json
from acphub.cli.link_news import report_link
from acphub.cli.terminal import wording
from acphub.client.client import Client
from acphub.client.racing import first_of
from acphub.protocol.jsonrpc import Json
from acphub.protocol.rows import Row, SessionInfo

#: Prints rows as `listing.print_rows` does.
PrintRows: TypeAlias = Callable[[list[Row], Sequence[int]], list[int]]

# Changes that come faster than this are shown together.
_FRAME_SECONDS = 0.2
_AGES_SECONDS = 5
# The other screen, with no cursor and no wrapping; and back.
_ENTER, _LEAVE = "\x1b[?1049h\x1b[?25l\x1b[?7l", "\x1b[?7h\x1b[?25h\x1b[?1049l"
# A terminal that knows the outer two shows a frame only once it is whole.
_BEGIN_FRAME, _END_FRAME = "\x1b[?2026h\x1b[H\x1b[J", "\x1b[?2026l"


async def watch(hub: str | None, params: Json, print_rows: PrintRows, as_json: bool) -> None:
    """`params` are those of `session/list`. Until Ctrl-C."""
    stopped = asyncio.Event()
    async with connect(hub, reconnect=math.inf, restart=False) as client:
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stopped.set)
        if as_json or not sys.stdout.isatty() or os.environ.get("TERM") == "dumb":
            await first_of(stopped.wait(), _print_changes(client, params, print_rows, as_json))
            return
        try:
            click.echo(_ENTER, nl=False)
            await first_of(stopped.wait(), _Table(client, params, print_rows).keep())
        finally:
            click.echo(_LEAVE, nl=False)


async def _listed(client: Client, params: Json, changed: list[Row]) -> list[Row]:
    if changed and all(row.status == "running" for row in changed):  # Costs can wait for the end.
        params = params | {"_meta": {"acphub": params["_meta"]["acphub"] | {"priced": False}}}
    pages = client.pages("session/list", params, "sessions", SessionInfo)
    return [Row.of(info) for info in await anext(pages)]


async def _print_changes(
    client: Client, params: Json, print_rows: PrintRows, as_json: bool
) -> None:
    shown: dict[str, Row] = {}
    widths: list[int] = []

    def is_news(row: Row) -> bool:
        before = shown.get(row.session_id)
        return before != row if as_json or not before else _gist(before) != _gist(row)

    async for changed, removed in client.watch():
        listed = {row.session_id: row for row in await _listed(client, params, changed)}
        # A row that no longer matches is shown a last time, so that the reader learns why.
        latest = {row.session_id: row for row in changed if row.session_id in shown} | listed
        news = [*filter(is_news, latest.values())]
        if as_json:
            print_json(
                *({"sessionId": it, "removed": True} for it in removed if it in shown), *news
            )
        elif news:
            widths = print_rows(news, widths)
        shown = listed
        await asyncio.sleep(_FRAME_SECONDS)


def _gist(row: Row) -> object:
    return wording.status(row), row.name, row.title


class _Table:
    def __init__(self, client: Client, params: Json, print_rows: PrintRows) -> None:
        self._client = client
        self._params = params
        self._print_rows = print_rows
        self._rows: list[Row] = []
        self._news = ""

    async def keep(self) -> None:
        asyncio.get_running_loop().add_signal_handler(signal.SIGWINCH, self._draw)
        report_link(self._tell)
        await first_of(self._follow(), self._age())

    async def _follow(self) -> None:
        async for changed, _ in self._client.watch():
            self._rows = await _listed(self._client, self._params, changed)
            self._tell("")
            await asyncio.sleep(_FRAME_SECONDS)

    async def _age(self) -> None:
        while True:
            await asyncio.sleep(_AGES_SECONDS)
            self._draw()

    def _tell(self, news: str) -> None:
        self._news = news
        self._draw()

    def _draw(self) -> None:
        rows = self._rows
        counts = {
            "waiting": sum(row.status == "waiting" for row in rows),
            "running": sum(row.status == "running" for row in rows),
            "unread": sum(row.unread for row in rows),
        }
        facts = [*(f"{count} {name}" for name, count in counts.items() if count), "Ctrl-C leaves"]
        room = max((os.get_terminal_size().lines or 24) - 3, 1)
        # A session that waits has no activity, and would be the first to fall off the screen.
        kept = {
            row.session_id for row in sorted(rows, key=lambda it: it.status != "waiting")[:room]
        }
        click.echo(_BEGIN_FRAME, nl=False)
        self._print_rows([row for row in rows if row.session_id in kept], ())
        click.secho("\n" + (self._news or " · ".join(facts)), dim=True, nl=False)
        click.echo(_END_FRAME, nl=False)
