"""Prompts as journal lines."""

import re

import msgspec

from acphub.protocol.jsonrpc import Json

#: The turn's id comes first, so that a client's own prompt is found without decoding.
PROMPT_PREFIX = b'{"jsonrpc":"2.0","method":"session/update","params":{"update":{"messageId":'


def is_command(text: str) -> bool:
    """Whether a prompt is a slash command, which agents know only at its very start."""
    return re.match(r"\s*/[\w:$-]+(?:\s|\Z)", text) is not None


def prompt_prefix(turn: str) -> bytes:
    """What each line of this turn's prompt starts with."""
    return PROMPT_PREFIX + msgspec.json.encode(turn)


def prompt_lines(session_id: str, turn: str, blocks: list[Json]) -> list[bytes]:
    template = b'%s,"sessionUpdate":"user_message_chunk","content":%s},"sessionId":%s}}\n'
    prefix, session = prompt_prefix(turn), msgspec.json.encode(session_id)
    return [template % (prefix, msgspec.json.encode(block), session) for block in blocks]
