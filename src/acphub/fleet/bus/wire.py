"""What hubs send each other, and its form on NATS.

A message is MessagePack: a format number, a struct as compressed JSON, and frames of history. The
JSON is masked here, and the frames before they are compressed, so nothing leaves unmasked.
"""

import contextlib
import hashlib
import secrets
import time
from collections.abc import Sequence
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias, TypeVar

import msgspec
import zstandard

from acphub.fleet.bus.subjects import slot_of
from acphub.fleet.masking.secrets import Secrets
from acphub.fleet.membership import Level
from acphub.protocol.changes import Totals
from acphub.protocol.framer import DECODE_ERRORS
from acphub.protocol.jsonrpc import ErrorObject, Json
from acphub.protocol.limits import MAX_LINE_BYTES, MIB
from acphub.protocol.rows import Outcome, RecentToolCall, Status, Tokens

T = TypeVar("T")

#: The most that a message may be, or unpack to. Masking can lengthen the longest line.
MAX_BYTES = 2 * MAX_LINE_BYTES
PART_HEADER = "Acphub-Part"
READ_HISTORY = "_acphub/fleet/history"

_FORMAT = 1
_MAX_ASSEMBLING_BYTES = MAX_BYTES + 64 * MIB
_MAX_ASSEMBLING = 1024
_PATIENCE_SECONDS = 60

# From 1970 to the last year that a date can show.
Time: TypeAlias = Annotated[int, msgspec.Meta(ge=0, le=253_402_300_799_000)]
Count: TypeAlias = Annotated[int, msgspec.Meta(ge=0, le=2**62)]


class Unreadable(Exception):
    """A message that is not ours, or is of another version."""


class _Message(msgspec.Struct, omit_defaults=True, rename="camel"):
    pass


class Beat(_Message):
    """A hub's claim on its name, and its sign of life."""

    identity: str
    #: Differs with each start, which tells a copied home from its original.
    run: str
    version: Annotated[str, msgspec.Meta(max_length=100)]
    share: Level
    #: Seconds until the next beat, or 0 once the hub has stopped.
    interval: Annotated[float, msgspec.Meta(ge=0, le=3600)]
    #: The XOR of the digests of its rows, once it has published them all.
    checksum: int | None = None
    #: Its own clock, by which calls to it expire.
    at: Time | None = None


class Question(_Message):
    """An open permission or elicitation request."""

    ask: str
    at: Time
    method: Literal["session/request_permission", "elicitation/create"]
    params: Json


class Queued(msgspec.Struct):
    """A prompt that has not begun, as `_acphub/queue` lists it."""

    turn: str
    by: str
    at: Time
    preview: str
    held: bool


class Row(_Message):
    id: str
    #: Differs when an id is used again for another session.
    epoch: str
    share: Literal["list", "read", "control"]
    cwd: str
    status: Status
    created_at: Time
    updated_at: Time
    agent: str | None = None
    name: str | None = None
    parent: str | None = None
    tool_calls: Count = 0
    tokens: Tokens | None = None
    cost: Annotated[float, msgspec.Meta(ge=0)] | None = None
    unpriced: Count = 0
    outcome: Outcome | None = None
    archived: bool = False
    project: str | None = None
    forked_from: str | None = None
    started_by: str | None = None
    #: At `control`: the last turn, until a person has seen its end.
    unread: str | None = None
    #: How much of the history is published. This and what follows need `read`.
    length: Count = 0
    title: str | None = None
    branch: str | None = None
    changes: Totals | None = None
    limit: str | None = None
    recent_tool_calls: list[RecentToolCall] = []
    questions: list[Question] = []
    #: The turn under way.
    turn: str | None = None
    queue: list[Queued] = []
    modes: Json | None = None
    models: Json | None = None
    config_options: list[Json] | None = None
    #: Of the message that it came in. Its reader sets this.
    digest: int = 0

    @property
    def mark(self) -> int:
        """Stands for all that a withdrawal could take back."""
        return int(slot_of(f"{self.id} {self.epoch} {self.share}")[:15], 16)


class History(_Message):
    """Journal lines from `position` on. They are in the message's frames."""

    id: str
    epoch: str
    position: Count
    at: Time


class Call(_Message):
    """A request to a session's owner. Without `method`, it asks again for the outcome of `id`."""

    id: str
    method: str | None = None
    session: str | None = None
    params: Json = {}
    by: str = ""
    #: On the owner's clock. After this the caller may have reported a failure, so it must not run.
    expires: Time | None = None


class Reply(_Message):
    state: Literal["done", "working", "unknown"]
    result: Any = None
    error: ErrorObject | None = None
    history: History | None = None
    #: The caller sees the call's effects once it has read the rows and the history up to here.
    sequence: Count = 0
    length: Count = 0


class _Envelope(NamedTuple):
    format: Literal[1]
    body: bytes
    frames: list[bytes]


def digest(data: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(data, digest_size=7).digest())


def new_id() -> str:
    return secrets.token_hex(8)


def pack(message: _Message, mask: Secrets, frames: Sequence[bytes] = ()) -> bytes:
    body = zstandard.compress(mask.mask(msgspec.json.encode(message)), 1)
    return msgspec.msgpack.encode((_FORMAT, body, frames))


def unpack(data: bytes, kind: type[T]) -> tuple[T, list[bytes]]:
    """A message and its frames. Raises `Unreadable`."""
    try:
        envelope = msgspec.msgpack.decode(data, type=_Envelope)
        return msgspec.json.decode(expand(envelope.body), type=kind), envelope.frames
    except DECODE_ERRORS as error:
        raise Unreadable(str(error)) from error


def size_of(frame: bytes) -> int:
    """What a frame from another hub expands to. Raises `Unreadable`."""
    with contextlib.suppress(zstandard.ZstdError):
        if 0 < (size := zstandard.frame_content_size(frame)) <= MAX_BYTES:
            return size
    raise Unreadable("a frame is damaged, empty, or over the limit")


def expand(frame: bytes) -> bytes:
    """Decompress a frame from another hub. Raises `Unreadable`."""
    size_of(frame)
    try:
        return zstandard.ZstdDecompressor().decompress(frame, allow_extra_data=False)
    except zstandard.ZstdError as error:
        raise Unreadable(str(error)) from error


def split(data: bytes, size: int) -> list[tuple[bytes, dict[str, str] | None]]:
    """The payloads and headers that carry `data` in parts of at most `size` bytes."""
    if len(data) <= size:
        return [(data, None)]
    whole, starts = new_id(), range(0, len(data), size)
    return [
        (data[start : start + size], {PART_HEADER: f"{whole} {index} {len(starts)}"})
        for index, start in enumerate(starts)
    ]


class Assembler:
    """Joins parts again. A message that lost one is dropped, to be sent or asked for again."""

    def __init__(self) -> None:
        self._parts: dict[tuple[str, str], list[bytes]] = {}
        self._held = 0
        self._last_part_at = 0.0

    @property
    def is_midway(self) -> bool:
        """The rest of a message is still expected."""
        return bool(self._parts) and time.monotonic() - self._last_part_at < _PATIENCE_SECONDS

    def add(self, subject: str, data: bytes, headers: dict[str, str] | None) -> bytes | None:
        """The whole message, if this completes it."""
        label = headers.get(PART_HEADER) if headers else None
        if label is None:
            return data
        self._last_part_at = time.monotonic()
        whole, _, place = label.partition(" ")
        index, _, count = place.partition(" ")
        parts = self._parts.pop((subject, whole), [])
        parts.append(data)
        self._held += len(data)
        is_next = index == str(len(parts) - 1)
        if not is_next or count == str(len(parts)):
            self._held -= sum(map(len, parts))
            return b"".join(parts) if is_next else None
        self._parts[subject, whole] = parts
        while self._held > _MAX_ASSEMBLING_BYTES or len(self._parts) > _MAX_ASSEMBLING:
            self._held -= sum(map(len, self._parts.pop(next(iter(self._parts)))))
        return None
