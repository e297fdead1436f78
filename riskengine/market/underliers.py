"""Each trade's view of the market, with the row's own values in place of the snapshot's."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from riskengine.columns import Array, Columnar, Columns, Ragged, repeated
from riskengine.market.factors import Kind

_FIELDS = {
    Kind.SPOT: ("spot",),
    Kind.VOL: (
        "vol",
        "typical_vol",
        "smiles",
        "skewed",
        "parameters",
        "vol_shift",
        "fx_covariance",
        "correlations",
    ),
    Kind.RATE: ("rate", "home_rate"),
    Kind.CREDIT: ("spread", "spread_shift"),
}


@dataclass(frozen=True)
class Slices(Columnar):
    """Of a pool."""

    start: Array
    count: Array

    @classmethod
    def empty(cls, size: int) -> Self:
        return cls(repeated(np.int32(0), size), repeated(np.int32(0), size))


@dataclass(frozen=True)
class Curves(Columnar):
    """A curve that is flat for a trade's whole life has no knots. With knots, `flat` is the zero
    rate to expiry, which only sizes grids."""

    flat: Array
    knots: Slices

    @classmethod
    def zero(cls, size: int) -> Self:
        return cls(repeated(0.0, size), Slices.empty(size))


@dataclass(frozen=True)
class Underliers(Columnar):
    spot: Array
    years: Array
    rate: Curves
    carry: Curves  # yield plus borrow
    spread: Curves
    dividends: Ragged
    vol: Array  # counts where there are no smiles; NaN while it waits for a market price's
    smiles: Slices
    smile_strike: Array  # where the smiles are read; zero means the forward
    skewed: Array  # whether they differ by strike
    parameters: Columns  # of the model
    typical_vol: Array  # these three only size grids, steps and bumps
    unevenness: Array
    flat: Array  # whether rates, carry and volatility are the same at all times
    vol_shift: Array  # these two move every quote alike, so that the trade is worth its mark
    spread_shift: Array
    on_future: Array  # as a Contract has these two
    delivery: Array
    dividends_to_delivery: Ragged
    quanto: Array  # so the stock grows at its `home_rate`, less its volatility times the next
    home_rate: Curves
    fx_covariance: Array
    correlations: Ragged  # of a trade's legs, below the diagonal

    @classmethod
    def at(cls, spot: Array, years: Array) -> Self:
        """With no rates, dividends or volatility."""
        size = len(spot)
        zero, curves, none = repeated(0.0, size), Curves.zero(size), Ragged.empty(size)
        return cls(
            *(spot, years, curves, curves, curves, none),
            *(zero, Slices.empty(size), zero, repeated(False, size), {}),
            *(zero, repeated(1.0, size), repeated(False, size), zero, zero),
            *(repeated(False, size), zero, none),
            quanto=repeated(False, size),
            home_rate=curves,
            fx_covariance=zero,
            correlations=none,
        )

    def __len__(self) -> int:
        return len(self.spot)

    @property
    def has_dividends(self) -> Array:
        return self.dividends.counts > 0

    @property
    def horizon(self) -> Array:
        """The last time whose rates and dividends matter."""
        return np.maximum(self.years, self.delivery) if self.delivery.any() else self.years

    @property
    def deviation(self) -> Array:
        """Of log spot at expiry. A trade that waits for its implied volatility counts as 30%."""
        return np.asarray(np.nan_to_num(self.typical_vol, nan=0.3) * np.sqrt(self.years))

    def with_implied_vols(self, implied: Array) -> Self:
        """Gives them to the trades that have no other."""
        blank = np.isnan(self.vol)
        vol, typical = (np.where(blank, implied, own) for own in (self.vol, self.typical_vol))
        return replace(self, vol=vol, typical_vol=typical)

    def shifted(self, vols: Array, spreads: Array) -> Self:
        typical = self.typical_vol + vols
        return replace(self, vol_shift=vols, spread_shift=spreads, typical_vol=typical)

    def with_factors_of(self, other: "Underliers", kind: Kind) -> Self:
        """The same trades, with one kind of risk factor as another market has it."""
        flat = self.flat & other.flat if kind in (Kind.VOL, Kind.RATE) else self.flat
        return replace(self, flat=flat, **{name: getattr(other, name) for name in _FIELDS[kind]})
