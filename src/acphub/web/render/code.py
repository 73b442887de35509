"""Source code and terminal output as HTML."""

import re
from functools import cache, lru_cache
from html import escape
from itertools import groupby

from pygments.lexer import Lexer
from pygments.lexers import get_all_lexers, get_lexer_by_name
from pygments.token import Token, _TokenType

from acphub.protocol.text import printable
from acphub.web.render.deadline import TooSlow, deadline

# Few classes, so that neighbouring tokens merge and the page holds fewer nodes.
_CLASSES = {
    Token.Comment: "c",
    Token.Keyword: "k",
    Token.Keyword.Constant: "n",
    Token.Operator.Word: "k",
    Token.String: "s",
    Token.Number: "n",
    Token.Name.Function: "f",
    Token.Name.Class: "f",
    Token.Name.Decorator: "f",
    Token.Name.Attribute: "f",
    Token.Name.Builtin: "b",
    Token.Name.Tag: "b",
    Token.Generic.Inserted: "s",
    Token.Generic.Deleted: "d",
    Token.Generic.Heading: "f",
    Token.Generic.Subheading: "f",
    Token.Generic.Prompt: "c",
}
# Commands to the terminal itself, such as a window title or a link.
_OPERATING_SYSTEM_COMMAND = re.compile(r"\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)")


def text_html(text: str) -> str:
    """Text in which nothing is markup and no control character hides."""
    return escape(printable(text))


@lru_cache(maxsize=1)  # A short diff is its own preview, and so is asked for twice in a row.
def highlight(source: str, language: str) -> str:
    """`source` with spans for its tokens. No span crosses a line end."""
    source = printable(source)
    lexer = _lexer(language.lower())
    if lexer is None:
        return escape(source)
    try:
        with deadline():
            tokens = [(_class_of(kind), text) for kind, text in lexer.get_tokens(source)]
    except TooSlow:
        return escape(source)
    runs = [(name, "".join(t[1] for t in run)) for name, run in groupby(tokens, lambda t: t[0])]
    # Some lexers drop or add text, and the page must show what the agent wrote.
    if "".join(text for _, text in runs) != source:
        return escape(source)
    return "".join(_span(name, text) for name, text in runs)


def lines_html(lines: list[str], language: str) -> str:
    """An element with a child for each line."""
    source = "\n".join(map(printable, lines))
    spans = (f"<span>{line}</span>" for line in highlight(source, language).split("\n"))
    return f"<div>{''.join(spans)}</div>"


def terminal_html(output: str) -> str:
    """Output as a terminal would leave it: in colour, with rewritten lines as they ended."""
    output = output.replace("\r\n", "\n")
    if "\r" in output:
        output = "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in output.split("\n"))
    if "\x1b" not in output:
        return text_html(output)
    from rich.ansi import AnsiDecoder
    from rich.color import ColorSystem
    from rich.style import Style

    decoder, lines = AnsiDecoder(), []
    for line in _OPERATING_SYSTEM_COMMAND.sub("", output).split("\n"):
        styled, html, done = decoder.decode_line(line), [], 0
        for start, end, style in styled.spans:
            assert isinstance(style, Style)
            colour = style.color.downgrade(ColorSystem.STANDARD).number if style.color else None
            names = [f"a{colour % 8}"] if colour is not None else []
            names += ["bold"] * bool(style.bold) + ["dim"] * bool(style.dim)
            html.append(text_html(styled.plain[done:start]))
            html.append(_span(" ".join(names), printable(styled.plain[start:end])))
            done = end
        lines.append("".join(html) + text_html(styled.plain[done:]))
    return "\n".join(lines)


def _span(name: str, text: str) -> str:
    if not name:
        return escape(text)
    lines = escape(text).split("\n")
    return "\n".join(f'<span class="{name}">{line}</span>' if line else "" for line in lines)


@cache
def _class_of(kind: _TokenType) -> str:
    return _CLASSES.get(kind) or (_class_of(kind.parent) if kind.parent else "")


@cache
def _aliases() -> dict[str, str]:
    """A lexer's name for each language name and file extension."""
    lexers = [(names, files) for _, names, files, _ in get_all_lexers(plugins=False) if names]
    extensions = {file[2:]: names[0] for names, files in reversed(lexers) for file in files}
    return extensions | {name: names[0] for names, _ in lexers for name in names}


@lru_cache(maxsize=64)
def _lexer(language: str) -> Lexer | None:
    name = _aliases().get(language) if language else None
    return get_lexer_by_name(name, stripnl=False, ensurenl=False) if name else None
