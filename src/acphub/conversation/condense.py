"""History in as few lines as say the same, the way agents replay their own.

- Neighbouring chunks that differ in nothing but their text are joined.
- A tool call's updates are applied to it. Its terminal output follows it in one update, which is
  where editors look for that. So does a long result that replaces nothing long.
- Of the updates that describe the session, a later one replaces an earlier one of the same shape.

Any other line stays as it is. The fold of the result equals the fold of the original, so the rules
about when an item begins and ends are those of `fold.py`. Values are moved as raw bytes.
"""

import re
from collections.abc import Iterator
from itertools import compress
from typing import Literal, NamedTuple, TypeAlias

import msgspec
from msgspec import Raw

from acphub.conversation.fold import MAX_NAMED_CALLS, MAX_OPEN_ITEMS, Fold
from acphub.protocol.framer import DECODE_ERRORS
from acphub.protocol.limits import KIB, MIB
from acphub.protocol.messages import decode_entries

#: What is final is handed over once this much is held. Texts are joined up to the same size.
PORTION_BYTES = 256 * KIB
#: With this much held, tool calls that are still running are handed over as they stand.
MAX_HELD_BYTES = 8 * MIB
#: A longer line stays as it is.
MAX_MERGED_LINE_BYTES = 4 * MIB

# Merging a result of this size saves one short line, and costs more than the rest of a replay.
_LONG_RESULT_BYTES = 16 * KIB
_SHORT_CALL_BYTES = 4 * KIB

_Fields: TypeAlias = dict[str, Raw]


class _Params(msgspec.Struct, rename="camel", omit_defaults=True, gc=False):
    session_id: str
    update: _Fields
    meta: Raw = msgspec.field(default=Raw(), name="_meta")


class _Line(msgspec.Struct, gc=False):
    method: Literal["session/update"]
    params: _Params


_decode_line = msgspec.json.Decoder(_Line).decode
_decode_fields = msgspec.json.Decoder(_Fields).decode
_encode = msgspec.json.Encoder().encode

_NULL = Raw(b"null")
_UPDATE = Raw(b'"tool_call_update"')
_CHUNKS = frozenset({b'"agent_message_chunk"', b'"agent_thought_chunk"', b'"user_message_chunk"'})
_STATES = frozenset(
    {
        b'"usage_update"',
        b'"available_commands_update"',
        b'"current_mode_update"',
        b'"config_option_update"',
        b'"session_info_update"',
    }
)
_PLANS = (b'"plan"', b'"plan_update"')
_NOT_ALWAYS_ITEMS = (b'"subagent_update', b'"compaction_', b'"session_message', b'"plan_removed')
_PLAN = (b"plan", _NULL)
_FINISHED = (Raw(b'"completed"'), Raw(b'"failed"'), Raw(b'"interrupted"'))
_TERMINAL_OUTPUTS = ("terminal_output", "terminal_output_delta")
# How each field starts if it is null or of the right type. A wrong one must not spoil the call.
_OPENINGS = dict.fromkeys(["title", "name", "kind", "status"], b'n"') | {
    "content": b"n[",
    "locations": b"n[",
    "_meta": b"n{",
}
# The plain strings that an update starts with, where it is spelled as the SDKs spell it.
_LEADING_MEMBERS = re.compile(
    rb'\{"jsonrpc":"2.0","method":"session/update","params":\{"sessionId":"[^"\\]*","update":\{'
    rb'((?:"\w+":"[^"\\]{0,200}",){3,})'
)
_STRING_BODY = re.compile(rb'(?:[^"\\]++|\\.)*+')
_TEXT_MEMBER = re.compile(rb'"text"\s*:\s*"(%s)"' % _STRING_BODY.pattern)


class Portion(NamedTuple):
    """Lines that stand for all the journal before `end` that was not handed over earlier."""

    #: Each has one line, or a call's two.
    pieces: list[bytes]
    #: For each piece, the position of the first line that it stands for.
    origins: list[int]
    end: int

    def positions(self) -> Iterator[int]:
        """One for each line."""
        for piece, origin in zip(self.pieces, self.origins, strict=True):
            yield from [origin] * piece.count(b"\n")


class _Text:
    """Chunks whose lines are the same before and after their text."""

    def __init__(self, head: bytes, body: bytes, foot: bytes) -> None:
        self.head, self.bodies, self.foot = head, [body], foot
        self.size = len(body)

    @classmethod
    def of(cls, line: bytes) -> "_Text | None":
        found = _TEXT_MEMBER.search(line)
        if found is None or _TEXT_MEMBER.search(line, found.end()):
            return None
        return cls(line[: found.start(1)], found[1], line[found.end(1) :])

    def join(self, line: bytes) -> int | None:
        """Returns how many bytes it took from `line`, or None if that does not fit."""
        if line.endswith(self.foot) and line.startswith(self.head):
            body = line[len(self.head) : -len(self.foot)]
            if self.size + len(body) <= PORTION_BYTES and (
                b'"' not in body or _STRING_BODY.fullmatch(body)
            ):
                self.bodies.append(body)
                self.size += len(body)
                return len(body)
        return None

    def line(self) -> bytes:
        return b"".join([self.head, *self.bodies, self.foot])


class _Call:
    """A tool call's line, and the updates that have been applied to it."""

    def __init__(self, line: bytes, params: _Params, index: int, items_begun: int) -> None:
        self.params = params
        self.index = index
        self.items_begun = items_begun
        self.size = len(line)
        #: The status that finished it after another item had begun, and where that came. Moved
        #: up to the call, it would make that item end the call before its last updates.
        self.late_status: tuple[Raw, int] | None = None
        self._is_changed = False
        self._terminal: _Fields = {}
        self._output: list[bytes] = []
        self._output_size = 0

    def accepts(self, params: _Params) -> bool:
        own = self.params
        if (params.session_id, params.meta) != (own.session_id, own.meta):
            return False
        if not (
            _is_well_formed(params.update) and (self._is_changed or _is_well_formed(own.update))
        ):
            return False
        if not self._is_changed and _has_terminal(own.update):
            own.update["_meta"] = self._take_terminal(own.update["_meta"])
            self._is_changed = True
        if self._terminal and _has_terminal(params.update):
            known, new = self._terminal.keys(), _decode_fields(params.update["_meta"]).keys()
            # A second exit may say less than the first.
            clashes = "terminal_exit" in known & new or known | new >= {*_TERMINAL_OUTPUTS}
            return self._output_size < PORTION_BYTES and not clashes
        return True

    def apply(self, update: _Fields) -> None:
        fields, self._is_changed = self.params.update, True
        if _has_terminal(update):
            update["_meta"] = self._take_terminal(update["_meta"])
        for name, value in update.items():
            if value != _NULL and name != "sessionUpdate":
                is_meta = name == "_meta" and name in fields
                fields[name] = _merged(fields[name], value) if is_meta else value
        self.size = sum(map(len, fields.values())) + self._output_size

    def lines(self) -> bytes | None:
        """None if its first line still says it all."""
        if not self._is_changed:
            return None
        line = _line_of(self.params)
        if not self._terminal:
            return line
        meta: dict[str, object] = {**self._terminal}
        for kind in meta.keys() & _TERMINAL_OUTPUTS:
            data = Raw(b'"%s"' % b"".join(self._output))
            meta[kind] = _decode_fields(self._terminal[kind]) | {"data": data}
        return line + self.update_with("_meta", Raw(_encode(meta)))

    def update_with(self, name: str, value: Raw) -> bytes:
        call_id = self.params.update["toolCallId"]
        update = {"sessionUpdate": _UPDATE, "toolCallId": call_id, name: value}
        return _line_of(msgspec.structs.replace(self.params, update=update))

    def _take_terminal(self, meta: Raw) -> Raw:
        """Returns the rest of `meta`."""
        rest = _decode_fields(meta)
        for kind in _TERMINAL_OUTPUTS:
            is_object = _starts(rest.get(kind, _NULL), b"{")
            if is_object and _starts(data := _decode_fields(rest[kind]).get("data", _NULL), b'"'):
                self._terminal[kind] = rest.pop(kind).copy()
                self._output.append(bytes(data)[1:-1])
                self._output_size += len(data)
        if "terminal_exit" in rest:
            self._terminal["terminal_exit"] = rest.pop("terminal_exit").copy()
        return Raw(_encode(rest)) if rest else _NULL


class Condenser:
    """Takes a journal's lines from `position` on, and gives them back condensed, in portions.

    It holds at most `MAX_HELD_BYTES` and one feed, as long as each feed is followed by `take`.
    """

    def __init__(self, position: int = 0) -> None:
        #: The position of the next line to feed.
        self.position = position
        # One entry for each line that was not absorbed. An entry that was replaced is empty.
        self._held: list[bytes] = []
        self._origins: list[int] = []
        self._size = 0
        # How many entries were handed over. An index counts those too.
        self._given = 0
        # Nothing from this position on can change the entries before this index.
        self._final = (0, position)
        self._items_begun = 0
        self._message: tuple[bytes, Raw] | None = None
        # The last chunk's index while another may join it, and their text once one has tried.
        self._chunk: tuple[int, Raw | None] | None = None
        self._text: _Text | None = None
        # A `tool_call` ends a message in version 2 even if it repeats one, and so must then stay.
        self._has_chunk_since_call = True
        # Each call that the fold has open, by id. None once it takes no more updates.
        self._calls: dict[bytes, _Call | None] = {}
        self._finished: set[bytes] = set()
        self._ended: dict[bytes, None] = {}
        self._changing = 0
        self._states: dict[tuple[object, ...], int] = {}

    def feed(self, lines: list[bytes]) -> None:
        for line in lines:
            if self._text and (size := self._text.join(line)) is not None:
                self._size += size
            elif len(line) < _LONG_RESULT_BYTES or not self._take_long_result(line):
                self._take(line)
            self.position += 1

    def take(self) -> Portion | None:
        """The next lines that are final, if there are enough to be worth a message."""
        if self._size < PORTION_BYTES:
            return None
        if not self._changing or self._size > MAX_HELD_BYTES:
            return self.finish()
        return self._give(*self._final) if self._final[0] > self._given else None

    def finish(self) -> Portion:
        """All that is held. More lines may be fed afterwards."""
        self._end_text()
        for call_id in self._calls:
            self._seal(call_id)
        return self._give(self._given + len(self._held), self.position)

    def _give(self, index: int, position: int) -> Portion:
        count = index - self._given
        lines, origins = self._held[:count], self._origins[:count]
        del self._held[:count], self._origins[:count]
        self._given, self._size = index, max(self._size - sum(map(len, lines)), 0)
        self._states = {shape: at for shape, at in self._states.items() if at >= index}
        return Portion([*filter(None, lines)], [*compress(origins, lines)], position)

    def _take(self, line: bytes) -> None:
        try:
            params = _decode_line(line).params
            kind = bytes(params.update["sessionUpdate"])
        except (*DECODE_ERRORS, KeyError):
            if b'"session/update"' in line:
                self._begin(for_certain=False)
            self._pass(line)
            return
        if kind in _CHUNKS:
            self._take_chunk(line, kind, params.update)
        elif kind in (b'"tool_call"', b'"tool_call_update"') and "toolCallId" in params.update:
            self._take_tool(line, params, is_update=kind != b'"tool_call"')
        elif kind in _STATES:
            self._take_state(line, kind, params)
        elif kind in _PLANS:
            if self._message != _PLAN:
                self._begin()
            self._message = _PLAN
            self._hold(line)
        else:
            self._begin(for_certain=not kind.startswith(_NOT_ALWAYS_ITEMS))
            self._hold(line)

    def _take_long_result(self, line: bytes) -> bool:
        """Keep the line unread if its start shows that it finishes a call that is short so far."""
        if not (found := _LEADING_MEMBERS.match(line)):
            return False
        start = _decode_fields(b"{%s}" % found[1][:-1])
        call = self._calls.get(call_id := bytes(start.get("toolCallId", _NULL)))
        is_result = start.get("sessionUpdate") == _UPDATE and start.get("status") in _FINISHED
        if not (is_result and call and call.size < _SHORT_CALL_BYTES):
            return False
        self._seal(call_id)
        self._pass(line)
        self._finished.add(call_id)
        return True

    def _take_chunk(self, line: bytes, kind: bytes, update: _Fields) -> None:
        message, meta = (kind, update.get("messageId", _NULL)), update.get("_meta")
        self._has_chunk_since_call = True
        if message != self._message:
            if b'""' in line and not _is_item(line):
                self._pass(line)
                return
            if kind == b'"user_message_chunk"':
                # A call that its turn left unfinished would hold up all that follows.
                for call_id in self._calls.keys() - self._finished:
                    self._seal(call_id)
            self._begin()
            self._message = message
        elif self._chunk and self._chunk[1] == meta and self._text is None:
            self._text = _Text.of(self._held[self._chunk[0] - self._given])
            if self._text and (size := self._text.join(line)) is not None:
                self._size += size
                return
        self._end_text()
        self._chunk = self._hold(line), meta

    def _take_tool(self, line: bytes, params: _Params, *, is_update: bool) -> None:
        update = params.update
        call_id, status = bytes(update["toolCallId"]), update.get("status", _NULL)
        is_open = call_id in self._calls and (is_update or call_id not in self._finished)
        if is_update and not is_open and not _is_item(line):
            self._pass(line)
            return
        can_merge = is_open and (is_update or not self._has_chunk_since_call)
        self._has_chunk_since_call &= is_update
        call = self._calls[call_id] if can_merge else None
        if call and len(line) <= MAX_MERGED_LINE_BYTES and call.accepts(params):
            self._apply(call, update, status)
        else:
            if is_open:
                self._seal(call_id)
                self._end_text()
            else:
                self._begin()
            if not is_open and len(self._calls) >= MAX_OPEN_ITEMS:
                self._forget(next(iter(self._calls)))
            call = _Call(line, params, self._hold(line), self._items_begun)
            self._calls[call_id] = call
            self._changing += 1
            if len(line) > MAX_MERGED_LINE_BYTES:
                self._seal(call_id)
        is_sequel = is_update and not is_open and call_id in self._ended
        if status in _FINISHED or (is_sequel and status == _NULL):
            self._finished.add(call_id)
        elif status != _NULL:
            self._finished.discard(call_id)

    def _apply(self, call: _Call, update: _Fields, status: Raw) -> None:
        if status != _NULL and call.items_begun != self._items_begun:
            if status in _FINISHED:
                index = call.late_status[1] if call.late_status else self._hold(b"")
                call.late_status = update.pop("status").copy(), index
            else:
                call.late_status = None
        self._size -= call.size
        call.apply(update)
        self._size += call.size

    def _take_state(self, line: bytes, kind: bytes, params: _Params) -> None:
        meta = params.update.get("_meta", _NULL)
        names = _decode_fields(meta) if _starts(meta, b"{") else ()
        shape = (kind, params.session_id, *params.update, None, *names)
        if (earlier := self._states.get(shape)) is not None:
            self._size -= len(self._held[earlier - self._given])
            self._held[earlier - self._given] = b""
        self._states[shape] = self._hold(line)

    def _begin(self, *, for_certain: bool = True) -> None:
        """An item begins here, which ends the text before it and every finished call."""
        while self._finished:
            call_id = self._finished.pop()
            if for_certain and (call := self._calls[call_id]) and call.late_status:
                call.params.update["status"], call.late_status = call.late_status[0], None
            self._forget(call_id)
        self._end_text()
        self._message = None
        self._items_begun += 1
        if not self._changing:
            self._final = (self._given + len(self._held), self.position)

    def _end_text(self) -> None:
        if self._text and self._chunk:
            self._held[self._chunk[0] - self._given] = self._text.line()
        self._text = self._chunk = None

    def _seal(self, call_id: bytes) -> None:
        if call := self._calls[call_id]:
            self._calls[call_id] = None
            self._changing -= 1
            if lines := call.lines():
                self._held[call.index - self._given] = lines
            if call.late_status:
                status, index = call.late_status
                self._held[index - self._given] = call.update_with("status", status)

    def _forget(self, call_id: bytes) -> None:
        self._seal(call_id)
        del self._calls[call_id]
        self._ended[call_id] = None
        if len(self._ended) > MAX_NAMED_CALLS:
            del self._ended[next(iter(self._ended))]
        self._finished.discard(call_id)

    def _pass(self, line: bytes) -> None:
        """For a line that the fold passes over."""
        self._end_text()
        self._hold(line)

    def _hold(self, line: bytes) -> int:
        self._held.append(line)
        self._origins.append(self.position)
        self._size += len(line) + 8
        return self._given + len(self._held) - 1


def _is_item(line: bytes) -> bool:
    """An empty chunk is none, nor is an update that says nothing about a call that has ended."""
    return any(Fold().feed(decode_entries([line])))


def _line_of(params: _Params) -> bytes:
    return b'{"jsonrpc":"2.0","method":"session/update","params":%s}\n' % _encode(params)


def _starts(value: Raw, opening: bytes) -> bool:
    return memoryview(value)[0] == opening[0]


def _is_well_formed(update: _Fields) -> bool:
    for name, value in update.items():
        if name in _OPENINGS and memoryview(value)[0] not in _OPENINGS[name]:
            return False
    return True


def _has_terminal(update: _Fields) -> bool:
    return "_meta" in update and b'"terminal_' in bytes(update["_meta"])


def _merged(old: Raw, new: Raw) -> Raw:
    """Objects member by member, and of any other two values the new one."""
    if not (_starts(old, b"{") and _starts(new, b"{")):
        return new
    members = _decode_fields(old)
    for name, value in _decode_fields(new).items():
        members[name] = _merged(members[name], value) if name in members else value
    return Raw(_encode(members))
