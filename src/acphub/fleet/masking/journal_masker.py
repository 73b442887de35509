"""Masking a journal, in which one secret may be spread over many chunks.

Each line comes out as one line, so a position means the same on every hub. The chunks of a message,
and those of a terminal's output, are searched as one text that continues the end of what went
before. Lines that end in what may become a secret are held back until more has come.
"""

from bisect import bisect_right
from collections import defaultdict
from itertools import accumulate
from typing import TypeAlias

import msgspec
from msgspec import Raw, field

from acphub.fleet.masking.secrets import MASK, Secrets, Span, merge
from acphub.protocol.framer import LineDecoder, repair, split_lines
from acphub.protocol.heads import EntryHead
from acphub.protocol.limits import KIB

#: How much earlier text a chunk is read with. An 8,192-bit RSA key takes 6.5 KB.
CONTEXT_BYTES = 16 * KIB
_MAX_TEXTS = 64
_ENDING_EVENTS = frozenset({"turn_ended", "asked"})
_MESSAGES = ("user_message_chunk", "agent_message_chunk", "agent_thought_chunk")

#: A kind of message, or the field and tool call of a terminal.
_TextId: TypeAlias = str | tuple[str, str]


class _Piece(msgspec.Struct, gc=False):
    text: str = ""
    data: str = ""


class _Meta(msgspec.Struct, gc=False):
    terminal_output: _Piece | None = None
    terminal_output_delta: _Piece | None = None


class _Update(msgspec.Struct, gc=False, rename="camel"):
    session_update: str
    content: _Piece | list[Raw] | None = None
    tool_call_id: str = ""
    status: str | None = None
    meta: _Meta | None = field(default=None, name="_meta")


_lines: LineDecoder[EntryHead[_Update]] = LineDecoder(EntryHead[_Update])
_decode_fields = msgspec.json.Decoder(dict[str, Raw]).decode


class _Text:
    """One text's pieces in a batch, and the line of each. None is a point where the text ends."""

    def __init__(self) -> None:
        self.numbers: list[int] = []
        self.pieces: list[str | None] = []

    def add(self, number: int, piece: str | None) -> None:
        self.numbers.append(number)
        self.pieces.append(piece)

    def encoded(self, count: int | None = None) -> bytes:
        """The first `count` pieces as JSON text. No rule reads past the raw newline of an end."""
        pieces = self.pieces[:count]
        parts, start = [], 0
        for _ in range(pieces.count(None)):
            end = pieces.index(None, start)
            parts.append(_escaped("".join(pieces[start:end])))  # type: ignore[arg-type]
            start = end + 1
        return b"\n".join([*parts, _escaped("".join(pieces[start:]))])  # type: ignore[arg-type]

    def offsets(self, first: int) -> list[int]:
        """Where each piece starts in the encoded text, and where the last ends."""
        sizes = (1 if piece is None else len(_escaped(piece)) for piece in self.pieces)
        return list(accumulate(sizes, initial=first))


class JournalMasker:
    """Masks one session's journal, a batch after another."""

    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self._context: dict[_TextId, bytes] = {}

    def mask(self, block: bytes, *, hold: bool) -> tuple[bytes, int]:
        """The lines of `block` that may leave, masked, and how many they are.

        The next call continues after them. Without `hold` they are all of `block`, and what may yet
        become a secret is masked as one. If nothing changes, `block` itself is returned.
        """
        lines = split_lines(block)
        texts = self._texts(lines)
        count, changed = len(lines), False
        encoded = {text_id: text.encoded() for text_id, text in texts.items()}
        for text_id, text in texts.items():
            context = self._context.get(text_id, b"")
            whole = context + encoded[text_id]
            spans, unfinished, unsettled = self._secrets.find(whole)
            if not hold:
                spans = merge(spans + unfinished)
            elif unsettled is not None:
                count = min(count, _line_at(unsettled, text, len(context)))
            spans = [span for span in spans if span[1] > len(context)]
            if spans:
                _rewrite(lines, _path(text_id), text, whole, len(context), spans)
                changed = True
        for text_id, text in texts.items():
            passed = bisect_right(text.numbers, count - 1)
            is_whole = passed == len(text.numbers)
            self._remember(text_id, encoded[text_id] if is_whole else text.encoded(passed))
        if changed or count < len(lines):
            block = b"".join(lines[:count])
        return self._secrets.mask(block), count

    def _texts(self, lines: list[bytes]) -> dict[_TextId, _Text]:
        texts: defaultdict[_TextId, _Text] = defaultdict(_Text)
        going_on = set(self._context)

        def end(text_ids: set[_TextId], number: int) -> None:
            for text_id in text_ids:
                texts[text_id].add(number, None)
            going_on.difference_update(text_ids)

        last_kind = ""
        for number, line in enumerate(_lines.decode_all(lines)):
            if type(line) is not EntryHead:
                continue
            update = line.params.update
            if update is None:
                if line.params.event and line.params.event.type in _ENDING_EVENTS:
                    end(set(going_on), number)
                    last_kind = ""
            elif type(update.content) is _Piece:
                if update.session_update != last_kind:
                    last_kind = update.session_update
                    going_on.add(last_kind)
                    message = texts[last_kind]
                message.numbers.append(number)
                message.pieces.append(update.content.text)
            elif update.tool_call_id:
                if update.session_update == "tool_call":
                    end(going_on.intersection(_MESSAGES), number)
                    last_kind = ""
                for name in _Meta.__struct_fields__:
                    terminal = (name, update.tool_call_id)
                    if output := getattr(update.meta, name, None):
                        going_on.add(terminal)
                        texts[terminal].add(number, output.data)
                    if terminal in going_on and update.status in ("completed", "failed"):
                        end({terminal}, number)
        return texts

    def _remember(self, text_id: _TextId, passed: bytes) -> None:
        context = (self._context.pop(text_id, b"") + passed[-CONTEXT_BYTES:])[-CONTEXT_BYTES:]
        if context := context.rpartition(b"\n")[2]:
            self._context[text_id] = context
        if len(self._context) > _MAX_TEXTS:
            del self._context[next(iter(self._context))]


def _escaped(text: str) -> bytes:
    return msgspec.json.encode(text)[1:-1]


def _line_at(offset: int, text: _Text, first: int) -> int:
    """The line that holds `offset` of the text, or the text's first if that is in the context."""
    return text.numbers[max(0, bisect_right(text.offsets(first), offset) - 1)]


def _path(text_id: _TextId) -> list[str]:
    inner = ["content", "text"] if isinstance(text_id, str) else ["_meta", text_id[0], "data"]
    return ["params", "update", *inner]


def _rewrite(
    lines: list[bytes], path: list[str], text: _Text, whole: bytes, first: int, spans: list[Span]
) -> None:
    """Take `spans` out of the pieces. The piece in which one starts gets the mask."""
    offsets = text.offsets(first)
    cuts: defaultdict[int, list[Span]] = defaultdict(list)
    for start, end in spans:
        index = max(0, bisect_right(offsets, start) - 1)
        while offsets[index] < end:
            if text.pieces[index]:
                cuts[index].append((start, end))
            index += 1
    for index, crossing in cuts.items():
        kept, offset = [], offsets[index]
        for start, end in crossing:
            kept += [whole[offset:start], MASK if start >= offsets[index] else b""]
            offset = end
        kept.append(whole[offset : offsets[index + 1]])
        number = text.numbers[index]
        lines[number] = _set(repair(lines[number]), path, b'"%s"' % b"".join(kept)) + b"\n"


def _set(encoded: bytes | Raw, path: list[str], value: bytes) -> bytes:
    if not path:
        return value
    fields = _decode_fields(encoded)
    fields[path[0]] = Raw(_set(fields[path[0]], path[1:], value))
    return msgspec.json.encode(fields)
