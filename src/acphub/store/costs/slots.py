"""Usage is kept by the quarter of an hour, on which every time zone's day begins."""

SLOT_SECONDS = 15 * 60
SLOT = SLOT_SECONDS * 1000
#: A later one would overflow a date.
LAST_SLOT = 250_000_000


def slot_of(milliseconds: int) -> int:
    return min(max(milliseconds // SLOT, 0), LAST_SLOT)
