"""Finding and masking secrets in encoded JSON.

Hyperscan finds the few places where a rule may apply, at gigabytes a second, and `re` then looks at
each of them.
"""

import re
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeAlias, TypeVar

import hyperscan
import msgspec

from acphub.fleet.masking.fingerprints import Fingerprint
from acphub.fleet.masking.secret_rules import RULES, Rule, exact

T = TypeVar("T")
Span: TypeAlias = tuple[int, int]
#: Where a trigger starts, and its number.
_Hit: TypeAlias = tuple[int, int]
_Match: TypeAlias = tuple[Rule, re.Match[bytes]]

MASK = b"[masked]"

# The next secret's lead may be the end of this one, as in `token=abc12345/token = abc12345`.
_LONGEST_LEAD = 64

# Some encoders write `/`, `=`, `+` or `&` as escapes, behind which a secret would go unseen.
_NEEDLESS_ESCAPE = rb"\\(?:/|u00[2-7][0-9a-fA-F])"
# How a string ends that was shortened, such as a title. The cut may go through a secret.
_CUT = rb'(?:\xe2\x80\xa6|\\u2026|\.\.\.)"'
_LONGEST_CUT_SECRET = 1024
_ESCAPES = re.compile(rb"\\\\|" + _NEEDLESS_ESCAPE)
_OPEN_ESCAPE = re.compile(rb"(?<!\\)(?:\\\\)*+(\\(?:u[0-9a-fA-F]{0,3})?)\Z")
_BLOCK_LINE = re.compile(
    rb"\\u....|\\.|((?=[a-z0-9+/]*+[A-Z=])[A-Za-z0-9+/=]{4,}+(?!\":)|[A-Za-z0-9+/]{40,}+)"
    rb"|[A-Za-z0-9+/=]++"
)


class Found(NamedTuple):
    secrets: list[Span]
    #: What more text could turn into a secret, and where the text stops being settled.
    unfinished: list[Span]
    unsettled: int | None


class Secrets:
    """The rules, plus some exact values. Any thread may mask."""

    def __init__(self, known: Iterable[Fingerprint] = ()) -> None:
        self._exact: dict[Fingerprint, Rule] = {}
        self.know(known)

    def know(self, values: Iterable[Fingerprint]) -> None:
        """From now on, these are the exact values."""
        self._exact = {value: self._exact.get(value) or exact(value) for value in values}
        self._scanner = _Scanner([*RULES, *self._exact.values()])

    def mask(self, data: bytes) -> bytes:
        """`data`, which is JSON, without its secrets. With none, it is the same object."""
        return self._scanner.mask(data)

    def mask_value(self, value: T) -> T:
        """A JSON value, or a struct, without its secrets."""
        encoded = msgspec.json.encode(value)
        masked = self.mask(encoded)
        return value if masked is encoded else msgspec.json.decode(masked, type=type(value))

    def find(self, text: bytes) -> Found:
        """The secrets in a text that may go on."""
        return self._scanner.find(text)


class _Scanner:
    def __init__(self, rules: list[Rule]) -> None:
        self.rules = rules
        groups = [*(rule.triggers for rule in rules), [_NEEDLESS_ESCAPE], [_CUT]]
        self._triggers = hyperscan.Database()
        self._triggers.compile(
            expressions=[trigger for group in groups for trigger in group],
            ids=[number for number, group in enumerate(groups) for _ in group],
            flags=hyperscan.HS_FLAG_SOM_LEFTMOST,
        )
        self._local = threading.local()

    def mask(self, data: bytes) -> bytes:
        hits = self._scan(data)
        plain = self._unescape(data, hits)
        if plain is not data:
            hits = self._scan(plain)
        spans = merge([*self._whole(plain, hits), *self._cut_short(plain, hits)])
        return replace(plain, spans) if spans else data

    def find(self, text: bytes) -> Found:
        hits = self._scan(text)
        at_end = self._unfinished(text, hits, len(text))
        return Found(
            self._whole(text, hits),
            [span for rule, match in at_end for span in _spans(rule, match)],
            min((match.start(1) for _, match in at_end), default=None),
        )

    def _scan(self, data: bytes) -> list[_Hit]:
        if not hasattr(self._local, "scratch"):
            self._local.scratch = hyperscan.Scratch(self._triggers)
        hits: set[_Hit] = set()
        self._triggers.scan(
            data,
            match_event_handler=lambda number, start, *_: hits.add((start, number)),
            scratch=self._local.scratch,
        )
        return sorted(hits)

    def _unescape(self, data: bytes, hits: list[_Hit]) -> bytes:
        escape = len(self.rules)
        if any(number == escape and _open_escape(data, start) is None for start, number in hits):
            return unescape(data)
        return data

    def _whole(self, data: bytes, hits: list[_Hit]) -> list[Span]:
        return merge(
            span
            for rule, match in self._matches(data, hits, len(data), lambda rule: rule.whole)
            if match[2] is not None and (rule.confirms is None or rule.confirms(match[1]))
            for span in _spans(rule, match)
        )

    def _cut_short(self, data: bytes, hits: list[_Hit]) -> Iterator[Span]:
        first = 0
        for index, (end, number) in enumerate(hits):
            if number == len(self.rules) + 1:
                near = [hit for hit in hits[first:index] if hit[0] > end - _LONGEST_CUT_SECRET]
                first = index
                for rule, match in self._unfinished(data, near, end):
                    yield from _spans(rule, match)

    def _unfinished(self, data: bytes, hits: list[_Hit], end: int) -> list[_Match]:
        matches = self._matches(data, hits, end, lambda rule: rule.unfinished)
        return [(rule, match) for rule, match in matches if match.start(1) < match.end() == end]

    def _matches(
        self, data: bytes, hits: list[_Hit], end: int, pattern: Callable[[Rule], re.Pattern[bytes]]
    ) -> Iterator[_Match]:
        # Without this, a long value full of triggers would be read once for each of them.
        read_up_to = [0] * len(self.rules)
        for start, number in hits:
            if number >= len(self.rules) or start < read_up_to[number]:
                continue
            rule = self.rules[number]
            if match := pattern(rule).match(data, start, end):
                read_up_to[number] = 0 if rule.confirms else match.end() - _LONGEST_LEAD
                yield rule, match


def unescape(data: bytes) -> bytes:
    """The same JSON, with printable ASCII written as itself."""
    return _ESCAPES.sub(_plain, data)


def merge(spans: Iterable[Span]) -> list[Span]:
    """The same bytes as `spans` cover, in order and with no overlap."""
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        else:
            merged.append((start, end))
    return merged


def replace(data: bytes, spans: list[Span]) -> bytes:
    """`data` with the mask in place of each of the ordered `spans`."""
    edges = [0, *(edge for span in spans for edge in span), len(data)]
    view = memoryview(data)
    return MASK.join([view[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)])


def _plain(escape: re.Match[bytes]) -> bytes:
    return msgspec.json.encode(msgspec.json.decode(b'"%s"' % escape[0]))[1:-1]


def _open_escape(data: bytes, offset: int) -> int | None:
    """Where the escape starts that `offset` is inside of, if there is one."""
    start = max(0, offset - 6)
    while start and data[start] == ord("\\"):
        start -= 1
    match = _OPEN_ESCAPE.search(data, start, offset)
    return match.start(1) if match else None


def _spans(rule: Rule, match: re.Match[bytes]) -> Iterator[Span]:
    start, end = match.span(1)
    if rule.is_block:
        yield from (run.span() for run in _BLOCK_LINE.finditer(match.string, start, end) if run[1])
    else:
        escape = _open_escape(match.string, start)
        yield (start if escape is None else escape, end)
