"""Finding a query in a passage again, to show it. The index keeps no text to do this with."""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from acphub.store.search.query import Term
from acphub.store.search.words import HUMP, UNSPACED, readable

_WIDTH = 200
_LEAD = 50
_MAX_MATCHES = 100

_FOLDABLE = f"[^\x00-\x7f{UNSPACED}]"
_REST_OF_WORD = rf"[^\W_{UNSPACED}]{{0,40}}"
_SPACES = re.compile(r"\s+")


class Snippet(NamedTuple):
    text: str
    marks: list[tuple[int, int]]
    #: Where the first marked match is in the passage.
    offset: int


class _Match(NamedTuple):
    start: int
    end: int
    term: int


class Marker:
    def __init__(self, terms: list[Term]) -> None:
        self._patterns = [
            (re.compile(r"[\W_]*".join(re.escape(_folded(p)) for p in term.parts)), term.prefix)
            for term in terms
        ]

    def snippet(self, passage: str) -> Snippet:
        """One line from where the most terms are close together."""
        text = readable(passage)
        matches = sorted(self._matches(text))
        shown = max(_neighbourhoods(matches), key=_closeness, default=[])
        offset = shown[0].start if shown else 0
        start = max(offset - _LEAD, 0)
        while 0 < start < offset and not _is_edge(text, start):
            start += 1
        end = max(start + _WIDTH, shown[0].end if shown else 0)
        end = _end_of_word(text, end)

        line = "…" if text[:start].strip() else ""
        marks: list[tuple[int, int]] = []
        for match in matches:
            if start <= match.start and match.end <= end:
                gap = _SPACES.sub(" ", text[start : match.start])
                line += gap if marks else gap.lstrip()
                marked = _SPACES.sub(" ", text[match.start : match.end])
                marks.append((len(line), len(line) + len(marked)))
                line, start = line + marked, match.end
        line += _SPACES.sub(" ", text[start:end]).rstrip()
        return Snippet(line + ("…" if text[end:].strip() else ""), marks, offset)

    def _matches(self, text: str) -> Iterator[_Match]:
        folded = _folded(text)
        for term, (pattern, prefix) in enumerate(self._patterns):
            spans = (
                (start, _end_of_word(text, end) if prefix else end)
                for start, end in map(re.Match.span, pattern.finditer(folded))
                if _is_edge(text, start) and (prefix or _is_edge(text, end))
            )
            yield from (_Match(*span, term) for span in islice(spans, _MAX_MATCHES))


def _neighbourhoods(matches: list[_Match]) -> Iterator[list[_Match]]:
    """From each match on, the first match of every term that would be in view."""
    for index, first in enumerate(matches):
        near = {first.term: first}
        for match in matches[index + 1 : index + 20]:
            if match.end <= first.start + _WIDTH - _LEAD:
                near.setdefault(match.term, match)
        yield [*near.values()]


def _closeness(matches: list[_Match]) -> tuple[int, int]:
    return len(matches), matches[0].start - matches[-1].start


def _is_edge(text: str, at: int) -> bool:
    return at == 0 or _end_of_word(text, at - 1) <= at or HUMP.match(text, at) is not None


def _end_of_word(text: str, at: int) -> int:
    rest = re.compile(_REST_OF_WORD).match(text, at)
    return rest.end() if rest else at


def _folded(text: str) -> str:
    """`text` without case and Latin accents, as the tokenizer has it, and of the same length."""
    if not text.isascii():
        text = re.sub(_FOLDABLE, lambda found: _folded_letter(found[0]), text)
    return text.lower()


@lru_cache(maxsize=4096)
def _folded_letter(letter: str) -> str:
    base = unicodedata.normalize("NFD", letter)[0]
    if base.isascii():
        return base
    return letter.casefold() if len(letter.casefold()) == 1 else letter
