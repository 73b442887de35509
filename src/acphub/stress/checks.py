"""Comparing what arrived with what the agent sent."""

from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import msgspec

from acphub.protocol.framer import LineDecoder, Malformed
from acphub.protocol.limits import MAX_MESSAGE_BYTES, MIB
from acphub.stress.probes.wire import Message

#: The name of each check that failed, and what it found.
Failures = dict[str, str]


class _Params(msgspec.Struct, rename="camel"):
    session_id: str = ""
    update: msgspec.Raw = msgspec.Raw(b"{}")


class _Notification(msgspec.Struct):
    params: _Params = msgspec.field(default_factory=_Params)


class _Stamp(msgspec.Struct, rename="camel"):
    seq: int | None = None
    sent_at: float = 0


class _Stamped(msgspec.Struct):
    meta: _Stamp | None = msgspec.field(default=None, name="_meta")


_notifications = LineDecoder[_Notification](_Notification)
_stamps = LineDecoder[_Stamped](_Stamped)
_values = LineDecoder[Any]()


class Arrival(NamedTuple):
    """One numbered update."""

    seq: int
    update: bytes
    message: Message
    #: Its index among all messages.
    place: int
    sent_at: float


def arrivals(messages: Sequence[Message], session_id: str) -> tuple[list[Arrival], int]:
    """The session's numbered updates, and how many messages could not be read."""
    found, unreadable = [], 0
    for place, message in enumerate(messages):
        notification = _notifications.decode(message.data)
        if isinstance(notification, Malformed):
            unreadable += 1
        elif notification and notification.params.session_id == session_id:
            update = bytes(notification.params.update)
            stamped = _stamps.decode(update)
            if isinstance(stamped, _Stamped) and stamped.meta and stamped.meta.seq is not None:
                found.append(
                    Arrival(stamped.meta.seq, update, message, place, stamped.meta.sent_at)
                )
    return found, unreadable


def with_calls_apart(got: Sequence[Arrival], sent: Sequence[bytes]) -> list[Arrival]:
    """A replay may give a tool call in its final state. That counts as the call and its result."""
    found: list[Arrival] = []
    for arrival in got:
        seq = arrival.seq
        if seq in range(1, len(sent)) and arrival.update != sent[seq]:
            call, result = _values.decode(sent[seq - 1]), _values.decode(sent[seq])
            if (
                isinstance(call, dict)
                and isinstance(result, dict)
                and call.get("toolCallId", ()) == result.get("toolCallId")
                and _holds(
                    _values.decode(arrival.update), call | result | {"sessionUpdate": "tool_call"}
                )
            ):
                found += (arrival._replace(seq=n, update=sent[n]) for n in (seq - 1, seq))
                continue
        found.append(arrival)
    return found


def check_each_once(got: Sequence[Hashable], expected: Collection[Hashable], noun: str) -> Failures:
    failures = {}
    times = Counter(got)
    if lost := [key for key in expected if key not in times]:
        failures["loss"] = f"lost {len(lost):,} of {len(expected):,} {noun}, first {lost[0]}"
    if repeated := [key for key, seen in times.items() if seen > 1]:
        failures["duplicates"] = f"repeated {len(repeated):,} {noun}, first {repeated[0]}"
    return failures


def check_sequence(got: Sequence[Arrival], count: int) -> Failures:
    numbers = [arrival.seq for arrival in got]
    failures = check_each_once(numbers, range(count), "updates")
    if not numbers and "loss" in failures:
        failures["loss"] += " (none came with its _meta.seq)"
    if late := [(a, b) for a, b in pairwise(dict.fromkeys(numbers)) if b < a]:
        earlier, later = late[0]
        failures["order"] = f"{len(late):,} updates out of order, first {later} after {earlier}"
    return failures


def check_integrity(got: Sequence[Arrival], sent: Sequence[bytes]) -> Failures:
    changed = [
        arrival.seq
        for arrival in got
        if arrival.seq not in range(len(sent)) or not _same(sent[arrival.seq], arrival.update)
    ]
    return {"integrity": f"changed {len(changed):,} updates, first {changed[0]}"} if changed else {}


def check_size(messages: Sequence[Message]) -> Failures:
    largest = max((len(message.data) for message in messages), default=0)
    if largest <= MAX_MESSAGE_BYTES:
        return {}
    return {"size": f"one message of {largest / MIB:.1f} MiB; stock clients close at 16 MiB"}


def _same(sent: bytes, got: bytes) -> bool:
    return sent == got or _holds(_values.decode(got), _values.decode(sent))


def _holds(got: object, sent: object) -> bool:
    """Whether `got` has all of `sent`. A relay may encode anew, and add fields."""
    if isinstance(sent, dict) and isinstance(got, dict):
        return all(key in got and _holds(got[key], value) for key, value in sent.items())
    if isinstance(sent, list) and isinstance(got, list):
        return len(sent) == len(got) and all(map(_holds, got, sent))
    return got == sent
