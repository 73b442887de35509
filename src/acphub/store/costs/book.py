"""Which price applies to a usage event."""

import importlib.util
import os
from fnmatch import fnmatchcase
from functools import cache

import apsw
import msgspec

from acphub.protocol.events import TokensUsed
from acphub.store.costs.rates import UNPRICED, Price, Prices, Rates
from acphub.store.costs.slots import slot_of
from acphub.store.database import value_of

_decode_rates = msgspec.json.Decoder(Rates).decode


def edition(prices: Prices) -> bytes:
    """Changes whenever a cost may: with config.toml's prices, and with the list of prices."""
    return msgspec.json.encode((_list_stamp(), prices))


@cache
def _list_stamp() -> tuple[int, int]:
    """The package's metadata would give a version, and add 30 ms to every start of a hub."""
    package = importlib.util.find_spec("genai_prices")
    assert package and package.origin
    found = os.stat(package.origin)
    return found.st_size, found.st_mtime_ns


class PriceBook:
    """Use it for one transaction of the index, where it keeps the listed rates that it has met."""

    def __init__(self, index: apsw.Connection, prices: Prices) -> None:
        self._index = index
        self._prices = {name.lower(): price for name, price in prices.items()}
        self._rates: dict[tuple[str, str, str, int], tuple[Rates, bool]] = {}

    def costs(self, events: list[TokensUsed]) -> list[float | None]:
        """US dollars for each of a journal's neighbouring events, or None where nothing says."""
        costs: list[float | None] = []
        for used in events:
            key = (used.model or "", used.provider or "", used.service or "", slot_of(used.at))
            rates, is_chosen = self._rates.get(key) or self._rates.setdefault(key, self._find(*key))
            has_counts = any(msgspec.structs.astuple(used.tokens)) or used.web_searches
            cost = rates.cost(used) if has_counts else None
            # A sum's price is a floor: it hides long contexts and hour-long cache writes.
            # And agents say 0 for a model that they do not know.
            if used.cost and (cost is None or (used.context is None and not is_chosen)):
                start = max(len(costs) - max(used.covers, 0), 0)
                costs[start:] = covered = [each or 0.0 for each in costs[start:]]
                cost = max(cost or 0.0, used.cost - sum(covered))
            costs.append(cost)
        return costs

    def _find(self, model: str, provider: str, service: str, slot: int) -> tuple[Rates, bool]:
        """The rates, and whether the user has set them."""
        price = self._prices.get(model.lower())
        model = model.partition("[")[0]  # As in `claude-opus-4-6[1m]` and `gpt-5.5[high]`.
        price = price or self._chosen(model.lower())
        if price is None:
            return self._listed(model, provider, service, slot), False
        if price.like:
            model, provider = price.like, ""
        return self._listed(model, provider, service, slot).changed_by(price), True

    def _chosen(self, model: str) -> Price | None:
        patterns = (name for name in self._prices if "*" in name and fnmatchcase(model, name))
        return self._prices.get(model) or self._prices.get(max(patterns, key=len, default="*"))

    def _listed(self, model: str, provider: str, service: str, slot: int) -> Rates:
        if not model:
            return UNPRICED
        stored = value_of(
            self._index,
            "SELECT rates FROM rates WHERE (model, provider, service) = (?1, ?2, ?3)"
            " AND first <= ?4 AND last >= ?4 ORDER BY first DESC LIMIT 1",
            *(model, provider, service, slot),
        )
        if stored is not None:
            return _decode_rates(stored)
        from acphub.store.costs.listed import listed_rates

        first, last, rates = listed_rates(model, provider, service, slot)
        row = (model, provider, service, first, last, msgspec.json.encode(rates))
        self._index.execute("INSERT INTO rates VALUES (?, ?, ?, ?, ?, ?)", row)
        return rates
