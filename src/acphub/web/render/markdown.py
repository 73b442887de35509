"""Markdown as HTML with no raw HTML, no remote images and safe links only."""

import re
from collections.abc import Sequence
from html import escape
from urllib.parse import unquote

from markdown_it import MarkdownIt
from markdown_it.renderer import RendererHTML
from markdown_it.token import Token
from markdown_it.utils import EnvType, OptionsDict

from acphub.web.render.code import highlight
from acphub.web.render.splitter import Section, split_at_closing

_SAFE_URL = re.compile(r"https?://|mailto:", re.I)
_TASK = re.compile(r"<li>(\n<p>)?\[([ xX])\] ")


def link_start(url: str) -> str:
    """An opening `a` tag. Any target but the web and mail is only named, in a tooltip."""
    if _SAFE_URL.match(url):
        return f'<a href="{escape(url)}" target="_blank" rel="noopener noreferrer">'
    return f'<a title="{escape(unquote(url))}">'


def code_block(source: str, language: str, *, continued: bool = False) -> str:
    html = highlight(source, language)
    if continued:
        return f'<div class="code continued"><pre><code>{html}</code></pre></div>'
    return (
        f'<div class="code"><div class="code-bar"><span>{escape(language[:40])}</span>'
        '<button type="button" data-action="copy-code">Copy</button></div>'
        f"<pre><code>{html}</code></pre></div>"
    )


def section_html(section: Section) -> str:
    text, fence, table_head = section
    if fence is None:
        return _markdown(table_head + text)
    source, rest = split_at_closing(text, fence)
    return code_block(source, fence.language, continued=True) + _markdown(rest)


def _markdown(text: str) -> str:
    def task(item: re.Match[str]) -> str:
        state = 'aria-label="To do"' if item[2] == " " else 'aria-label="Done" checked'
        return f'<li class="task">{item[1] or ""}<input type="checkbox" disabled {state}> '

    return _TASK.sub(task, _parser.render(text))


class _Renderer(RendererHTML):
    def fence(self, tokens: Sequence[Token], idx: int, options: OptionsDict, env: EnvType) -> str:
        return code_block(tokens[idx].content, "".join(tokens[idx].info.split()[:1]))

    code_block = fence

    def link_open(self, tokens: Sequence[Token], idx: int, *_: object) -> str:
        return link_start(str(tokens[idx].attrGet("href")))

    def image(self, tokens: Sequence[Token], idx: int, options: OptionsDict, env: EnvType) -> str:
        label = escape(tokens[idx].content or "untitled")
        return f"{link_start(str(tokens[idx].attrGet('src')))}Image: {label}</a>"

    def table_open(self, *_: object) -> str:
        return '<div class="table"><table>'

    def table_close(self, *_: object) -> str:
        return "</table></div>"

    def td_open(self, tokens: Sequence[Token], idx: int, *_: object) -> str:
        # The page's policy forbids style attributes.
        side = str(tokens[idx].attrGet("style") or "").removeprefix("text-align:")
        return f'<{tokens[idx].tag} class="{side}">' if side else f"<{tokens[idx].tag}>"

    th_open = td_open


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return True  # `link_start` decides, so that a link to a file still shows as its label.


_parser = _Parser("gfm-like", {"html": False, "breaks": True}, renderer_cls=_Renderer)
assert _parser.linkify is not None
# `setup.py` and `main.rs` are files far more often than sites.
_parser.linkify.set({"fuzzy_link": False, "fuzzy_email": False})
