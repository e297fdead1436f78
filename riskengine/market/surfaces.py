"""Volatility surfaces: variance is linear in strike and total variance in time, and volatility is
flat beyond the quotes."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from riskengine.columns import Array
from riskengine.market.records import QUOTE

# Quotes are rounded, so a violation must be larger than rounding could make it.
_PRICE_TOLERANCE = 1e-6
_VARIANCE_TOLERANCE = 1e-7


@dataclass(frozen=True)
class Smile:
    time: float
    strikes: Array
    vols: Array

    def variance(self, strikes: Array) -> Array:
        return np.asarray(np.interp(strikes, self.strikes, self.vols**2) * self.time)

    def quotes(self) -> Array:
        quotes = np.zeros(len(self.strikes), QUOTE.dtype)
        quotes["strike"], quotes["vol"] = self.strikes, self.vols
        quotes["log_strike"] = np.log(self.strikes)
        return quotes

    def covers(self, strikes: Array) -> Array:
        """Which of another smile's strikes this one can be compared at."""
        quoted = (strikes >= self.strikes[0]) & (strikes <= self.strikes[-1])
        return np.asarray(quoted | (len(self.strikes) == 1) | ~quoted.any())

    def calls(self, forward: float) -> tuple[Array, Array]:
        """Undiscounted prices and vegas, per unit of forward."""
        from scipy.special import ndtr

        deviation = np.maximum(1e-12, self.vols * np.sqrt(self.time))
        strikes = self.strikes / forward
        upper = -np.log(strikes) / deviation + deviation / 2
        vegas = np.exp(-(upper**2) / 2) * np.sqrt(self.time / (2 * np.pi))
        return ndtr(upper) - strikes * ndtr(upper - deviation), vegas

    def butterflies(self, forward: float) -> Array:
        """The strikes at which call prices rise, fall too fast, or are concave."""
        calls = np.append(1, self.calls(forward)[0])
        gaps = np.diff(self.strikes / forward, prepend=0)
        slopes = np.append(np.diff(calls) / gaps, 0)
        slack = _PRICE_TOLERANCE / np.minimum(gaps, np.append(gaps[1:], np.inf))
        return np.asarray(self.strikes[np.diff(slopes) < -slack])


@dataclass(frozen=True)
class Surface:
    smiles: tuple[Smile, ...]

    @property
    def constant(self) -> float | None:
        """The one volatility of a surface that has only one."""
        vols = np.concatenate([smile.vols for smile in self.smiles])
        return float(vols[0]) if (vols == vols[0]).all() else None

    @property
    def skewed(self) -> bool:
        return any((smile.vols != smile.vols[0]).any() for smile in self.smiles)

    def read(self, strikes: Array, years: Array) -> tuple[Array, Array]:
        """The volatility at each strike and expiry, and whether it is the same at all earlier
        ones."""
        times = np.array([smile.time for smile in self.smiles])
        variances = np.array([smile.variance(strikes) for smile in self.smiles])
        inside, trades = np.clip(years, times[0], times[-1]), np.arange(len(years))
        right = np.searchsorted(times, inside)
        left = np.maximum(right - 1, 0)
        weight = (times[right] - inside) / np.where(right > 0, times[right] - times[left], 1)
        total = weight * variances[left, trades] + (1 - weight) * variances[right, trades]
        first = self.smiles[0]
        same = [
            np.array_equal(smile.strikes, first.strikes) and np.array_equal(smile.vols, first.vols)
            for smile in self.smiles
        ]
        return np.sqrt(total / inside), np.logical_and.accumulate(same)[right]

    def unevenness(self, strikes: Array, years: Array) -> Array:
        """The root mean square, over variance, of the rate at which it accrues up to each expiry,
        over its average rate. It is 1 for a flat volatility, and large around earnings."""
        cubes, total, start, reached = np.zeros(len(years)), np.zeros(len(years)), 0.0, 0 * strikes
        for smile in self.smiles:
            variance = smile.variance(strikes)
            rate = np.maximum(0, variance - reached) / (smile.time - start)
            span = np.clip(years, start, smile.time) - start
            cubes, total = cubes + rate**3 * span, total + rate * span
            start, reached = smile.time, variance
        rate, span = reached / start, np.maximum(0, years - start)
        cubes, total = cubes + rate**3 * span, total + rate * span
        return np.asarray(np.maximum(1, years * np.sqrt(cubes / np.maximum(1e-30, total) ** 3)))

    def arbitrage(self, forwards: Array) -> list[tuple[float, str]]:
        """Each violation among the quotes: the time from which it matters, and a description."""
        found, start = [], 0.0
        for smile, forward in zip(self.smiles, forwards, strict=True):
            if len(strikes := smile.butterflies(forward)):
                where = f"{smile.time:.4g} years, strike {strikes[0]:g}"
                found.append((start, f"butterfly arbitrage at {where}"))
            start = smile.time
        pairs = zip(pairwise(self.smiles), forwards[:-1] / forwards[1:], strict=True)
        for (early, late), shrink in pairs:
            matching = late.strikes * shrink
            falls = late.variance(late.strikes) < early.variance(matching) - _VARIANCE_TOLERANCE
            if len(strikes := late.strikes[falls & early.covers(matching)]):
                where = f"{early.time:.4g} and {late.time:.4g} years, strike {strikes[0]:g}"
                found.append((early.time, f"calendar arbitrage between {where}"))
        return found
