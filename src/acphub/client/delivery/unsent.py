"""The messages that a client has handed over and no link has taken yet."""

from collections import deque

from msgspec import UNSET

from acphub.protocol.jsonrpc import Code, Envelope, RequestId, RpcError
from acphub.protocol.limits import MAX_LINE_BYTES, MIB

_MAX_BYTES = 16 * MIB


class Unsent:
    def __init__(self) -> None:
        self._messages: deque[tuple[Envelope, bytes]] = deque()
        self._bytes = 0

    def __bool__(self) -> bool:
        return bool(self._messages)

    @property
    def is_full(self) -> bool:
        return self._bytes > _MAX_BYTES

    @property
    def has_request(self) -> bool:
        return any(message.is_request for message, _ in self._messages)

    def add(self, message: Envelope, line: bytes) -> None:
        """Raises `RpcError` for a line that no server would take."""
        if (size := len(line) - 1) > MAX_LINE_BYTES:
            raise RpcError(
                Code.INVALID_REQUEST,
                f"A message of {size:,} bytes is over the limit of {MAX_LINE_BYTES:,}. "
                "Send less at a time.",
                reason="limit",
            )
        self._messages.append((message, line))
        self._bytes += len(line)

    def take(self) -> tuple[Envelope, bytes]:
        message, line = self._messages.popleft()
        self._bytes -= len(line)
        return message, line

    def abandon(self) -> list[RequestId]:
        """Drop everything, and return the ids of the requests."""
        dropped = [self.take()[0] for _ in range(len(self._messages))]
        return [it.id for it in dropped if it.method is not None and it.id is not UNSET]
