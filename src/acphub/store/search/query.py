"""A person's query, as an FTS5 expression. No text is an error, and none is FTS5 syntax."""

import re
from typing import NamedTuple

from acphub.protocol.jsonrpc import Code, RpcError
from acphub.store.search.words import readable, spaced, split_humps

MAX_QUERY_CHARACTERS = 1000
# A shorter prefix would merge the lists of most words in the index.
_MIN_PREFIX = 3

_TERM = re.compile(r'["“”„](?P<phrase>[^"“”„]*)["“”„]?(?P<star>\*)?|(?P<word>\S+)')
_TOKEN = re.compile(r"[^\W_]+")


class Term(NamedTuple):
    """A word, a path or a phrase: tokens that must follow one another."""

    tokens: tuple[str, ...]
    #: The same, with camelCase taken apart.
    parts: tuple[str, ...]
    quoted: bool
    prefix: bool

    def expression(self) -> str:
        forms = dict.fromkeys([self.tokens, self.parts])
        return f"({' OR '.join(_phrase(form, self.prefix) for form in forms)})"


def parse(query: str) -> list[Term]:
    """The terms of `query`, all of which must match. Raises `RpcError` if it is too long."""
    if len(query) > MAX_QUERY_CHARACTERS:
        raise RpcError(
            Code.INVALID_PARAMS,
            f"The query has {len(query):,} characters, and the limit is "
            f"{MAX_QUERY_CHARACTERS:,}. Search for a part of it.",
            reason="limit",
        )
    terms = []
    for found in _TERM.finditer(readable(query)):
        text = spaced(found["word"] or found["phrase"])
        if tokens := tuple(_TOKEN.findall(text)):
            parts = tuple(_TOKEN.findall(split_humps(text)))
            terms.append(Term(tokens, parts, not found["word"], found[0].endswith("*")))
    return list(dict.fromkeys(terms))


def loosened(terms: list[Term]) -> list[Term]:
    """The terms with each unquoted one taken as the start of a word."""
    return [term if term.quoted else term._replace(prefix=True) for term in terms]


def expression(terms: list[Term]) -> str:
    every = " AND ".join(term.expression() for term in terms)
    if len(terms) == 1:
        return every
    # This adds no match, but BM25 then ranks the words side by side above the words apart.
    together = _phrase(tuple(token for term in terms for token in term.tokens), False)
    return f"({every}) OR {together}"


def _phrase(tokens: tuple[str, ...], prefix: bool) -> str:
    star = "*" if prefix and len(tokens[-1]) >= _MIN_PREFIX else ""
    return f'"{" ".join(tokens).casefold()}"{star}'
