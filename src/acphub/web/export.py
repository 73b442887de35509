"""A session as one HTML file that needs no script and no network."""

import base64
import hashlib
from collections.abc import Iterable, Iterator
from html import escape
from importlib.resources import files

from acphub.conversation.items import Item, ToolCall
from acphub.conversation.whole import Batches, whole_items
from acphub.protocol.rows import Row
from acphub.web.render.cards import Card
from acphub.web.render.code import text_html

_STYLE_SHEETS = ("theme.css", "icons.css", "cards.css", "prose.css", "export.css")


def render_html(
    row: Row, batches: Batches, subagents: Iterable[tuple[Row, Batches]] = ()
) -> Iterator[str]:
    """The page in parts, for whole journals' entries. Memory does not grow with a session."""
    folder = files(__package__) / "static" / "styles"
    style = "".join((folder / name).read_text("utf-8") for name in _STYLE_SHEETS)
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    policy = (
        f"default-src 'none'; style-src 'sha256-{digest}'; img-src data:; media-src data:; "
        "base-uri 'none'; form-action 'none'"
    )
    yield (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{_title(row)}</title><style>{style}</style></head>\n<body>"
    )
    yield _header(row, "h1") + '<main class="cards">\n'
    yield from _cards(batches, "p")
    yield "</main>"
    for number, (subagent, entries) in enumerate(subagents, 1):
        yield _header(subagent, "h2", "Subagent: ") + '<section class="cards">\n'
        yield from _cards(entries, f"s{number}p")
        yield "</section>"
    yield "</body></html>\n"


def _title(row: Row) -> str:
    return text_html(row.name or row.title or row.session_id)


def _header(row: Row, tag: str, label: str = "") -> str:
    """Its id is the session's address on the page, so links to subagents work here too."""
    facts = filter(None, [row.agent, row.cwd, (row.created_at or "")[:10], row.session_id])
    return (
        f'<header id="/s/{escape(row.session_id)}"><{tag}>{label}{_title(row)}</{tag}>'
        f"<p>{text_html(' · '.join(facts))}</p></header>\n"
    )


def _cards(batches: Batches, id_prefix: str) -> Iterator[str]:
    """A call that runs too long to hold back the items after it shows where it ends."""
    running: dict[Item, Card] = {}
    for whole in whole_items(batches):
        item = whole.item
        card = running.pop(item, None) or Card(item, whole.position)
        for content in whole.content():
            card.append(content)
        if isinstance(item, ToolCall) and not (whole.ended or item.finished):
            running[item] = card
        else:
            yield from _html(card, id_prefix)
    for card in running.values():
        yield from _html(card, id_prefix)


def _html(card: Card, id_prefix: str) -> Iterator[str]:
    card.ended = True
    before, after = card.frame(id_prefix)
    yield before
    yield from (piece.html() for piece in card.body())
    yield after + "\n"
