"""The index's file. All in it comes from the journals, so one that does not fit is thrown away."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, get_args

import apsw
import msgspec
import zstandard

from acphub.protocol.history import Kind
from acphub.protocol.limits import MIB
from acphub.store.batches import last_batch_id
from acphub.store.costs.book import edition
from acphub.store.costs.rates import Prices
from acphub.store.database import open_reader, value_of
from acphub.store.search.passages import Passage
from acphub.store.search.words import TOKENIZER

#: Raise it with any change to the tables, to words or to passages.
_VERSION = 3
_BUSY_MILLISECONDS = 10_000

#: The errors after which the index is made anew.
DAMAGE = (apsw.CantOpenError, apsw.CorruptError, apsw.NotADBError)

KINDS: tuple[Kind, ...] = get_args(Kind)


class Tier(NamedTuple):
    """A full-text table with a cursor of its own. An earlier one is indexed and ranked first."""

    table: str
    kinds: tuple[Kind, ...]


TIERS = (
    Tier("messages", ("prompt", "answer", "title", "error")),
    Tier("work", ("thought", "command", "output")),
)
#: In place of a tier's number: the cursor that sums usage. It starts again at new prices.
USAGE = len(TIERS)
#: A session with more left than this is indexed after the others, and a search does not wait.
SMALL_BACKLOG = 8 * MIB

_SCHEMA = f"""
-- One row: which store this is of, and how far into its batches and removals it has looked.
CREATE TABLE marks (
    store      TEXT NOT NULL,
    last_batch INTEGER NOT NULL DEFAULT 0,
    removal    INTEGER NOT NULL DEFAULT 0,
    passage    INTEGER NOT NULL DEFAULT 0,
    -- Titles are indexed up to this revision of the store.
    revision   INTEGER NOT NULL DEFAULT 0,
    -- The edition of the prices that costs were worked out at.
    prices     BLOB,
    -- Words of replaced sessions and titles are in the segments, and go with the next purge.
    litter     INTEGER NOT NULL DEFAULT 0
) STRICT;

CREATE TABLE cursors (
    session  INTEGER NOT NULL,
    tier     INTEGER NOT NULL,
    position INTEGER NOT NULL DEFAULT 0,
    -- Bytes of the journal before `position`, and in all when it was last looked at.
    done     INTEGER NOT NULL DEFAULT 0,
    size     INTEGER NOT NULL,
    bookmark BLOB NOT NULL,
    PRIMARY KEY (session, tier)
) STRICT, WITHOUT ROWID;
CREATE INDEX backlog ON cursors (tier, size - done > {SMALL_BACKLOG}) WHERE done < size;

-- Tiers whose segments still hold the words of removed sessions.
CREATE TABLE purges (tier INTEGER PRIMARY KEY, started INTEGER NOT NULL) STRICT;

CREATE TABLE passages (
    id       INTEGER PRIMARY KEY,
    session  INTEGER NOT NULL,
    kind     INTEGER NOT NULL,
    item     INTEGER NOT NULL,
    at       INTEGER NOT NULL,
    position INTEGER NOT NULL,
    offset   INTEGER
) STRICT;
CREATE INDEX passages_by_session ON passages (session);

-- Only for passages without an offset. The others, the bulk, are read from the journal.
CREATE TABLE texts (id INTEGER PRIMARY KEY, data BLOB NOT NULL) STRICT;

CREATE TABLE usage (
    slot        INTEGER NOT NULL,
    session     INTEGER NOT NULL,
    model       TEXT NOT NULL,
    input       INTEGER,
    cache_read  INTEGER,
    cache_write INTEGER,
    output      INTEGER,
    cost        REAL,
    -- Tokens that have no price.
    unpriced    INTEGER NOT NULL,
    PRIMARY KEY (slot, session, model)
) STRICT, WITHOUT ROWID;
CREATE INDEX usage_by_session ON usage (session);

-- Each session's sum, for its row. A change gets a higher serial.
CREATE TABLE costs (
    serial   INTEGER PRIMARY KEY,
    session  INTEGER NOT NULL UNIQUE,
    cost     REAL,
    unpriced INTEGER NOT NULL,
    tokens   INTEGER NOT NULL
) STRICT;

-- Listed rates from one slot to another, so that the list is seldom loaded.
CREATE TABLE rates (
    model    TEXT NOT NULL,
    provider TEXT NOT NULL,
    service  TEXT NOT NULL,
    first    INTEGER NOT NULL,
    last     INTEGER NOT NULL,
    rates    BLOB NOT NULL,
    PRIMARY KEY (model, provider, service, first)
) STRICT, WITHOUT ROWID;

CREATE TABLE titles (session INTEGER PRIMARY KEY, title TEXT NOT NULL, passage INTEGER) STRICT;

-- The files that a session changed, each with the position of the call or event that says so.
CREATE TABLE touched (
    session INTEGER NOT NULL,
    item    INTEGER NOT NULL,
    path    TEXT NOT NULL,
    PRIMARY KEY (session, item, path)
) STRICT, WITHOUT ROWID;
CREATE INDEX touched_by_path ON touched (path);
"""

_TIER_SCHEMA = f"""
CREATE VIRTUAL TABLE {{0}} USING fts5 (
    words, parts, content = '', contentless_delete = 1, tokenize = '{TOKENIZER}'
);
INSERT INTO {{0}} ({{0}}, rank) VALUES ('automerge', 8), ('usermerge', 16);
"""

_compress = zstandard.ZstdCompressor(1).compress


def index_path(store: Path) -> Path:
    return store.with_name("search.db")


def open_index(store: Path) -> apsw.Connection:
    """The connection that writes."""
    db = apsw.Connection(str(index_path(store)), flags=apsw.SQLITE_OPEN_READWRITE)
    db.set_busy_timeout(_BUSY_MILLISECONDS)
    db.pragma("synchronous", "normal")
    db.pragma("secure_delete", True)
    db.pragma("journal_size_limit", 16 * MIB)
    return db


@contextlib.contextmanager
def reading(store: Path) -> Iterator[apsw.Connection]:
    """One read-only snapshot of the index, with the store attached as `store`."""
    db = apsw.Connection(str(index_path(store)), flags=apsw.SQLITE_OPEN_READONLY)
    try:
        db.set_busy_timeout(_BUSY_MILLISECONDS)
        db.execute("ATTACH ? AS store; BEGIN", (str(store),))
        yield db
    finally:
        db.close(force=True)


def prepare(
    store: Path, identity: str, prices: Prices | None = None, *, found: int | None = None
) -> bool:
    """Make sure that the index is of this store as it is now. Returns whether work is left.

    A store can be older than its index: after a power cut, or restored from a copy. Batches
    after `found` came from the append log, and do not make up for lost ones.
    """
    with contextlib.closing(open_reader(store)) as db:
        ends = (last_batch_id(db), *(newest_revision(db, it) for it in ("removals", "sessions")))
    with contextlib.suppress(*DAMAGE), reading(store) as db:
        if db.pragma("user_version") == _VERSION:
            marks: Any = db.execute("SELECT store, last_batch, removal, revision FROM marks").get
            owner, batch, removal, revision = marks
            last_batch = ends[0] if found is None else found
            is_ahead = batch > last_batch or removal > ends[1] or revision > max(ends[1:])
            if owner == identity and not is_ahead:
                unfinished = (
                    "SELECT 1 FROM cursors WHERE done < size UNION ALL SELECT 1 FROM purges"
                    " UNION ALL SELECT 1 FROM marks, costs WHERE prices != ? LIMIT 1"
                )
                is_behind = (batch, removal) != ends[:2] or revision < ends[2]
                return is_behind or bool(value_of(db, unfinished, edition(prices or {})))
    create(store, identity)
    return any(ends)


def holds_removed(store: Path) -> bool:
    """Whether the index may still have words of a session that was removed."""
    with reading(store) as db:
        query = (
            "SELECT 1 FROM purges UNION ALL SELECT 1 FROM store.removals"
            " WHERE revision > (SELECT removal FROM marks) LIMIT 1"
        )
        return value_of(db, query) is not None


def newest_revision(store: apsw.Connection, table: str) -> int:
    return value_of(store, f"SELECT max(revision) FROM {table}") or 0


def delete(store: Path) -> None:
    for ending in ("-wal", "-shm", ""):
        Path(f"{index_path(store)}{ending}").unlink(missing_ok=True)


def create(store: Path, identity: str) -> None:
    """Put an empty index in place of any other."""
    delete(store)
    index_path(store).touch(mode=0o600)
    with contextlib.closing(open_index(store)) as db:
        db.pragma("synchronous", "off")  # Until it holds something, there is nothing to lose.
        db.pragma("auto_vacuum", "incremental")
        db.pragma("journal_mode", "wal")
        with db:
            db.execute(_SCHEMA + "".join(_TIER_SCHEMA.format(tier.table) for tier in TIERS))
            db.execute("INSERT INTO marks (store) VALUES (?)", (identity,))
            db.pragma("user_version", _VERSION)


def packed_text(passage: Passage) -> bytes:
    return _compress(msgspec.msgpack.encode((passage.text, passage.lengths)))


def read_passage(db: apsw.Connection, passage_id: int) -> Passage:
    """A passage, with its text if the index keeps that."""
    row: Any = db.execute(
        "SELECT kind, item, at, position, offset, data FROM passages LEFT JOIN texts USING (id)"
        " WHERE id = ?",
        (passage_id,),
    ).get
    kind, item, at, position, offset, data = row
    text, lengths = msgspec.msgpack.decode(zstandard.decompress(data)) if data else ("", [])
    return Passage(KINDS[kind], item, at, position, text, lengths, offset)
