"""What a session changed, as pages of text: a list of files, then the patch."""

from acphub.client.client import Client
from acphub.mcp import tools
from acphub.protocol.changes import CHANGES, DIFF, ChangedFile, Changes, PatchPage
from acphub.protocol.jsonrpc import Json
from acphub.protocol.text import one_line

_LISTED_FILES = 200


async def changes_page(client: Client, call: tools.Changes) -> str:
    session_id = (await client.info(call.session)).row.session_id
    scope: Json = {
        "sessionId": session_id,
        "turn": call.turn,
        "paths": [*filter(None, [call.path])],
    }
    data = _summary(await client.request(CHANGES, scope, Changes)).encode()
    # `data` starts at `start`. What comes before the page is let go, since a patch has no limit.
    start, end, cursor = 0, call.offset + tools.PAGE_CHARACTERS, None
    while start + len(data) <= end:
        page = await client.request(DIFF, scope | {"cursor": cursor, "binary": False}, PatchPage)
        data += page.data
        passed = min(call.offset - start, len(data))
        data, start = data[passed:], start + passed
        if (cursor := page.next_cursor) is None:
            break
    data = data[call.offset - start :]
    if len(data) <= tools.PAGE_CHARACTERS:
        return data.decode(errors="replace")
    size = data.rfind(b"\n", 0, tools.PAGE_CHARACTERS) + 1 or tools.PAGE_CHARACTERS
    more = f"[More: changes with offset={call.offset + size}]"
    return data[:size].decode(errors="replace") + more


def _summary(changes: Changes) -> str:
    lines = [f"{changes.totals} in {changes.root}", *map(_file, changes.files[:_LISTED_FILES])]
    if changes.totals.files > _LISTED_FILES:
        lines.append(f"and {changes.totals.files - _LISTED_FILES:,} more")
    lines += [f"Not shown: {skipped}" for skipped in changes.skipped[:_LISTED_FILES]]
    return "".join(one_line(line, 1000) + "\n" for line in lines + changes.remarks) + "\n"


def _file(file: ChangedFile) -> str:
    counts = "binary" if file.added is None else f"+{file.added} -{file.removed}"
    return f"{file.status} {file.path} ({counts})"
