"""A model's prices, and what a request costs at them."""

from typing import Annotated, TypeAlias

import msgspec

from acphub.protocol.events import TokensUsed

#: US dollars for a million tokens.
Rate: TypeAlias = Annotated[float, msgspec.Meta(ge=0, le=1e6)]


class Band(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True, frozen=True):
    """The rate of each kind of token. A missing cache rate is that of the wider kind."""

    input: Rate | None = None
    cache_read: Rate | None = None
    cache_write: Rate | None = None
    cache_write_hour: Rate | None = None
    output: Rate | None = None


class Price(Band, frozen=True):
    """A `[prices."MODEL"]` table of config.toml. What it leaves out is as listed."""

    #: The listed model to start from, in place of the one that the agent names.
    like: str | None = None


#: By the model's name, or a pattern with `*`.
Prices: TypeAlias = dict[str, Price]


class Rates(msgspec.Struct, frozen=True):
    #: Each band with the context size above which it applies, the largest first.
    bands: list[tuple[int, Band]]
    #: US dollars for one.
    web_search: float = 0

    def changed_by(self, price: Price) -> "Rates":
        given = {name: getattr(price, name) for name in Band.__struct_fields__}
        given = {name: rate for name, rate in given.items() if rate is not None}
        bands = [(above, msgspec.structs.replace(band, **given)) for above, band in self.bands]
        return Rates(bands, self.web_search)

    def cost(self, used: TokensUsed) -> float | None:
        """In US dollars, or None if a rate is missing."""
        context = used.context or 0
        band = next((band for above, band in self.bands if context > above), self.bands[-1][1])
        if band.input is None or band.output is None:
            return None
        read = band.input if band.cache_read is None else band.cache_read
        write = band.input if band.cache_write is None else band.cache_write
        write_hour = write if band.cache_write_hour is None else band.cache_write_hour
        tokens, hour = used.tokens, used.cache_write_hour or 0
        return (
            (tokens.input or 0) * band.input
            + (tokens.cache_read or 0) * read
            + ((tokens.cache_write or 0) - hour) * write
            + hour * write_hour
            + (tokens.output or 0) * band.output
        ) / 1e6 + (used.web_searches or 0) * self.web_search


UNPRICED = Rates([(0, Band())])
