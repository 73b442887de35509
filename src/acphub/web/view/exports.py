"""Exports for the page to download, a part at a time."""

import secrets
from collections.abc import Iterator

from acphub.protocol.jsonrpc import Code, Json, RpcError
from acphub.protocol.limits import KIB
from acphub.protocol.messages import Entry
from acphub.store.overview import family
from acphub.web.export import render_html
from acphub.web.view.source import Source

MAX_OPEN_EXPORTS = 4
#: Small, because live sessions wait while a part is rendered.
PART_CHARACTERS = 256 * KIB


class Exports:
    """Keeps each export's place between requests. A cursor works once."""

    def __init__(self) -> None:
        self._open: dict[str, Iterator[str]] = {}

    def part(self, source: Source, cursor: str | None) -> Json:
        pieces = _export(source) if cursor is None else self._open.pop(cursor, None)
        if pieces is None:
            raise RpcError(Code.INVALID_PARAMS, "The export was interrupted. Start it again.")
        texts, size = [], 0
        for text in pieces:
            texts.append(text)
            if (size := size + len(text)) >= PART_CHARACTERS:
                return {"html": "".join(texts), "nextCursor": self._keep(pieces)}
        return {"html": "".join(texts)}

    def _keep(self, pieces: Iterator[str]) -> str:
        if len(self._open) >= MAX_OPEN_EXPORTS:
            del self._open[next(iter(self._open))]
        cursor = secrets.token_hex(8)
        self._open[cursor] = pieces
        return cursor


def _export(source: Source) -> Iterator[str]:
    first, *subagents = (
        (row, _entries(source if key == source.key else Source(source.db, key, None, {})))
        for key, row in family(source.db, source.key)
    )
    return render_html(*first, subagents)


def _entries(source: Source) -> Iterator[list[Entry | None]]:
    """Each batch is a read of its own, so no snapshot stays open between requests."""
    position, end = 0, source.end()
    while position < end and (run := next(source.runs(position, end), None)):
        yield run.entries
        position += len(run.entries)
