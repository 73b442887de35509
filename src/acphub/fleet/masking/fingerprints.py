"""Enough of a secret to know it again, so that the secret itself need not be kept."""

import hashlib
from typing import Annotated, Self

import msgspec

_START_CHARACTERS = 4


class Fingerprint(msgspec.Struct, frozen=True, array_like=True):
    start: Annotated[str, msgspec.Meta(min_length=_START_CHARACTERS, max_length=_START_CHARACTERS)]
    #: The length of the rest, in bytes of JSON.
    rest: Annotated[int, msgspec.Meta(ge=1, le=4096)]
    has_spaces: bool
    digest: str

    @classmethod
    def of(cls, secret: str) -> Self:
        start, rest = secret[:_START_CHARACTERS], secret[_START_CHARACTERS:]
        return cls(start, len(in_json(rest)), " " in rest, _digest(in_json(secret)))

    def fits(self, encoded: bytes) -> bool:
        return _digest(encoded) == self.digest


def in_json(text: str) -> bytes:
    return msgspec.json.encode(text)[1:-1]


def _digest(encoded: bytes) -> str:
    # Short, so that it confirms a guess at a long secret no better than chance would.
    return hashlib.blake2b(encoded, digest_size=4).hexdigest()
