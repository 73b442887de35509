"""Keeping each session's title in the index, as one passage."""

from typing import Any

import apsw

from acphub.store.database import value_of
from acphub.store.search.index import TIERS, newest_revision
from acphub.store.search.passages import NO_ITEM, PASSAGE_CHARACTERS, Passage
from acphub.store.search.shelf import IndexShelf


def index_titles(store: apsw.Connection, index: apsw.Connection) -> None:
    """Take up the titles that have changed. Both connections are in a transaction."""
    shelf = IndexShelf(index, TIERS[0])
    changed: Any = store.execute(
        "SELECT key, created_at, coalesce(substr(CAST(row AS TEXT) ->> 'title', 1, ?), '')"
        " FROM sessions WHERE revision > ?",
        (PASSAGE_CHARACTERS, value_of(index, "SELECT revision FROM marks")),
    )
    for session, created_at, title in changed:
        known: Any = index.execute(
            "SELECT title, passage FROM titles WHERE session = ?", (session,)
        ).get
        earlier, passage = known or ("", None)
        if title != earlier:
            if passage is not None:
                shelf.take(passage)
                index.execute("UPDATE marks SET litter = 1")
            shelf.session = session
            passage = shelf.add(Passage("title", NO_ITEM, created_at, 0, title)) if title else None
            index.execute("REPLACE INTO titles VALUES (?, ?, ?)", (session, title, passage))
    shelf.flush()
    index.execute("UPDATE marks SET revision = ?", (newest_revision(store, "sessions"),))
