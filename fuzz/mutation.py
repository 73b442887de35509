"""Changing one value in JSON lines. Changed bytes alone would seldom get past the JSON parser."""

import json
from collections.abc import Iterator
from contextlib import suppress
from random import Random
from typing import Any

_ODD_VALUES: list[Any] = [
    *(None, True, 0, -1, 1.5, 2**63, -(2**70), 1e308),
    *("", "x", "\0", "\ud83d", "../..", "9999-12-31T23:59:59-23:59", "0001-01-01T00:00:00+01:00"),
    *([], [None], [[]], [{}], ["x"], {}, {"type": None}, {"": {}}),
]


def mutate_json(data: bytes, random: Random) -> bytes | None:
    """`data` with one value replaced or removed, or None if the chosen line holds none."""
    lines = data.split(b"\n")
    index = random.randrange(len(lines))
    with suppress(ValueError, RecursionError, IndexError):
        record = json.loads(lines[index])
        places = list(_places(record))
        holder, key = random.choice(places)
        other_holder, other_key = random.choice(places)
        choice = random.random()
        if choice < 0.15:
            del holder[key]
        elif choice < 0.3:
            holder[key] = json.loads(json.dumps(other_holder[other_key]))
        else:
            holder[key] = random.choice(_ODD_VALUES)
        lines[index] = json.dumps(record, separators=(",", ":")).encode()
        return b"\n".join(lines)
    return None


def _places(value: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])
