"""Answering a query: ranked hits with their snippets, a page at a time.

Ranking every match of a common word would take time in step with the history. So matches are taken
in windows, the newest first, and ranked within each. Paging reaches them all.
"""

import struct
from collections.abc import Iterator
from io import BufferedReader, BytesIO
from itertools import islice
from typing import Annotated, Any, NamedTuple, Self

import apsw
import msgspec
import zstandard

from acphub.conversation.fold import Fold
from acphub.conversation.items import ToolCall
from acphub.protocol.history import Hit, Kind
from acphub.protocol.jsonrpc import Json
from acphub.protocol.limits import KIB, MIB
from acphub.protocol.messages import decode_entries
from acphub.protocol.rows import Row, SessionInfo
from acphub.protocol.text import one_line
from acphub.store import pages
from acphub.store.database import value_of
from acphub.store.search import query
from acphub.store.search.index import KINDS, TIERS, Tier, read_passage
from acphub.store.search.passages import NO_ITEM, Passage, spans, tool_text
from acphub.store.search.scope import Scope
from acphub.store.search.snippets import Marker

WINDOW = 2000
_MAX_HITS = 200
_PAGE_BYTES = MIB
_READ_BYTES = 128 * KIB
_TITLE_CHARACTERS = 200
_PLACE = struct.Struct(">?Bxx4xQ")

_decode_info = msgspec.json.Decoder(SessionInfo).decode


class Search(Scope, kw_only=True):
    query: str
    kinds: tuple[Kind, ...] = ()
    limit: Annotated[int, msgspec.Meta(ge=1)] = 20
    cursor: str | None = None


class _Place(NamedTuple):
    """Where a page starts: so many hits into the window that begins at passage `top`."""

    top: int
    loose: bool = False
    tier: int = 0
    skip: int = 0

    def cursor(self) -> str:
        return pages.Key(self.top, _PLACE.pack(*self[1:])).cursor()

    @classmethod
    def parse(cls, cursor: str) -> Self:
        key = pages.Key.parse(cursor)
        return cls(key.rank, *_PLACE.unpack(key.digest))


class _Match(NamedTuple):
    score: float
    passage: int
    session: int
    item: int
    kind: int


def find(db: apsw.Connection, search: Search) -> Json:
    """A page of hits. `db` is from `index.reading`."""
    terms = query.parse(search.query)
    newest = value_of(db, "SELECT passage FROM marks")
    place = _Place(newest) if search.cursor is None else _Place.parse(search.cursor)
    if not terms:
        return {"hits": []}
    limit = min(search.limit, _MAX_HITS)

    def next_matches(place: _Place) -> list[tuple[_Place, _Match]]:
        wanted = query.expression(query.loosened(terms) if place.loose else terms)
        return [*islice(_ranked(db, search, wanted, place, newest), limit + 1)]

    found = next_matches(place)
    if not found and search.cursor is None and query.loosened(terms) != terms:
        place = place._replace(loose=True)
        found = next_matches(place)
    marker = Marker(query.loosened(terms) if place.loose else terms)
    page = pages.cut(
        (
            (number, msgspec.json.encode(_hit(db, match, marker)))
            for number, (_, match) in enumerate(found[:limit])
        ),
        _PAGE_BYTES,
    )
    rest = found[len(page.rows) :]
    return {"hits": page.array()} | ({"nextCursor": rest[0][0].cursor()} if rest else {})


def _ranked(
    db: apsw.Connection, search: Search, wanted: str, place: _Place, newest: int
) -> Iterator[tuple[_Place, _Match]]:
    """The best passage of each message or tool call, from `place` on, each with its own place."""
    while place.tier < len(TIERS):
        window = _window(db, search, wanted, TIERS[place.tier], place.top)
        # Most titles are the start of a prompt, which is the better hit.
        prompted = {match.session for match in window if KINDS[match.kind] == "prompt"}
        best: dict[tuple[int, int], _Match] = {}
        for match in sorted(window, key=lambda match: (match.score, -match.passage)):
            if match.item != NO_ITEM or match.session not in prompted:
                best.setdefault((match.session, match.item), match)
        for skip, match in islice(enumerate(best.values()), min(place.skip, WINDOW), None):
            yield place._replace(skip=skip), match
        if len(window) == WINDOW:
            place = place._replace(top=min(match.passage for match in window) - 1, skip=0)
        else:
            place = place._replace(top=newest, tier=place.tier + 1, skip=0)


def _window(db: apsw.Connection, search: Search, wanted: str, tier: Tier, top: int) -> list[_Match]:
    kinds = [KINDS.index(kind) for kind in tier.kinds if kind in (search.kinds or KINDS)]
    if not kinds:
        return []
    in_scope, values = search.condition(db)
    bottom = 0
    if search.session is not None:
        bottom = value_of(
            db,
            "SELECT min(id) FROM passages"
            " WHERE session = (SELECT key FROM store.sessions WHERE id = ?)",
            search.session,
        )
    table = tier.table
    # As one row, because each row takes the GIL anew, and waits for it while the hub is busy.
    rows: Any = db.execute(
        "SELECT json_group_array(json_array(score, id, session, item, kind)) FROM ("
        f"SELECT bm25({table}) AS score, id, session, item, kind"
        f" FROM {table} CROSS JOIN passages ON id = {table}.rowid"
        f" WHERE {table} MATCH :wanted AND {table}.rowid BETWEEN :bottom AND :top"
        f" AND kind IN ({', '.join(map(str, kinds))}) AND +{in_scope}"
        " AND (:since IS NULL OR at >= :since) AND (:until IS NULL OR at < :until)"
        f" ORDER BY {table}.rowid DESC LIMIT {WINDOW})",
        values
        | {"wanted": wanted, "bottom": bottom or 0, "top": top}
        | {"since": search.since, "until": search.until},
    ).get
    return msgspec.json.decode(rows, type=list[_Match])


def _hit(db: apsw.Connection, match: _Match, marker: Marker) -> Hit:
    passage = read_passage(db, match.passage)
    snippet = marker.snippet(passage.text or _from_journal(db, match.session, passage))
    stored = value_of(db, "SELECT row FROM store.sessions WHERE key = ?", match.session)
    row = Row.of(_decode_info(stored))
    return Hit(
        session_id=row.session_id,
        title=row.title and one_line(row.title, _TITLE_CHARACTERS),
        name=row.name,
        agent=row.agent,
        peer=row.peer,
        cwd=row.cwd,
        kind=passage.kind,
        position=passage.position_of(snippet.offset),
        at=passage.at,
        snippet=snippet.text,
        marks=snippet.marks,
    )


def _from_journal(db: apsw.Connection, session: int, passage: Passage) -> str:
    batch: Any = db.execute(
        "SELECT position, packed, data FROM store.batches WHERE session = ? AND position <= ?"
        " ORDER BY position DESC LIMIT 1",
        (session, passage.position),
    ).get
    first, packed, data = batch
    # Decompressing only as far as the line halves the cost of a hit.
    source: Any = zstandard.ZstdDecompressor().stream_reader(data) if packed else BytesIO(data)
    lines = BufferedReader(source, _READ_BYTES)
    entries = decode_entries([next(islice(lines, passage.position - first, None))])
    call = next(Fold(passage.position).feed(entries)).item
    assert isinstance(call, ToolCall) and passage.offset is not None
    text = tool_text(call, passage.kind)
    start, end = next(spans(text, passage.offset))
    return text[start:end]
