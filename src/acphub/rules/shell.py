"""Finding the commands in a line of bash.

tree-sitter's grammar misses some of what bash does: backticks in a heredoc or in `${x:-…}`, brace
expansion, a word that goes on after a backslash and a newline. So a line counts as plain only if
every node is of a known kind, and every character is in a literal word, an operator or a blank.
"""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from acphub.rules.words import literal

#: A longer line is not read. Recovering from errors takes more than linear time.
MAX_CHARACTERS = 4096

_GROUPS = frozenset({"program", "list", "pipeline", "redirected_statement"})
_OPERATORS = frozenset({"&&", "||", ";", "|"})
_REDIRECTS = frozenset({"file_redirect", "heredoc_redirect", "herestring_redirect"})
_HARMLESS_REDIRECT = re.compile(r"[12]?>&[12]|[12]?> ?/dev/null|< ?/dev/null")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")
_NOT_ASCII = re.compile(r"[^\x00-\x7f]")

_parser = Parser(Language(tree_sitter_bash.language()))


class Line(NamedTuple):
    #: The words of each simple command, however deep. None stands for a word that is not literal.
    commands: list[tuple[str | None, ...]]
    #: The line runs these commands with these words, and does nothing else.
    is_plain: bool


def read_line(text: str) -> Line:
    if len(text) > MAX_CHARACTERS:
        return Line([], False)
    # One byte for each character, so that a node's offsets are those of `text`.
    root = _parser.parse(_NOT_ASCII.sub("x", text).encode()).root_node
    nodes = list(_descendants(root))
    commands = [_words(node, text) for node in nodes if node.type == "command"]
    is_plain = (
        bool(commands)
        and not root.has_error
        and not _CONTROL.search(text)
        and _is_plain(root, text)
    )
    return Line(commands, is_plain)


def _descendants(root: Node, *, only_groups: bool = False) -> Iterator[Node]:
    """In the order of the text. A loop, since nesting has no limit."""
    stack = [root]
    while stack:
        yield (node := stack.pop())
        if not only_groups or node.type in _GROUPS:
            stack += reversed(node.children)


def _words(command: Node, text: str) -> tuple[str | None, ...]:
    return tuple(
        literal(text[part.start_byte : part.end_byte])
        for part in command.children
        if part.type != "variable_assignment" and part.type not in _REDIRECTS
    )


def _is_plain(root: Node, text: str) -> bool:
    pieces = [it for it in _descendants(root, only_groups=True) if it.type not in _GROUPS]
    if (text[: pieces[0].start_byte] + text[pieces[-1].end_byte :]).strip(" \t\n"):
        return False
    return all(_is_plain_piece(piece, text) for piece in pieces) and all(
        _are_apart(first, second, text) for first, second in pairwise(pieces)
    )


def _is_plain_piece(piece: Node, text: str) -> bool:
    if piece.type != "command":
        return piece.type in _OPERATORS or _is_harmless_redirect(piece, text)
    parts = piece.children
    return (
        parts[0].type == "command_name"
        and not re.match(r"\w+\+?=", text[piece.start_byte : piece.end_byte])
        and all(literal(text[part.start_byte : part.end_byte]) is not None for part in parts)
        and all(_is_blank(_between(first, second, text)) for first, second in pairwise(parts))
    )


def _is_harmless_redirect(node: Node, text: str) -> bool:
    written = text[node.start_byte : node.end_byte]
    return node.type == "file_redirect" and bool(_HARMLESS_REDIRECT.fullmatch(written))


def _are_apart(first: Node, second: Node, text: str) -> bool:
    """Whether bash, too, ends `first` where `second` is said to begin."""
    gap = _between(first, second, text)
    if gap.strip(" \t\n"):
        return False
    if first.type in _OPERATORS:
        return second.type == "command"
    return "\n" in gap if second.type == "command" else _follows(second, gap)


def _follows(node: Node, gap: str) -> bool:
    return _is_blank(gap) or (not gap and node.type in _OPERATORS)


def _between(first: Node, second: Node, text: str) -> str:
    return text[first.end_byte : second.start_byte]


def _is_blank(gap: str) -> bool:
    return bool(gap) and not gap.strip(" \t")
