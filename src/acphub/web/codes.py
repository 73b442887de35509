"""Codes that sign a browser in once: long ones for links, and short ones to type."""

import secrets
from typing import Any

import apsw

from acphub.protocol.events import now
from acphub.store.store import Store
from acphub.store.tokens import hashed

CODE_SECONDS = 600
#: This many wrong short codes, from anyone, end the open ones. Links go on working.
MAX_TRIES = 5

# Crockford's base 32, which has no letters that look like digits.
_ALPHABET = "0123456789ABCDEFGHJKMNPQRSTVWXYZ"
_AS_TYPED = str.maketrans("OIL", "011", "- ")
_SHORT_CHARACTERS = 8


async def new_code(store: Store, *, read_only: bool, short: bool) -> str:
    letters = "".join(secrets.choice(_ALPHABET) for _ in range(_SHORT_CHARACTERS))
    code = letters if short else secrets.token_urlsafe(18)
    values = (hashed(code), now() + 1000 * CODE_SECONDS, read_only, MAX_TRIES if short else None)

    def insert(db: apsw.Connection) -> None:
        db.execute("DELETE FROM login_codes WHERE expires_at < ?", (now(),))
        db.execute("INSERT INTO login_codes VALUES (?, ?, ?, ?)", values)

    await store.write(insert)
    return f"{code[:4]}-{code[4:]}" if short else code


def is_short(code: str) -> bool:
    return len(code.translate(_AS_TYPED)) <= 2 * _SHORT_CHARACTERS


async def spend(store: Store, code: str) -> bool | None:
    """Use a code up. Returns whether it is for reading only, or None if it is no good."""
    digest = hashed(code.upper().translate(_AS_TYPED) if is_short(code) else code)

    def delete(db: apsw.Connection) -> bool | None:
        db.execute("DELETE FROM login_codes WHERE expires_at < ? OR tries <= 0", (now(),))
        query = "DELETE FROM login_codes WHERE digest = ? RETURNING read_only"
        found: Any = db.execute(query, (digest,)).fetchall()
        if not found and is_short(code):
            db.execute("UPDATE login_codes SET tries = tries - 1 WHERE tries IS NOT NULL")
        return bool(found[0][0]) if found else None

    return await store.write(delete)
