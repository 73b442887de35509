"""What the hub and the worker tell each other."""

import msgspec

from acphub.store.costs.rates import Prices

#: The exit code that asks for a new index.
EXIT_DAMAGED = 3


class Request(msgspec.Struct):
    """Look for work."""

    number: int
    prices: Prices
    #: Somebody waits for usage.
    usage_first: bool


class Backlog(msgspec.Struct):
    sessions: int = 0
    #: Bytes of journal that each tier has yet to read.
    sizes: list[int] = []
    #: The same for usage.
    usage: int = 0
    purging: bool = False

    @property
    def is_empty(self) -> bool:
        return not self.sessions and not self.purging


class Report(msgspec.Struct):
    #: `backlog` counts all that was committed before this request.
    request: int
    backlog: Backlog
    warnings: list[str] = []
