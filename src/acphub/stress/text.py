"""Text for payloads: seeded, so that the agent and whoever checks it make the same bytes.

It reads like source code, and compresses about as well: identifiers, indentation, quotes,
backslashes and some non-ASCII. One repeated letter would flatter every parser and compressor.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator
from functools import cache
from itertools import accumulate, cycle, islice
from random import Random
from typing import Literal, TypeAlias

import msgspec

Script: TypeAlias = Literal["source", "ascii", "cjk"]

# Far more than any batch that a relay compresses, so that no batch holds a line twice.
_CORPUS_LINES = 80_000
_TOKEN_LINES = 2_000

_WORDS = """
account adapter address amount archive balance batch branch budget buffer cache channel charge
client column commit config count cursor customer deadline delta digest discount draft entry error
event export field filter format handler header index invoice item label ledger length limit line
locale manifest margin message metric module offset option order owner packet parser payload period
policy price queue quota range reader receipt record refund region report request result retry route
sample schema scope segment sender series shard signal source status stream summary table target
tax tenant ticket timeout token total update value vendor version window worker writer
"""
_PHRASES = {
    "source": (
        "naïve café",
        "Größe prüfen",
        "合計を確認",
        "ошибка",
        "→ ✓",
        "🚀 ready",
        "as before",
    ),
    "ascii": ("as before", "see below", "not reached", "rounded down", "keep in order"),
}
_STATEMENTS = (
    "def {a}_{b}({c}, {d}=None):",
    "    {a}_{b} = {c}.get_{d}({n})",
    '    if {a}["{b}"] > {n} and not {c}.{d}:',
    '        raise ValueError(f"bad {a}: {{{b}!r}} ({phrase})")',
    "    for {a} in sorted({b}_{c}, key=lambda x: x.{d}):",
    '        log.debug("{a}=%s\\t{b}=%s\\n", {c}, {d})',
    "\treturn {a}.{b} * {n} + {c}_{d}",
    '    {a} = re.compile(r"^{b}\\s+(\\d{{{n}}})\\.{c}$")',
    "    # The {a} of each {b} is its {c}: {phrase}",
    "src/{a}/{b}_{c}.py:{n}: {d} passed",
    "    assert {a}_{b}({n}) == {c}.{d}",
    "",
)


def lines(script: Script = "source") -> Iterator[str]:
    """The same endless lines on every call, each with its newline."""
    random = Random(7)
    words = _WORDS.split()
    while script == "cjk":
        han = (chr(0x4E00 + int(random.random() ** 3 * 3000)) for _ in range(24))
        yield "{}{}{}{}{}の{}{}{}{}を{}{}{}{}{}{}，{}{}{}{}{}{}{}{}{}。\n".format(*han)
    while True:
        a, b, c, d = random.choices(words, k=4)
        number, phrase = random.getrandbits(12), random.choice(_PHRASES[script])
        yield random.choice(_STATEMENTS).format(a=a, b=b, c=c, d=d, n=number, phrase=phrase) + "\n"


def tokens(script: Script = "source") -> Iterator[str]:
    """Endless pieces of `lines`, of the size that a model streams."""
    piece = re.compile(r"(?s).{1,3}" if script == "cjk" else r"\s*\S{1,12}|\s+")
    return cycle(
        token for line in islice(lines(script), _TOKEN_LINES) for token in piece.findall(line)
    )


@cache
def _corpus(script: Script) -> tuple[bytes, list[int]]:
    escaped = [msgspec.json.encode(line)[1:-1] for line in islice(lines(script), _CORPUS_LINES)]
    return b"".join(escaped), list(accumulate(map(len, escaped)))


class Passages:
    """Long texts as ready JSON strings, each going on where the last one ended."""

    def __init__(self, script: Script = "source") -> None:
        self._text, self._line_ends = _corpus(script)
        self._offset = 0

    def take(self, size: int) -> msgspec.Raw:
        """Whole lines that make `size` bytes of JSON, or up to one line more."""
        laps, reach = divmod(self._offset + size, len(self._text))
        start, end = self._offset, self._line_ends[bisect_left(self._line_ends, reach)]
        self._offset = end
        text = memoryview(self._text)
        parts = [text[start:], *[text] * (laps - 1), text[:end]] if laps else [text[start:end]]
        return msgspec.Raw(b"".join([b'"', *parts, b'"']))
