"""A journal's line, for readers that need only a few fields of an update and an event's type."""

from typing import Generic, TypeVar

import msgspec

U = TypeVar("U")


class _Event(msgspec.Struct, gc=False):
    type: str


class _Params(msgspec.Struct, Generic[U], gc=False):
    update: U | None = None
    event: _Event | None = None


class EntryHead(msgspec.Struct, Generic[U], gc=False):
    """Decode to `EntryHead[U]`, where `U` has the fields that are wanted of an update."""

    params: _Params[U]
