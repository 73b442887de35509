"""Lines to typed messages: session updates, journal events, and envelopes for the rest."""

from typing import Literal, TypeAlias, cast

import msgspec

from acphub.protocol.events import EVENT, Event
from acphub.protocol.framer import Framer, LineDecoder, Malformed, Oversized
from acphub.protocol.jsonrpc import Envelope, Json, RpcError, decode_envelope, decode_params
from acphub.protocol.limits import MAX_LINE_BYTES
from acphub.protocol.updates import SESSION_UPDATE, KnownUpdate, Model, UnknownUpdate, Update

#: One position of a journal.
Entry: TypeAlias = Update | Event


class SessionUpdate(Model):
    """A `session/update` notification."""

    session_id: str
    update: Update


class SessionEvent(Model):
    """An `_acphub/event` notification."""

    session_id: str
    event: Event


Message: TypeAlias = SessionUpdate | SessionEvent | Envelope | Malformed


class _KnownUpdate(SessionUpdate):
    update: KnownUpdate


class _AnyUpdate(Model):
    session_id: str
    update: Json


class _UpdateLine(msgspec.Struct, gc=False):
    method: Literal["session/update"]
    params: _KnownUpdate


_KnownUpdate.__name__ = "SessionUpdate"
_update_lines: LineDecoder[_UpdateLine] = LineDecoder(_UpdateLine)


def decode_messages(lines: list[bytes | Oversized] | list[bytes]) -> list[Message | None]:
    """One message for each line, or None for a blank one."""
    return [
        decoded.params if type(decoded) is _UpdateLine else _decode_other(line)
        for decoded, line in zip(_update_lines.decode_all(lines), lines, strict=True)
    ]


def decode_entries(lines: list[bytes]) -> list[Entry | None]:
    """One entry for each line of a journal, or None where it holds another notification."""
    return [
        message.update if isinstance(message, SessionUpdate) else getattr(message, "event", None)
        for message in decode_messages(lines)
    ]


def _decode_other(line: bytes | Oversized) -> Message | None:
    message = decode_envelope(line)
    if not isinstance(message, Envelope):
        return message
    try:
        if message.method == EVENT:
            return decode_params(message.params, SessionEvent)
        if message.method == SESSION_UPDATE:
            loose = decode_params(message.params, _AnyUpdate)
            update = UnknownUpdate(str(loose.update.get("sessionUpdate")), loose.update)
            return SessionUpdate(loose.session_id, update, meta=loose.meta)
    except RpcError:
        pass  # Still a valid message, so its envelope is the answer.
    return message


class MessageReader:
    """Turns the reads of an ACP stream into typed messages.

    A bad line comes out as `Malformed` between its neighbours. Blank lines are skipped.
    """

    def __init__(self, limit: int = MAX_LINE_BYTES) -> None:
        self._framer = Framer(limit)

    def feed(self, data: bytes) -> list[Message]:
        """Take the next read, and return the messages that it completes."""
        lines = self._framer.feed(data)
        return self._decode(lines) if lines else []

    def finish(self) -> list[Message]:
        """At the end of the stream: the last message, if its line had no ending."""
        return self._decode(self._framer.finish())

    @staticmethod
    def _decode(lines: list[bytes | Oversized]) -> list[Message]:
        return cast("list[Message]", list(filter(None, decode_messages(lines))))
