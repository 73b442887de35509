"""Times, sizes, ids and paths as a person wants to read them."""

import os
import time
from collections.abc import Sequence
from datetime import datetime
from functools import cache
from itertools import pairwise

from acphub.protocol.jsonrpc import Json
from acphub.protocol.rows import Row, Tokens

_SHORT_ID = 8
_SPANS = (("d", 86400), ("h", 3600), ("m", 60))


def span(seconds: float) -> str:
    """Such as `40s` or `3h`."""
    for unit, length in _SPANS:
        if seconds >= length:
            return f"{int(seconds // length)}{unit}"
    return f"{max(int(seconds), 0)}s"


def ago(moment: str | int | None) -> str | None:
    """For a time in ISO 8601 or in Unix milliseconds."""
    if moment is None:
        return None
    try:
        is_text = isinstance(moment, str)
        then = datetime.fromisoformat(str(moment)).timestamp() if is_text else int(moment) / 1000
    except ValueError:
        return str(moment)
    return f"{span(time.time() - then)} ago"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def token_counts(tokens: Tokens | None) -> str:
    counts = tokens or Tokens()
    labelled = (
        (counts.input, "in"),
        (counts.cache_read, "cache read"),
        (counts.cache_write, "cache write"),
        (counts.output, "out"),
    )
    return ", ".join(f"{count:,} {label}" for count, label in labelled if count)


def status(row: Row) -> str:
    """An idle session's is how its last turn ended. `●` marks one that is unread."""
    word: str = (row.outcome or "idle") if row.status == "idle" else row.status
    word += f": {row.limit}" if row.limit else ""
    return "● " * row.unread + word + " (offline)" * (row.offline is True)


@cache
def folder(path: str) -> str:
    home = os.environ.get("HOME", "").rstrip("/")
    return "~" + path[len(home) :] if home and (path + "/").startswith(home + "/") else path


def short_ids(ids: Sequence[str]) -> list[str]:
    """Prefixes of one length that tell these ids apart. A peer's id stays whole."""
    neighbours = pairwise(sorted(set(ids)))
    length = max((len(os.path.commonprefix(pair)) + 1 for pair in neighbours), default=0)  # noqa: RUF071
    return [it if "@" in it else it[: max(length, _SHORT_ID)] for it in ids]


def dollars(cost: float | None, unpriced: int = 0) -> str:
    """A `+` says that some tokens have no price. Blank if there was no usage."""
    if cost is None:
        return "unpriced" if unpriced else ""
    return ("<$0.01" if 0 < cost < 0.005 else f"${cost:,.2f}") + "+" * bool(unpriced)


def service_failure(failure: Json) -> str:
    """One of the `failures` in the hub's status."""
    return (
        f"The service `{failure['service']}` has failed {counted(failure['count'], 'time')}, last "
        f"{ago(failure['at'])} with {failure['error']}, and was started again. See `acphub logs`."
    )
