"""A market folder's contents, and the pools of knots and quotes that kernels index."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from riskengine.columns import Array
from riskengine.market.curves import Curve, implied_carry
from riskengine.market.fixings import Fixings
from riskengine.market.records import POINT, QUOTE, SMILE, points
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


@dataclass
class MarketData:
    underlyings: dict[str, Underlying] = field(default_factory=dict)
    curves: dict[str, Curve] = field(default_factory=dict)
    fx: dict[str, float] = field(default_factory=dict)
    # Numbered by their place in `underlyings`.
    fixings: Fixings = field(default_factory=lambda: Fixings(np.empty(0, np.int64), np.empty(0)))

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
        times = np.array([smile.time for smile in surface.smiles])
        spot = (
            np.median(surface.smiles[0].strikes) if np.isnan(underlying.spot) else underlying.spot
        )
        ex_times, amounts = underlying.dividends
        worth = amounts * np.exp(carry.integral(ex_times) - rates.integral(ex_times))
        prepaid = np.maximum(1e-9 * spot, spot - (ex_times <= times[:, None]) @ worth)
        return np.asarray(prepaid * np.exp(rates.integral(times) - carry.integral(times)))


@dataclass
class Pools:
    """Never empty, so that every pool has an address."""

    knots: Array = field(default_factory=lambda: np.zeros(1, POINT.dtype))
    smiles: Array = field(default_factory=lambda: np.zeros(1, SMILE.dtype))
    quotes: Array = field(default_factory=lambda: np.zeros(1, QUOTE.dtype))

    def save(self, path: Path) -> None:
        with path.open("wb") as file:
            np.savez(file, knots=self.knots, smiles=self.smiles, quotes=self.quotes)

    @classmethod
    def load(cls, path: Path) -> "Pools":
        with np.load(path) as stored:
            return cls(stored["knots"], stored["smiles"], stored["quotes"])


class PoolBuilder:
    """Each curve or surface is stored once, however many trades use it."""

    def __init__(self) -> None:
        empty = Pools()
        self._parts = {name: [getattr(empty, name)] for name in ("knots", "smiles", "quotes")}
        self._sizes = dict.fromkeys(self._parts, 1)
        self._placed: dict[int, tuple[object, int]] = {}

    def _append(self, pool: str, entries: Array) -> int:
        self._parts[pool].append(entries)
        self._sizes[pool] += len(entries)
        return self._sizes[pool] - len(entries)

    def start_of(self, table: Curve | Surface) -> int:
        if id(table) not in self._placed:
            if isinstance(table, Curve):
                start = self._append("knots", points(table.times, table.rates))
            else:
                smiles = [
                    (smile.time, (self._append("quotes", smile.quotes()), len(smile.strikes)))
                    for smile in table.smiles
                ]
                start = self._append("smiles", np.array(smiles, SMILE.dtype))
            self._placed[id(table)] = table, start  # held, so that its id is not reused
        return self._placed[id(table)][1]

    def pools(self) -> Pools:
        return Pools(**{name: np.concatenate(parts) for name, parts in self._parts.items()})
