"""The rows of `big-list`: what the demo agent lists, and what a scratch hub is filled with."""

from collections.abc import Iterator

import msgspec

from acphub.protocol.jsonrpc import Json
from acphub.stress.text import Passages

_BYTES_BESIDE_NOTES = 120


def listed_id(number: int) -> str:
    return f"listed-{number:06}"


def listed_rows(count: int, size: int) -> Iterator[bytes]:
    """Encoded `SessionInfo` rows of about `size` bytes."""
    passages = Passages()

    def row(number: int) -> Json:
        return {
            "sessionId": listed_id(number),
            "cwd": f"/srv/project-{number % 25}",
            "title": f"Session {number}",
            "_meta": {"notes": passages.take(max(1, size - _BYTES_BESIDE_NOTES))},
        }

    return map(msgspec.json.encode, map(row, range(count)))
