"""Following `nextCursor`."""

from typing import TypeVar

from msgspec import Raw, json

from acphub.protocol.jsonrpc import Json, decode_params

T = TypeVar("T")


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
