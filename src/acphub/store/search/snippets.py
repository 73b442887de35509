"""Finding a query in a passage again, to show it. The index keeps no text to do this with."""

import re
import unicodedata
from bisect import bisect_left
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


class _Folded:
    """A text without case and Latin accents, as the index has it, and the way back to the text."""

    def __init__(self, text: str) -> None:
        #: Where each letter is that folding added.
        self._added: list[int] = []
        self.text = (text if text.isascii() else re.sub(_FOLDABLE, self._fold, text)).lower()

    def offset(self, at: int) -> int:
        return at - bisect_left(self._added, at)

    def _fold(self, found: re.Match[str]) -> str:
        letters = _folded_letter(found[0])
        start = found.start() + len(self._added)
        self._added += range(start + 1, start + len(letters))
        return letters


class Marker:
    """Makes the snippets for one query's terms."""

    def __init__(self, terms: list[Term]) -> None:
        self._patterns = [
            re.compile(r"[\W_]*".join(re.escape(_Folded(part).text) for part in term.parts))
            for term in terms
        ]
        self._terms = terms

    def snippet(self, passage: str) -> Snippet:
        """One line from where the most terms are close together."""
        text = readable(passage)
        matches = sorted(self._candidates(text))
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

    def _candidates(self, text: str) -> Iterator[_Match]:
        """The matches around those of the rarest term. A common one has thousands elsewhere."""
        folded = _Folded(text)
        counts = [len(pattern.findall(folded.text)) for pattern in self._patterns]
        terms = sorted(filter(counts.__getitem__, range(len(counts))), key=counts.__getitem__)
        whole = [(0, len(folded.text))]
        for number, rarest in enumerate(terms):
            found = self._matches(text, folded, rarest, whole)
            if anchors := [*(found if terms[number + 1 :] else islice(found, _MAX_MATCHES))]:
                yield from anchors
                around = _surroundings(anchors, len(folded.text) - len(text))
                for term in terms[number + 1 :]:
                    yield from self._matches(text, folded, term, around)
                return

    def _matches(
        self, text: str, folded: _Folded, term: int, ranges: list[tuple[int, int]]
    ) -> Iterator[_Match]:
        prefix = self._terms[term].prefix
        for stretch in ranges:
            for found in self._patterns[term].finditer(folded.text, *stretch):
                start, end = map(folded.offset, found.span())
                if _is_edge(text, start) and (prefix or _is_edge(text, end)):
                    yield _Match(start, _end_of_word(text, end) if prefix else end, term)


def _surroundings(matches: list[_Match], slack: int) -> list[tuple[int, int]]:
    """Ranges that do not overlap. Folding moves a letter on by up to `slack`."""
    ranges: list[tuple[int, int]] = []
    for match in matches:
        start = max(match.start - _WIDTH, 0)
        if ranges and start <= ranges[-1][1]:
            start = ranges.pop()[0]
        ranges.append((start, match.end + _WIDTH + slack))
    return ranges


def _neighbourhoods(matches: list[_Match]) -> Iterator[list[_Match]]:
    """Up to each match, the last match of every term that would be in view with it."""
    last: dict[int, _Match] = {}
    for match in matches:
        last.pop(match.term, None)
        last[match.term] = match
        earliest = min(match.end - _WIDTH + _LEAD, match.start)
        yield [each for each in last.values() if each.start >= earliest]


def _closeness(matches: list[_Match]) -> tuple[int, int]:
    return len(matches), matches[0].start - matches[-1].start


def _is_edge(text: str, at: int) -> bool:
    return at == 0 or _end_of_word(text, at - 1) <= at or HUMP.match(text, at) is not None


def _end_of_word(text: str, at: int) -> int:
    rest = re.compile(_REST_OF_WORD).match(text, at)
    return rest.end() if rest else at


@lru_cache(maxsize=4096)
def _folded_letter(letter: str) -> str:
    folded = unicodedata.normalize("NFD", letter.casefold())
    if folded[0].isascii():
        return folded.encode("ascii", "ignore").decode()
    return letter.casefold()
