"""Trades of one product, model and method, as columns."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa

from riskengine.columns import Array, Columnar, Columns, Ragged, positions_within, repeated
from riskengine.market.underliers import Underliers
from riskengine.models.base import Model

if TYPE_CHECKING:
    from riskengine.products.base import Product

MARK_TO = ("none", "vol", "spread")


@dataclass(frozen=True)
class Observations(Columnar):
    """Those still to come: listed `dates`, or else `count` of them evenly spaced."""

    count: Array
    dates: Ragged
    continuous: Array

    def __len__(self) -> int:
        return len(self.count)

    @classmethod
    def none(cls, size: int) -> Self:
        return cls(repeated(np.int32(0), size), Ragged.empty(size), repeated(False, size))


@dataclass(frozen=True)
class Positions(Columnar):
    row: Array  # of the portfolio
    book: Array  # these three are places in the portfolio's lists
    underlying: Array
    currency: Array
    fx: Array
    size: Array  # quantity times multiplier times fx
    market_price: Array  # NaN where there is none
    marked_clean: Array  # so accrued interest has yet to be added to that
    mark_to: Array  # a place in MARK_TO
    # For each other level that P&L is added up by, a number that only its group's trades share.
    tags: Columns = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.row)

    @property
    def groups(self) -> Columns:
        """By level."""
        return {"book": self.book, "underlying": self.underlying} | self.tags


@dataclass(frozen=True)
class Choices(Columnar):
    """How each trade is to be priced, beyond its method."""

    automatic: Array  # the method was left open, so another may stand in
    conditioned: Array  # paths are drawn conditional on survival
    stream_key: Array
    paths: Array  # zero until the base price has settled them

    @classmethod
    def unmade(cls, size: int) -> Self:
        blanks = (True, False, np.uint64(0), np.int64(0))
        return cls(*(repeated(blank, size) for blank in blanks))


@dataclass(frozen=True)
class Leg(Columnar):
    """One of several underlyings."""

    underliers: Underliers
    underlying: Array  # a place in the portfolio's list
    rank: Array  # of its name among the trade's
    stream_key: Array


@dataclass(frozen=True)
class Trades(Columnar):
    product: "Product"
    model: Model
    method: str
    terms: Columns  # as the product's `read` names them
    observations: Observations
    underliers: Underliers
    positions: Positions
    choices: Choices
    legs: dict[str, Leg] = field(default_factory=dict)  # by their numbers

    def __len__(self) -> int:
        return len(self.underliers)

    @property
    def all_terms(self) -> Columns:
        """What the product's record of terms is filled from."""
        seen = self.observations
        observed = {"observations": seen.count, "dates": seen.dates, "continuous": seen.continuous}
        return observed | self.terms

    @property
    def markets(self) -> list[Underliers]:
        """Of its stocks."""
        return [leg.underliers for leg in self.legs.values()] or [self.underliers]

    @property
    def leg_underlyings(self) -> Array:
        """By trade and leg."""
        owners = [leg.underlying for leg in self.legs.values()]
        return np.column_stack(owners) if owners else np.empty((len(self), 0), int)

    @property
    def stocks(self) -> Array:
        """The same, or else each trade's one underlying."""
        return self.leg_underlyings if self.legs else self.positions.underlying[:, None]

    def with_each_market(self, change: Callable[[Underliers], Underliers]) -> "Trades":
        legs = {n: replace(leg, underliers=change(leg.underliers)) for n, leg in self.legs.items()}
        return replace(self, underliers=change(self.underliers), legs=legs)

    @property
    def spots(self) -> Array:
        """By trade and stock."""
        return np.column_stack([market.spot for market in self.markets])

    def with_spots(self, spots: Array) -> "Trades":
        legs = {
            n: replace(leg, underliers=replace(leg.underliers, spot=own))
            for (n, leg), own in zip(self.legs.items(), spots.T, strict=False)
        }
        lead = self if len(legs) > 1 else self.with_market(spot=spots[:, 0])
        return replace(lead, legs=legs)

    def observation_dates(self, wanted: Array | bool = True) -> Ragged:
        """Listed, whether or not the row listed them."""
        seen = self.observations
        counts = (seen.count * (seen.dates.counts == 0) * wanted).astype(np.int32)
        step = self.underliers.years / np.maximum(1, counts)
        times = np.repeat(step, counts) * (1 + positions_within(counts))
        listed = seen.dates.keep(seen.dates.each(repeated(wanted, len(self))))
        return listed.replaced(counts > 0, Ragged(counts, times, 0 * times))

    def with_terms(self, **terms: Any) -> "Trades":
        return replace(self, terms=self.terms | terms)

    def priced_by(self, method: str) -> "Trades":
        return replace(self, method=method)

    def with_market(self, **fields: Any) -> "Trades":
        return replace(self, underliers=replace(self.underliers, **fields))

    def with_choices(self, **fields: Any) -> "Trades":
        """Each is a column, or one value for all."""
        sized = {name: repeated(column, len(self)) for name, column in fields.items()}
        return replace(self, choices=replace(self.choices, **sized))

    def as_priced(self, results: pa.Table) -> "Trades":
        """With what a run settled for them, from their rows of its results."""

        def column(name: str) -> Array:
            if name not in results.column_names:
                return np.zeros(len(self))
            return np.asarray(np.nan_to_num(np.array(results[name].to_numpy(), float)))

        market = self.underliers.with_implied_vols(column("vol"))
        if self.positions.mark_to.any():
            market = market.shifted(column("vol_shift"), column("spread_shift"))
        fitted = {name: column(name) for name in self.product.fitted_terms}
        settled = replace(self, underliers=market, terms=self.terms | fitted)
        return settled.with_choices(paths=column("paths").astype(np.int64))
