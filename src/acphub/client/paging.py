"""Following `nextCursor`."""

from typing import TypeVar

from msgspec import Raw, json

from acphub.protocol.jsonrpc import Json, decode_params

T = TypeVar("T")

_SURE_ROWS = 500


def split_page(
    reply: dict[str, Raw], params: Json, key: str, kind: type[T]
) -> tuple[list[T], Json | None]:
    """A reply's items, and the parameters for its next page if there is one."""
    items = decode_params(reply.get(key, b"[]"), list[kind])  # type: ignore[valid-type]
    cursor = json.decode(reply.get("nextCursor", b"null"))
    if cursor is None:
        return items, None
    # `_acphub/wait` names the sessions that it chose, so that later pages are about the same.
    chosen = {"sessionIds": reply["sessionIds"]} if "sessionIds" in reply else {}
    return items, {**params, **chosen, "cursor": cursor}


def one_page_limit(limit: int | None) -> int | None:
    """The `limit` for `session/list`, which ends the list after one page and so must fit in it."""
    return limit if limit is not None and limit <= _SURE_ROWS else None
