"""Token counts, as the formats work with them."""

from typing import TypeAlias

from acphub.protocol.jsonrpc import Json

#: Uncached input, cache reads, cache writes and output.
Counts: TypeAlias = tuple[int, int, int, int]
NOTHING: Counts = (0, 0, 0, 0)

_MAX_COUNT = 2**40
_NUMBER = (int, float)


def count(value: object) -> int:
    if value is None:
        return 0
    if isinstance(value, _NUMBER) and 0 <= value < _MAX_COUNT:
        return int(value)
    raise TypeError("expected a count")


def counts(usage: Json, names: tuple[str, str, str, str]) -> Counts:
    uncached, read, written, output = names
    get = usage.get
    return count(get(uncached)), count(get(read)), count(get(written)), count(get(output))


def counts_with_cache_in_input(usage: Json, names: tuple[str, str, str, str]) -> Counts:
    total, read, written, output = counts(usage, names)
    return max(total - read - written, 0), read, written, output


def context(request: Counts) -> int:
    """A request's whole input."""
    return request[0] + request[1] + request[2]


def growth(total: Counts, before: Counts) -> Counts:
    a, b, c, d = total
    e, f, g, h = before
    return max(a - e, 0), max(b - f, 0), max(c - g, 0), max(d - h, 0)


def added(first: Counts, second: Counts) -> Counts:
    return first[0] + second[0], first[1] + second[1], first[2] + second[2], first[3] + second[3]


def dollars(value: object) -> float | None:
    """An agent's own figure. They write 0 for a model whose price they do not know."""
    return float(value) if isinstance(value, _NUMBER) and 0 < value < _MAX_COUNT else None
