"""Reading a session's changes, whose replies come in pages."""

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


async def whole_patch(channel: Channel, params: Json) -> bytes:
    pages = [await channel.request(DIFF, params, PatchPage)]
    while cursor := pages[-1].next_cursor:
        pages.append(await channel.request(DIFF, params | {"cursor": cursor}, PatchPage))
    return b"".join(page.data for page in pages)
