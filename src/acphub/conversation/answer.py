"""A turn's answer: its last message, without the narration between tool calls."""

from collections.abc import Sequence
from typing import Any

from acphub.protocol import events, updates

#: Of a longer message only the end is kept, after `[…]`.
MAX_CHARACTERS = 4_000_000

_BREAKS = frozenset({"tool_call", "user_message_chunk"})
_TELLING = frozenset(
    {
        updates.AgentMessageChunk,
        updates.ToolCall,
        updates.UnknownUpdate,
        updates.UserMessageChunk,
        events.TurnStarted,
    }
)


class LastMessage:
    """Follows a session's entries, and keeps the agent's last message of the latest turn.

    A message ends at a tool call, a prompt or another message id. A blank one does not count.
    """

    def __init__(self) -> None:
        self._parts: list[str] = []
        self._length = 0
        self._id: str | None = None
        self._earlier = ""
        self._breaks = 0
        self._has_seen_start = False

    @property
    def text(self) -> str:
        return self._current() or self._earlier

    @property
    def is_certain(self) -> bool:
        """Whether entries from before the first one fed could not change `text`."""
        return self._has_seen_start or (self._breaks > 0 and bool(self._current()))

    def feed(self, entries: Sequence[object]) -> None:
        if _TELLING.isdisjoint(map(type, entries)):
            return
        deltas: list[str] = []
        entry: Any
        for entry in entries:
            if type(entry) is updates.AgentMessageChunk:
                message_id, text = entry.message_id, entry.content.text
            elif type(entry) not in _TELLING:
                continue
            elif (kind := getattr(entry, "session_update", None)) == "agent_message_chunk":
                message_id, text = _untyped(entry)
            else:
                if kind in _BREAKS or isinstance(entry, events.TurnStarted):
                    self._end(deltas, is_new_turn=kind is None)
                continue
            if message_id != self._id:
                if self._id is not None:
                    self._end(deltas)
                self._id = message_id
            if text:
                deltas.append(text)
        self._add(deltas)

    def _add(self, deltas: list[str]) -> None:
        if deltas:
            self._parts.append(joined := "".join(deltas))
            self._length += len(joined)
            deltas.clear()
        if self._length > 2 * MAX_CHARACTERS:
            self._parts = ["".join(self._parts)[-MAX_CHARACTERS - 1 :]]
            self._length = MAX_CHARACTERS + 1

    def _current(self) -> str:
        text = "".join(self._parts)
        text = "[…]" + text[-MAX_CHARACTERS:] if len(text) > MAX_CHARACTERS else text
        return text.lstrip("\r\n").rstrip()

    def _end(self, deltas: list[str], *, is_new_turn: bool = False) -> None:
        self._add(deltas)
        self._has_seen_start = is_new_turn or self.is_certain
        self._earlier = "" if is_new_turn else self.text
        self._parts, self._length, self._id = [], 0, None
        self._breaks += 1


def _untyped(update: updates.UnknownUpdate) -> tuple[Any, str | None]:
    match update.fields:
        case {"content": {"text": str(text)}}:
            return update.fields.get("messageId"), text
    return update.fields.get("messageId"), None
