"""Named access tokens. Only their hashes are stored."""

import hashlib
import secrets

import apsw
import msgspec

from acphub.protocol.events import now
from acphub.protocol.rows import iso_time
from acphub.store.database import value_of
from acphub.store.store import Store


class NamedToken(msgspec.Struct, rename="camel"):
    name: str
    read_only: bool
    created_at: str
    #: It came from a backup, and is refused until it is resumed.
    suspended: bool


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
        db.execute("INSERT OR IGNORE INTO tokens VALUES (?, ?, ?, ?, 0)", values)
        return db.changes()

    return secret if await store.write(insert) else None


async def revoke(store: Store, name: str) -> bool:
    """Returns whether there was such a token."""
    return await _change(store, "DELETE FROM tokens WHERE name = ?", name)


async def resume(store: Store, name: str) -> bool:
    """Returns whether there is such a token."""
    return await _change(store, "UPDATE tokens SET suspended = 0 WHERE name = ?", name)


def find(store: Store, secret: str) -> NamedToken | None:
    return next(iter(_select(store, "WHERE digest = ? AND NOT suspended", hashed(secret))), None)


def receipt(secret: str) -> str:
    """It names a token, so that a browser can end one that it no longer has."""
    return hashed(secret).hex()


def named_by(store: Store, receipt: str) -> str | None:
    name = value_of(store.db, "SELECT name FROM tokens WHERE lower(hex(digest)) = ?", receipt)
    return None if name is None else str(name)


def every(store: Store) -> list[NamedToken]:
    return _select(store, "ORDER BY created_at")


async def _change(store: Store, statement: str, name: str) -> bool:
    def change(db: apsw.Connection) -> int:
        db.execute(statement, (name,))
        return db.changes()

    return bool(await store.write(change))


def _select(store: Store, clause: str, *values: bytes) -> list[NamedToken]:
    query = f"SELECT name, read_only, created_at, suspended FROM tokens {clause}"
    return [
        NamedToken(name, bool(read_only), iso_time(at), bool(suspended))
        for name, read_only, at, suspended in store.db.execute(query, values)
    ]
