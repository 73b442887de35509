"""Shell words that mean the same wherever they run: no expansion of any kind applies to them."""

import re

# `~` expands at a word's start and after `=` or `:`, and zsh expands a leading `=`.
_BARE = r"[\w%+,./:@^-]|(?<=\S)=|(?<=[\w^])~"
_PART = re.compile(rf"""({_BARE})|'([^']*)'|"((?:[^"$`\\]|\\.)*)"|\\(.)""")
_WORD = re.compile(f"(?:{_PART.pattern})+")
_ESCAPE = re.compile(r"""\\([$`"\\])""")


def literal(word: str) -> str | None:
    """What the shell makes of one word, or None unless its text alone decides that."""
    if not _WORD.fullmatch(word):
        return None
    return "".join(
        bare + single + _ESCAPE.sub(r"\1", double) + escaped
        for bare, single, double, escaped in _PART.findall(word)
    )


def literals(text: str) -> tuple[str, ...] | None:
    """The words of `text`, or None if it has anything but literal words and spaces."""
    if _WORD.sub("", text).strip(" "):
        return None
    return tuple(literal(word[0]) or "" for word in _WORD.finditer(text))
