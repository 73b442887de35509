"""Reading a session's changes, whose replies come in pages."""

from collections.abc import AsyncIterator

from acphub.client.delivery.channel import Channel
from acphub.protocol.changes import CHANGES, DIFF, Changes, PatchPage
from acphub.protocol.jsonrpc import Json


async def all_changes(channel: Channel, params: Json) -> Changes:
    whole = page = await channel.request(CHANGES, params, Changes)
    while cursor := page.next_cursor:
        page = await channel.request(CHANGES, params | {"cursor": cursor}, Changes)
        whole.files += page.files
        whole.next_cursor = page.next_cursor
    return whole


async def patch_pieces(channel: Channel, params: Json) -> AsyncIterator[bytes]:
    following: Json | None = params
    while following:
        page = await channel.request(DIFF, following, PatchPage)
        yield page.data
        following = following | {"cursor": page.next_cursor} if page.next_cursor else None
