"""The prices that genai-prices lists. Importing this takes half a second and 40 MB.

Its own arithmetic takes 0.6 ms a request, so only its rates are taken.
"""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, time
from decimal import Decimal

from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelInfo, ModelPrice, StartDateConstraint, TieredPrices

from acphub.store.costs.rates import UNPRICED, Band, Rates
from acphub.store.costs.slots import LAST_SLOT, SLOT_SECONDS

_RATE_KEYS = ("input", "cache_read", "cache_write", "cache_write_1h", "output")
# A model that runs on the user's machine does not cost what a provider asks for it.
_LOCAL = re.compile(r"(?i)\b(ollama|lm-?studio|llama[-.]?cpp|local)\b(?!-cloud)")


def listed_rates(model: str, provider: str, service: str, slot: int) -> tuple[int, int, Rates]:
    """The first and last slot of the period around `slot` that has one price, and its rates."""
    found = _find(model, provider)
    if found is None:
        return 0, LAST_SLOT, UNPRICED
    # Providers have different names for the same choice.
    context = dict.fromkeys(("speed", "service_tier", "processing"), service) if service else None
    prices = found.get_prices(datetime.fromtimestamp(slot * SLOT_SECONDS, UTC), context)
    rates = Rates([(0, Band(input=0, output=0))]) if found.id.endswith(":free") else _rates(prices)
    return *_period(found, slot), rates


def _find(model: str, provider: str) -> ModelInfo | None:
    if _LOCAL.search(f"{provider} {model.rpartition('/')[0]}"):
        return None
    for provider_id, name in _readings(model, provider):
        try:
            return get_snapshot().find_provider_model(name, None, provider_id, None)[1]
        except LookupError:
            pass
    return None


def _readings(model: str, provider: str) -> Iterator[tuple[str | None, str]]:
    """The provider's own price if it is listed, and otherwise that of the model's maker."""
    if provider:
        yield provider, model
    while "/" in model:
        provider, _, model = model.partition("/")
        yield provider, model
    yield None, model
    if "anthropic." in model:
        yield "aws", model


def _rates(prices: ModelPrice) -> Rates:
    rates = [getattr(prices, f"{key}_mtok") for key in _RATE_KEYS]
    starts = {tier.start for rate in rates if isinstance(rate, TieredPrices) for tier in rate.tiers}
    bands = [
        (start, Band(*(_above(rate, start) for rate in rates)))
        for start in sorted({0, *starts}, reverse=True)
    ]
    return Rates(bands, (_above(prices.web_searches_kcount, 0) or 0) / 1000)


def _above(rate: Decimal | TieredPrices | None, start: int) -> float | None:
    if isinstance(rate, TieredPrices):
        rate = [rate.base, *(tier.price for tier in rate.tiers if tier.start <= start)][-1]
    return None if rate is None else float(rate)


def _period(model: ModelInfo, slot: int) -> tuple[int, int]:
    first, last = 0, LAST_SLOT
    dated = [] if isinstance(model.prices, ModelPrice) else model.prices
    variants = model.price_variants or []
    for constraint in [each.constraint for each in dated] + [each.constraint for each in variants]:
        if isinstance(constraint, StartDateConstraint):
            midnight = datetime.combine(constraint.start_date, time.min, UTC)
            start = int(midnight.timestamp()) // SLOT_SECONDS
            if start <= slot:
                first = max(first, start)
            else:
                last = min(last, start - 1)
        elif constraint is not None:  # It follows the time of day.
            return slot, slot
    return first, last
