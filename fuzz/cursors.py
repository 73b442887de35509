"""Cursors: any text is refused or means one key, and pages hold every row once."""

from acphub.protocol.jsonrpc import Code, RpcError
from acphub.store.pages import Key, cut, digest

SEEDS = [Key(rank, digest("session")).cursor().encode() for rank in (0, 1_800_000_000_000)]


def check(data: bytes) -> None:
    text = data.decode(errors="replace")
    try:
        assert Key.parse(text).cursor() == text
    except RpcError as error:
        assert error.code == Code.INVALID_PARAMS

    # Each byte is also a row, which gives its time and its size.
    rows = [(Key(byte % 8, digest(str(n))), bytes(byte)) for n, byte in enumerate(data[:64])]
    rows.sort(reverse=True)
    seen: list[Key] = []
    cursor = None
    while True:
        after = Key.parse(cursor)
        page = cut((row for row in rows if row[0] < after), budget=200)
        assert len(page.rows) == 1 or len(page.array()) <= 200 + len(b"[]")
        seen += page.keys
        if not page.more:
            break
        cursor = page.keys[-1].cursor()
        assert len(cursor) <= 33
    assert seen == [key for key, _ in rows]
