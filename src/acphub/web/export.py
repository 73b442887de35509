"""A session as one HTML file that needs no script and no network."""

import base64
import hashlib
from collections.abc import Iterable, Iterator
from importlib.resources import files

from acphub.conversation.whole import whole_items
from acphub.protocol.messages import Entry
from acphub.protocol.rows import Row
from acphub.web.render.cards import Card
from acphub.web.render.code import text_html

_STYLE_SHEETS = ("theme.css", "icons.css", "cards.css", "prose.css", "export.css")


def render_html(row: Row, batches: Iterable[Iterable[Entry | None]]) -> Iterator[str]:
    """The page in parts, for a whole journal's entries. Memory does not grow with the session."""
    folder = files(__package__) / "static" / "styles"
    style = "".join((folder / name).read_text("utf-8") for name in _STYLE_SHEETS)
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    policy = (
        f"default-src 'none'; style-src 'sha256-{digest}'; img-src data:; media-src data:; "
        "base-uri 'none'; form-action 'none'"
    )
    title = text_html(row.name or row.title or row.session_id)
    facts = filter(None, [row.agent, row.cwd, (row.created_at or "")[:10], row.session_id])
    yield (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{title}</title><style>{style}</style></head>\n"
        f"<body><header><h1>{title}</h1><p>{text_html(' · '.join(facts))}</p></header>\n"
        '<main class="cards">\n'
    )
    for whole in whole_items(batches):
        card = Card(whole.item, whole.position)
        for content in whole.content():
            card.append(content)
        card.ended = True
        before, after = card.frame()
        yield before
        yield from (piece.html() for piece in card.body())
        yield after + "\n"
    yield "</main></body></html>\n"
