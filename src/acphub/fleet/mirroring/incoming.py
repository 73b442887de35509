"""History from a peer, checked before it enters a journal.

Journal lines go to editors as they are. So a peer must not be able to slip in a request, a line
about a session that is not its own, or bytes that a transport cannot carry.
"""

from typing import NamedTuple, TypeGuard

import msgspec
from msgspec import UNSET, UnsetType

from acphub.fleet.bus import wire
from acphub.protocol.addressing import readdress
from acphub.protocol.events import EVENT, Noted, event_line
from acphub.protocol.framer import DECODE_ERRORS, LineDecoder, repair, split_lines
from acphub.protocol.jsonrpc import Json
from acphub.protocol.limits import KIB
from acphub.protocol.messages import decode_entries
from acphub.protocol.updates import SESSION_UPDATE, AvailableCommandsUpdate
from acphub.store.batches import BATCH_BYTES, Packed, are_plain

# Smaller batches are left for the store's upkeep to join and compress.
_WORTH_KEEPING_BYTES = 64 * KIB
_COMMANDS_KIND = "available_commands_update"


class _Update(msgspec.Struct, rename="camel", frozen=True, gc=False):
    session_update: str


class _Params(msgspec.Struct, rename="camel", frozen=True, gc=False):
    session_id: str
    update: _Update | None = None


class _Line(msgspec.Struct, frozen=True, gc=False):
    method: str
    params: _Params
    id: UnsetType | None = UNSET


_decoder: LineDecoder[_Line] = LineDecoder(_Line)


class Checked(NamedTuple):
    lines: list[bytes]
    plain: bool
    #: The frame as it came, if the store can keep it so, and what it holds.
    packed: Packed | None = None
    data: bytes = b""
    #: The slash commands that the lines last name. They are too many to go in a row.
    commands: list[Json] | None = None


def check(frame: bytes, session_id: str, peer: str) -> Checked:
    """One fit line for each line of a frame. Raises `wire.Unreadable`."""
    data = wire.expand(frame)
    if not data.endswith(b"\n") or b"\r" in data:
        raise wire.Unreadable("a frame is not made of whole lines")
    lines = split_lines(data)
    try:
        for line in lines:
            line.isascii() or line.decode()
    except UnicodeDecodeError as error:
        raise wire.Unreadable("a frame is not UTF-8") from error
    decoded = _decoder.decode_all(lines)
    distinct = set(decoded)
    allowed = [line for line in distinct if _is_allowed(line)]
    if len(allowed) < len(distinct) or any(it.params.session_id != session_id for it in allowed):
        mended = [_mend(*pair, session_id, peer) for pair in zip(lines, decoded, strict=True)]
        return Checked(mended, False)
    plain = are_plain(lines)
    kinds = {line.params.update.session_update for line in allowed if line.params.update}
    commands = _commands(lines) if _COMMANDS_KIND in kinds else None
    if len(data) > _WORTH_KEEPING_BYTES and (len(data) <= BATCH_BYTES or len(lines) == 1):
        return Checked(lines, plain, Packed(len(lines), len(data), plain, frame), data, commands)
    return Checked(lines, plain, commands=commands)


def _commands(lines: list[bytes]) -> list[Json] | None:
    entries = reversed(decode_entries([line for line in lines if _COMMANDS_KIND.encode() in line]))
    found = (e.available_commands for e in entries if isinstance(e, AvailableCommandsUpdate))
    return next(found, None)


def _is_allowed(line: object) -> TypeGuard[_Line]:
    if not isinstance(line, _Line) or line.id is not UNSET:
        return False
    is_extension = line.method.startswith("_") and not line.method.startswith("_acphub/")
    return line.method in (SESSION_UPDATE, EVENT) or is_extension


def _mend(line: bytes, decoded: object, session_id: str, peer: str) -> bytes:
    if _is_allowed(decoded):
        # A subagent's updates may stand in its parent's journal, under their own id.
        named = decoded.params.session_id
        if named.endswith(f"@{peer}"):
            return line
        try:
            return readdress(repair(line), f"{named}@{peer}")
        except DECODE_ERRORS:
            pass
    return event_line(
        session_id, Noted(f"Left out an entry from {peer}: it is no update.", "warning")
    )
