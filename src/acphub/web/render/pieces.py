"""Bodies as lists of short pieces, each rendered only when somebody looks at it."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from html import escape
from typing import NamedTuple

from acphub.conversation.describe import block_text
from acphub.conversation.diff import DiffLine
from acphub.conversation.whole import content_size
from acphub.protocol.limits import MIB
from acphub.protocol.updates import ContentBlock
from acphub.web.render.code import highlight, terminal_html, text_html
from acphub.web.render.markdown import link_start, section_html
from acphub.web.render.splitter import HARD_LIMIT, Section, Splitter, line_cut

#: In base64. A piece has to fit in one message to the page.
MAX_MEDIA_CHARACTERS = 12 * MIB
DIFF_LINES = 100
#: A longer line goes on in further rows.
DIFF_ROW_CHARACTERS = 2000

# No SVG, which is a document with scripts once it is opened on its own.
_MEDIA_TYPE = re.compile(r"image/(png|jpeg|gif|webp|avif)|audio/[a-z0-9.+-]+")
_BASE64 = re.compile(r"[A-Za-z0-9+/=\s]+")
_DIFF_TAGS = {"+": "ins", "-": "del", " ": "span"}


class Piece(NamedTuple):
    #: About how many characters it shows.
    size: int
    render: Callable[[], str]
    #: Its plain text, to find a search hit in.
    text: str = ""
    section: Section | None = None

    def html(self) -> str:
        return f'<div class="piece">{self.render()}</div>'


def fixed(html: str) -> Piece:
    return Piece(len(html), lambda: html)


def label(text: str) -> Piece:
    return fixed(f'<p class="label">{text_html(text[:HARD_LIMIT])}</p>')


def markdown_piece(section: Section) -> Piece:
    return Piece(len(section.text), partial(section_html, section), section.text, section)


def plain_piece(section: Section) -> Piece:
    text = section.text
    return Piece(len(text), lambda: f'<p class="plain">{text_html(text)}</p>', text)


def markdown_pieces(text: str) -> list[Piece]:
    splitter = Splitter()
    return [markdown_piece(section) for section in [*splitter.feed(text), splitter.tail]]


def output_pieces(text: str, language: str = "") -> Iterator[Piece]:
    """Preformatted text: source code if there is a language, else terminal output."""
    start = 0
    while start < len(text):
        end = line_cut(text, start)
        lines = text[start:end]
        yield Piece(len(lines), partial(output_html, lines, language), lines)
        start = end


def output_html(text: str, language: str = "") -> str:
    html = highlight(text, language) if language else terminal_html(text)
    return f'<pre class="output"><code>{html}</code></pre>'


def diff_pieces(lines: Sequence[DiffLine], language: str) -> Iterator[Piece]:
    def piece(part: list[DiffLine]) -> Piece:
        text = "\n".join(line.text for line in part)
        return Piece(len(text), partial(diff_html, part, language), text)

    part: list[DiffLine] = []
    size = 0
    for row in diff_rows(lines):
        part.append(row)
        size += len(row.text)
        if len(part) == DIFF_LINES or size > 2 * HARD_LIMIT:
            yield piece(part)
            part, size = [], 0
    if part:
        yield piece(part)


def diff_rows(lines: Sequence[DiffLine]) -> Iterator[DiffLine]:
    for line in lines:
        text = line.text.removesuffix("\r")
        for start in range(0, len(text) or 1, DIFF_ROW_CHARACTERS):
            row = line._replace(text=text[start : start + DIFF_ROW_CHARACTERS])
            yield row._replace(old_number=None, new_number=None) if start else row


def row_count(line: DiffLine) -> int:
    return -(-len(line.text.removesuffix("\r")) // DIFF_ROW_CHARACTERS) or 1


def diff_html(lines: Sequence[DiffLine], language: str) -> str:
    source = "\n".join(line.text if line.mark in _DIFF_TAGS else "" for line in lines)
    rows = []
    for line, html in zip(lines, highlight(source, language).split("\n"), strict=True):
        if tag := _DIFF_TAGS.get(line.mark):
            number = line.new_number or line.old_number or ""
            rows.append(f'<{tag} data-line="{number}">{html}\n</{tag}>')
        else:
            rows.append(f'<span class="hunk">{escape(line.text.strip())}\n</span>')
    return f'<pre class="diff"><code>{"".join(rows)}</code></pre>'


def block_pieces(block: ContentBlock) -> list[Piece]:
    """A block that is not plain text: an image, a sound, a link or an attached file."""
    resource = block.resource or {}
    data, media_type = (
        block.data or resource.get("blob"),
        block.mime_type or resource.get("mimeType"),
    )
    if isinstance(data, str) and _MEDIA_TYPE.fullmatch(str(media_type)):
        return [Piece(content_size(block), partial(_media_html, str(media_type), data))]
    uri = str(block.uri or resource.get("uri") or "")[:HARD_LIMIT]
    name = (block.name or uri or block_text(block))[:200]
    chip = fixed(f'<p class="attachment">{link_start(uri)}{text_html(name)}</a></p>')
    text = resource.get("text")
    return [chip, *output_pieces(text)] if isinstance(text, str) else [chip]


def _media_html(media_type: str, data: str) -> str:
    if len(data) > MAX_MEDIA_CHARACTERS or not _BASE64.fullmatch(data):
        return f'<p class="attachment">{media_type}, too large or damaged to show</p>'
    source = f"data:{media_type};base64,{data}"
    if media_type.startswith("audio"):
        return f'<audio controls src="{source}"></audio>'
    return (
        f'<img alt="An image in the conversation" tabindex="0" data-action="zoom" src="{source}">'
    )
