"""Cutting any reply that can grow into pages, by bytes.

Rows are ordered by a key that never changes, a time and a hash, largest first. A cursor is the key
of the last row sent, so the server keeps no state, and rows that come or go move no other row.
"""

import base64
import hashlib
from collections.abc import Iterable
from typing import Generic, NamedTuple, Self, TypeVar

import msgspec

from acphub.protocol.jsonrpc import Code, RpcError
from acphub.protocol.limits import MAX_PAGE_BYTES

K = TypeVar("K")

_TIME_BYTES = 6
#: Less a rising number, this is the rank of rows that are to come oldest first.
LAST_RANK = 2 ** (8 * _TIME_BYTES) - 1
DIGEST_BYTES = 16
_CHECK_BYTES = 2


def digest(*parts: str | None) -> bytes:
    """A short hash that stands for ids of any length."""
    return hashlib.blake2b(msgspec.json.encode(parts), digest_size=DIGEST_BYTES).digest()


class Key(NamedTuple):
    """A row's place. `rank` is a time in milliseconds, or any other number below 2**48."""

    rank: int
    digest: bytes

    def cursor(self) -> str:
        body = self.rank.to_bytes(_TIME_BYTES) + self.digest
        check = hashlib.blake2b(body, digest_size=_CHECK_BYTES).digest()
        return base64.urlsafe_b64encode(body + check).decode()

    @classmethod
    def parse(cls, cursor: str | None) -> Self:
        """The key in `cursor`, or one above all others for None. Raises `RpcError`."""
        if cursor is None:
            return cls(1 << 8 * _TIME_BYTES, b"")
        try:
            body = base64.urlsafe_b64decode(cursor)[:-_CHECK_BYTES]
        except ValueError:
            body = b""
        key = cls(int.from_bytes(body[:_TIME_BYTES]), body[_TIME_BYTES:])
        if len(key.digest) != DIGEST_BYTES or key.cursor() != cursor:
            raise RpcError(
                Code.INVALID_PARAMS,
                "This cursor was not given by the hub. Start again without a cursor.",
            )
        return key


class Page(msgspec.Struct, Generic[K]):
    """Encoded rows with their keys. `more` says that rows were left for the next page."""

    keys: list[K]
    rows: list[bytes]
    more: bool = False

    def array(self) -> msgspec.Raw:
        return msgspec.Raw(b"".join((b"[", b",".join(self.rows), b"]")))


def cut(rows: Iterable[tuple[K, bytes]], budget: int = MAX_PAGE_BYTES) -> Page[K]:
    """Take rows while they fit in `budget` with their commas, and at least one."""
    page: Page[K] = Page([], [])
    for key, row in rows:
        budget -= len(row) + 1
        if budget < 0 and page.rows:
            page.more = True
            break
        page.keys.append(key)
        page.rows.append(row)
    return page


def reply(field: str, rows: Iterable[tuple[Key, bytes]], cursor: str | None) -> dict[str, object]:
    """The page after `cursor`, as `{field: [...], nextCursor}`, of rows held in any order."""
    after = Key.parse(cursor)
    page = cut(sorted((row for row in rows if row[0] < after), reverse=True))
    return {field: page.array()} | ({"nextCursor": page.keys[-1].cursor()} if page.more else {})
