"""The condenser: any journal comes out as whole messages, and a valid one folds as before."""

from random import Random
from typing import get_args
from unittest.mock import patch
from zlib import crc32

from acphub.conversation import condense
from acphub.protocol.framer import split_lines
from acphub.protocol.messages import Entry, decode_entries
from acphub.protocol.updates import KnownUpdate, UnknownUpdate
from fuzz import journals
from fuzz.framer import check_fit_to_send
from tests.conversation.test_condense import folded

SEEDS = journals.SEEDS
_KNOWN_KINDS = {kind.__struct_config__.tag for kind in get_args(KnownUpdate)}


def check(data: bytes) -> None:
    lines, random = journals.journal_of(data), Random(crc32(data))
    condenser, given = condense.Condenser(), []
    is_valid = all(map(_is_valid, decode_entries(lines)))
    expected = folded(lines)
    with patch.multiple(
        condense,
        PORTION_BYTES=random.choice([20, 1000, 10**6]),
        MAX_HELD_BYTES=random.choice([2000, 10**6]),
    ):
        while condenser.position < len(lines):
            condenser.feed(lines[condenser.position :][: random.randint(1, 20)])
            is_last = condenser.position == len(lines)
            if portion := condenser.finish() if is_last else condenser.take():
                given += split_lines(b"".join(portion.pieces))
                # A client may go on with the exact lines from the end of any portion.
                assert folded(given + lines[portion.end :]) == expected or not is_valid
    for line in given:
        check_fit_to_send(line)


def _is_valid(entry: Entry | None) -> bool:
    is_misshapen = isinstance(entry, UnknownUpdate) and entry.session_update in _KNOWN_KINDS
    return entry is not None and not is_misshapen
