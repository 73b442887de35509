"""Named access tokens. Only their hashes are stored."""

import hashlib
import secrets

import apsw
import msgspec

from acphub.protocol.events import now
from acphub.protocol.rows import iso_time
from acphub.store.store import Store


class NamedToken(msgspec.Struct, rename="camel"):
    name: str
    read_only: bool
    created_at: str


def new_secret() -> str:
    # The prefix lets secret scanners, ours included, recognise a leaked token.
    return "acphub_" + secrets.token_urlsafe(32)


def hashed(secret: str) -> bytes:
    # A token has 256 random bits, so a slow hash would add nothing.
    return hashlib.sha256(secret.encode(errors="replace")).digest()


async def create(store: Store, name: str, *, read_only: bool) -> str | None:
    """Make a token and return its secret, or None if the name is taken."""
    secret = new_secret()
    values = (name, hashed(secret), read_only, now())

    def insert(db: apsw.Connection) -> int:
        db.execute("INSERT OR IGNORE INTO tokens VALUES (?, ?, ?, ?)", values)
        return db.changes()

    return secret if await store.write(insert) else None


async def revoke(store: Store, name: str) -> bool:
    """Returns whether there was such a token."""

    def delete(db: apsw.Connection) -> int:
        db.execute("DELETE FROM tokens WHERE name = ?", (name,))
        return db.changes()

    return bool(await store.write(delete))


def find(store: Store, secret: str) -> NamedToken | None:
    return next(iter(_select(store, "WHERE digest = ?", hashed(secret))), None)


def every(store: Store) -> list[NamedToken]:
    return _select(store, "ORDER BY created_at")


def _select(store: Store, clause: str, *values: bytes) -> list[NamedToken]:
    rows = store.db.execute(f"SELECT name, read_only, created_at FROM tokens {clause}", values)
    return [NamedToken(name, bool(read_only), iso_time(at)) for name, read_only, at in rows]
