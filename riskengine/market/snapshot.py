"""The market on one day, whatever the book."""

from dataclasses import dataclass, field

import numpy as np

from riskengine.columns import Array
from riskengine.market.curves import Curve, implied_carry
from riskengine.market.fixings import Fixings
from riskengine.market.make_whole import MakeWhole
from riskengine.market.surfaces import Surface

_NONE = (np.empty(0), np.empty(0))


@dataclass
class Underlying:
    spot: float = np.nan
    currency: str | None = None
    dividend_yield: float = 0.0
    borrow: float = 0.0
    forwards: tuple[Array, Array] | None = None  # times, and forwards
    dividends: tuple[Array, Array] = _NONE  # times, and amounts
    surface: Surface | None = None
    credit: Curve | None = None
    past_dividends: tuple[Array, Array] = _NONE  # today's included


@dataclass
class MarketSnapshot:
    underlyings: dict[str, Underlying] = field(default_factory=dict)
    curves: dict[str, Curve] = field(default_factory=dict)
    fx: dict[str, float] = field(default_factory=dict)
    fx_vols: dict[str, float] = field(default_factory=dict)
    correlations: dict[frozenset[str], float] = field(default_factory=dict)
    # Numbered by their place in `underlyings`.
    fixings: Fixings = field(default_factory=lambda: Fixings(np.empty(0, np.int64), np.empty(0)))
    make_whole: dict[str, MakeWhole] = field(default_factory=dict)

    def curve_for(self, currency: str | None) -> Curve | None:
        """With no currency named anywhere, a market's only curve is the one meant."""
        if not currency and len(self.curves) == 1:
            return next(iter(self.curves.values()))
        return self.curves.get(currency or "")

    def carry(self, underlying: Underlying, currency: str | None) -> Curve | None:
        """Yield plus borrow. None if it must come from forwards, and the spot or curve is
        missing."""
        if underlying.forwards is None:
            return Curve.flat(underlying.dividend_yield + underlying.borrow)
        rates = self.curve_for(underlying.currency or currency)
        if rates is None or np.isnan(underlying.spot):
            return None
        return implied_carry(underlying.spot, rates, *underlying.forwards, underlying.dividends)

    def arbitrage(self, underlying: Underlying, currency: str | None) -> list[tuple[float, str]]:
        surface = underlying.surface
        if surface is None or surface.constant is not None:
            return []
        return surface.arbitrage(self.forwards(underlying, currency))

    def forwards(self, underlying: Underlying, currency: str | None) -> Array:
        """At the expiries of its surface; rough ones if the market lacks its spot or curve."""
        surface = underlying.surface
        assert surface is not None
        rates = self.curve_for(underlying.currency or currency) or Curve.flat(0)
        carry = self.carry(underlying, currency) or Curve.flat(0)
        times = surface.times
        spot = (
            np.median(surface.smiles[0].strikes) if np.isnan(underlying.spot) else underlying.spot
        )
        ex_times, amounts = underlying.dividends
        worth = amounts * np.exp(carry.integral(ex_times) - rates.integral(ex_times))
        prepaid = np.maximum(1e-9 * spot, spot - (ex_times <= times[:, None]) @ worth)
        return np.asarray(prepaid * np.exp(rates.integral(times) - carry.integral(times)))
