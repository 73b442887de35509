"""Where things are on NATS.

Every subject that a hub publishes to holds its name, so the server's permissions say who wrote a
message. Receivers take the sender from the subject, and never from the message.
"""

import hashlib
import re
from typing import Literal, NamedTuple, cast

from acphub.fleet.membership import NAME_PATTERN

BUCKET = "acphub"
ROWS_STREAM = f"KV_{BUCKET}"
HISTORY_STREAM = "ACPHUB_HISTORY"
KEY_PREFIX = f"$KV.{BUCKET}."

_NAME = NAME_PATTERN.removeprefix("^").removesuffix(r"\Z")
_STORED = re.compile(
    rf"{re.escape(KEY_PREFIX)}({_NAME})\.(?:(hub)|(row)\.([0-9a-f]{{32}}))"
    rf"|acphub\.history\.({_NAME})\.([0-9a-f]{{32}})"
)
_CALL = re.compile(rf"acphub\.call\.{_NAME}\.({_NAME})")


class Stored(NamedTuple):
    """What a stored message is, and whose."""

    kind: Literal["hub", "row", "history"]
    hub: str
    slot: str


def slot_of(session_id: str) -> str:
    """The subject token that stands for a session's id."""
    return hashlib.blake2b(session_id.encode(), digest_size=16).hexdigest()


def claim_key(hub: str) -> str:
    return f"{hub}.hub"


def row_key(hub: str, slot: str) -> str:
    return f"{hub}.row.{slot}"


def row(hub: str, slot: str) -> str:
    return KEY_PREFIX + row_key(hub, slot)


def history(hub: str, slot: str) -> str:
    return f"acphub.history.{hub}.{slot}"


def call(owner: str, caller: str) -> str:
    return f"acphub.call.{owner}.{caller}"


def reply(caller: str, owner: str, number: str) -> str:
    return f"acphub.reply.{caller}.{owner}.{number}"


def inbox(hub: str) -> str:
    """The prefix of what JetStream sends to a hub."""
    return f"acphub.inbox.{hub}"


def parse_stored(subject: str) -> Stored | None:
    match = _STORED.fullmatch(subject)
    if match is None:
        return None
    if match[5]:
        return Stored("history", match[5], match[6])
    return Stored(cast('Literal["hub", "row"]', match[2] or match[3]), match[1], match[4] or "")


def caller_of(subject: str) -> str | None:
    match = _CALL.fullmatch(subject)
    return match[1] if match else None


def permissions(hub: str) -> dict[str, list[str]]:
    """All that the NATS user of this hub needs."""
    reading = ("STREAM.INFO.{}", "CONSUMER.CREATE.{}", "CONSUMER.MSG.NEXT.{}.*")
    return {
        "publish": [
            f"{KEY_PREFIX}{hub}.>",
            history(hub, "*"),
            call("*", hub),
            reply("*", hub, "*"),
            f"$JS.API.STREAM.MSG.GET.{ROWS_STREAM}",
            *(
                f"$JS.API.{api.format(stream)}"
                for stream in (ROWS_STREAM, HISTORY_STREAM)
                for api in reading
            ),
        ],
        "subscribe": [call(hub, "*"), reply(hub, "*", "*"), f"{inbox(hub)}.>"],
    }
