"""What the page asks of the renderer. `web/static/types.d.ts` describes the replies."""

from typing import Annotated, TypeAlias

import msgspec

from acphub.protocol.jsonrpc import Json
from acphub.store.batches import Batch
from acphub.store.overview import Sessions as Sessions

Position = Annotated[int, msgspec.Meta(ge=0, lt=2**53)]
Words = Annotated[list[str], msgspec.Meta(max_length=32)]


class Request(msgspec.Struct, rename="camel", tag_field="view", tag=True, kw_only=True):
    session_id: str


class Window(Request):
    """Some cards: those `before` a position, from `start` on, `around` one, or else the last."""

    before: Position | None = None
    start: Position | None = None
    around: Position | None = None
    #: With `around`: show the part of the card that has the most of these words, or this piece.
    find: Words = []
    piece: Position | None = None
    #: A live window that the page has left, which can be forgotten.
    replaces: str = ""


class Next(Request):
    """What changed in a live window whose reader has got to `position`."""

    live: str
    position: Position
    #: The thoughts whose text is showing.
    unfolded: list[Position] = []


class CardRequest(Request):
    """About the card at `position`. A message or thought that has ended gives its `last` entry."""

    position: Position
    last: Position | None = None


class Card(CardRequest):
    """The card as it is now."""


class Body(CardRequest):
    """Pieces from `first` on, or the ones `before` an index, or those with `find`, or the last."""

    first: Position | None = None
    before: Position | None = None
    find: Words = []


class Text(CardRequest):
    """The source of the pieces from `first` on, to copy."""

    first: Position = 0
    #: Only that of the code fence which is open at the start of piece `first`.
    code: bool = False


class Question(Request):
    """The form for one of `_acphub/pending`."""

    ask: str
    method: str
    params: Json


class Prompt(Request):
    """The prompt of the turn that ends at `position`, to send again."""

    position: Position


class Turn(Request):
    """The number of the turn that ends at `position`."""

    position: Position


class Export(Request):
    """A part of the session as one HTML file."""

    cursor: str | None = None


class Highlight(msgspec.Struct, tag_field="view", tag=True):
    """Lines of a diff, as one element each."""

    lines: Annotated[
        list[Annotated[str, msgspec.Meta(max_length=2000)]], msgspec.Meta(max_length=200)
    ]
    language: Annotated[str, msgspec.Meta(max_length=40)] = ""


AboutSession: TypeAlias = Window | Next | Card | Body | Text | Question | Prompt | Turn | Export


class Job(msgspec.Struct):
    """One line to the renderer, for the session with this key."""

    request: AboutSession | Sessions | Highlight
    key: int = 0
    #: The journal's latest lines, which the database may not have yet.
    tail: Batch | None = None
