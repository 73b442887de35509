"""What all dialects have in common."""

import copy
from collections.abc import Callable, Iterable, Iterator
from enum import Enum, auto
from typing import Protocol, Self

import msgspec
from msgspec import Raw

from acphub.protocol import events, jsonrpc
from acphub.protocol.framer import LineDecoder, Malformed
from acphub.protocol.jsonrpc import Json
from acphub.protocol.limits import MIB
from acphub.protocol.shapes import member
from acphub.protocol.standin import bounded
from acphub.protocol.text import one_line
from acphub.protocol.updates import update_line

# A subagent's updates are told in its parent's stream, so a few lines can stand for many.
_ENOUGH_BYTES = 4 * MIB
_LONGEST_TITLE = 200


class Sources(Protocol):
    """What a narrator may look up."""

    def lines(self, session_id: str, start: int, end: int) -> list[bytes]:
        """Those entries of a session's journal. A session that is gone has none."""

    def settings(self, session_id: str) -> Json:
        """Its `modes`, `models` and `configOptions` as they are now."""


class Opening(Enum):
    """Why a client opens a session."""

    #: It wants the history.
    REPLAY = auto()
    #: It wants what happens from now on.
    RESUME = auto()
    #: Its link was lost, and it is to notice nothing.
    CATCH_UP = auto()


class Present(msgspec.Struct, kw_only=True):
    """How a session stands at the moment of a load."""

    is_in_turn: bool = False
    asks: frozenset[str] = frozenset()
    commands: list[Json] | None = None


class _EventParams(msgspec.Struct):
    event: events.Event


class _EventLine(msgspec.Struct):
    params: _EventParams


class _UpdateParams(msgspec.Struct):
    update: Json


class _UpdateLine(msgspec.Struct):
    params: _UpdateParams


_event_lines: LineDecoder[_EventLine] = LineDecoder(_EventLine)
_update_lines: LineDecoder[_UpdateLine] = LineDecoder(_UpdateLine)


class Narrator:
    """Tells one session's journal to one client, from one position on and in order.

    What it makes of an entry depends only on its attributes, none of which is changed in place. So
    `fork` before a `tell` gives a narrator that can tell the same again.
    """

    def __init__(self, session_id: str, sources: Sources) -> None:
        self.session_id = session_id
        self.sources = sources
        #: The client asked for history, and has not had all of it yet.
        self.is_replaying = False
        #: The turns and steering prompts that this client sent, and shows already.
        self.own_prompts: tuple[str, ...] = ()

    def fork(self) -> Self:
        return copy.copy(self)

    def passes(self, data: bytes, is_plain: bool) -> bool:
        """Whether a batch goes to the client as it is."""
        raise NotImplementedError

    def tell(self, lines: list[bytes], positions: Iterable[int]) -> tuple[bytes, int]:
        """What the client gets for some first of these entries, and how many those are."""
        raise NotImplementedError

    def begin(self, opening: Opening, position: int) -> None:
        """The client opens the session at `position`."""
        self.is_replaying = opening is Opening.REPLAY

    def reach(self, opening: Opening, present: Present) -> bytes:
        """The client has all up to the present. Returns what goes before the response."""
        raise NotImplementedError

    def subagent_lines(self, wrote: events.SubagentWrote) -> Iterator[tuple[bytes, int]]:
        """Each with its position. A subagent writes no events, and one could point back here."""
        if "@" in self.session_id:  # A peer's event names a session of that machine.
            return
        lines = self.sources.lines(wrote.session_id, wrote.start, wrote.end)
        for at, line in enumerate(lines, wrote.start):
            if not line.startswith(events.EVENT_PREFIX):
                yield bounded(line, at), at

    def update(self, kind: str, /, **fields: object) -> bytes:
        return self.line({"sessionUpdate": kind, **fields})

    def line(self, update: Json) -> bytes:
        return bounded(update_line(self.session_id, update))


class Dialect:
    """The hub's own form, which its own clients take as it is. Other dialects differ from it."""

    version = jsonrpc.PROTOCOL_VERSION

    def request(self, method: str, params: Raw) -> tuple[str, Raw]:
        """A client's message, as the hub takes it. Raises `RpcError`."""
        return method, params

    def result(self, method: str, result: object) -> object:
        """The hub's answer to what `request` gave, as the client takes it."""
        return result

    def ask(self, method: str, params: Json) -> Json:
        """A question of the session's agent, or of one of its subagents."""
        return params

    def narrator(self, session_id: str, sources: Sources) -> Narrator | None:
        """None if the client takes the journal itself."""
        return None


def told(
    lines: Iterable[bytes], positions: Iterable[int], tell: Callable[[bytes, int], bytes]
) -> tuple[bytes, int]:
    """`tell` of each line and its position, until there is enough for one delivery."""
    pieces, size = [], 0
    for line, position in zip(lines, positions, strict=False):
        pieces.append(piece := tell(line, position))
        if (size := size + len(piece) - len(line)) > _ENOUGH_BYTES:
            break
    return b"".join(pieces), len(pieces)


def event_in(line: bytes) -> events.Event | None:
    decoded = _event_lines.decode(line)
    return None if decoded is None or isinstance(decoded, Malformed) else decoded.params.event


def update_in(line: bytes) -> Json:
    """Empty for another notification."""
    decoded = _update_lines.decode(line)
    return {} if decoded is None or isinstance(decoded, Malformed) else decoded.params.update


def notice(level: str, text: str) -> Json:
    """A `notice` update. Its title is one line that can stand alone."""
    title, _, rest = text.strip().partition("\n")
    if len(title) > _LONGEST_TITLE:
        title, rest = title.partition(". ")[0][:_LONGEST_TITLE], text
    fields = {"sessionUpdate": "notice", "severity": level, "title": title}
    return fields | ({"description": rest} if rest else {})


def remark(event: events.Event | None, *, is_replaying: bool) -> Json | None:
    """The notice for what the hub has to say in an event. Mere information is not replayed."""
    match event:
        case events.Noted():
            level, text = event.level, event.text
        case events.TurnHeld():
            level, text = "warning", f"A prompt is held because {event.reason}: {event.preview}"
        case events.TurnWithdrawn():
            texts = (block["text"] for block in event.prompt if isinstance(block.get("text"), str))
            level, text = (
                "info",
                f"Not run: {one_line(next(texts, 'a prompt'), _LONGEST_TITLE // 2)}",
            )
        case events.RequestRefused():
            level, text = "info", f"No client would answer the agent's {event.method}."
        case _:
            return None
    return None if is_replaying and level == "info" else notice(level, text)


def from_subagent(params: Json) -> Json:
    """A question in the name of the subagent that it is from, if it is from one."""
    meta = member(params, "_meta")
    if not (subagent := member(meta, "acphub").get("subagent")):
        return params
    ours = {"acphub": {"parent": params["sessionId"]}}
    return params | {"sessionId": subagent, "_meta": meta | ours}


def failure_notice(error: jsonrpc.ErrorObject) -> Json:
    return notice("error", f"The turn failed: {error.message}")


def text_content(text: str) -> Json:
    """As a tool call holds it."""
    return {"type": "content", "content": {"type": "text", "text": text}}
