"""Volatility surfaces: variance is linear in strike and total variance in time, and volatility is
flat beyond the quotes."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from riskengine.columns import Array, starts_of
from riskengine.market.records import QUOTE

# Quotes are rounded, so a violation must be larger than rounding could make it.
_PRICE_TOLERANCE = 1e-6
_VARIANCE_TOLERANCE = 1e-7


def _calls(strikes: Array, vols: Array, times: Array | float) -> tuple[Array, Array]:
    """Undiscounted prices and vegas, on a forward of one."""
    from scipy.special import ndtr

    deviation = np.maximum(1e-12, vols * np.sqrt(times))
    upper = -np.log(strikes) / deviation + deviation / 2
    vegas = np.exp(-(upper**2) / 2) * np.sqrt(times / (2 * np.pi))
    return ndtr(upper) - strikes * ndtr(upper - deviation), vegas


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
        return _calls(self.strikes / forward, self.vols, self.time)


class Quotes(NamedTuple):
    """A surface's, end to end."""

    smiles: Array  # the place of each one's
    strikes: Array
    vols: Array
    firsts: Array  # these two are by smile
    lasts: Array


@dataclass(frozen=True)
class Surface:
    smiles: tuple[Smile, ...]

    @cached_property
    def times(self) -> Array:
        return np.array([smile.time for smile in self.smiles])

    @cached_property
    def quotes(self) -> Quotes:
        counts = np.array([len(smile.strikes) for smile in self.smiles])
        strikes, vols = np.hstack([(smile.strikes, smile.vols) for smile in self.smiles])
        owners = np.repeat(np.arange(len(counts)), counts)
        return Quotes(owners, strikes, vols, starts_of(counts), np.cumsum(counts) - 1)

    @cached_property
    def constant(self) -> float | None:
        """The one volatility of a surface that has only one."""
        vols = self.quotes.vols
        return float(vols[0]) if (vols == vols[0]).all() else None

    @cached_property
    def skewed(self) -> bool:
        quotes = self.quotes
        return bool((quotes.vols != quotes.vols[quotes.firsts[quotes.smiles]]).any())

    @cached_property
    def _alike(self) -> int:
        """How many smiles, from the first, are the same."""
        first = self.smiles[0]
        differ = (
            not (
                np.array_equal(one.strikes, first.strikes) and np.array_equal(one.vols, first.vols)
            )
            for one in self.smiles
        )
        return next((n for n, differs in enumerate(differ) if differs), len(self.smiles))

    def read(self, strikes: Array, years: Array) -> tuple[Array, Array, Array]:
        """The volatility at each strike and expiry, whether it is the same at all earlier ones, and
        its unevenness up to then."""
        times, variances = self.times, np.array([smile.variance(strikes) for smile in self.smiles])
        inside, trades = np.clip(years, times[0], times[-1]), np.arange(len(years))
        right = np.searchsorted(times, inside)
        left = np.maximum(right - 1, 0)
        weight = (times[right] - inside) / np.where(right > 0, times[right] - times[left], 1)
        total = weight * variances[left, trades] + (1 - weight) * variances[right, trades]
        return np.sqrt(total / inside), right < self._alike, self._unevenness(variances, years)

    def _unevenness(self, variances: Array, years: Array) -> Array:
        """The root mean square, over variance, of the rate at which it accrues up to each expiry,
        over its average rate. It is 1 for a flat volatility, and large around earnings."""
        starts, ends = np.append(0, self.times)[:, None], np.append(self.times, np.inf)[:, None]
        growth = np.maximum(0, np.diff(variances, axis=0, prepend=0))
        rates = np.vstack([growth / np.diff(starts, axis=0), variances[-1] / self.times[-1]])
        accrued = rates * (np.clip(years, starts, ends) - starts)
        # Row by row, since NumPy would add a lone trade's column in another order.
        cubes, total = sum(accrued * rates * rates), np.maximum(1e-30, sum(accrued))
        return np.asarray(np.maximum(1, years * np.sqrt(cubes / total**3)))

    def _butterflies(self, forwards: Array) -> Array:
        """The quotes at which call prices rise, fall too fast, or are concave."""
        quotes = self.quotes
        strikes = quotes.strikes / forwards[quotes.smiles]
        calls, _ = _calls(strikes, quotes.vols, self.times[quotes.smiles])
        gaps, rises = np.diff(strikes, prepend=0), np.diff(calls, prepend=1)
        gaps[quotes.firsts], rises[quotes.firsts] = strikes[quotes.firsts], calls[quotes.firsts] - 1
        next_gaps, next_slopes = np.roll(gaps, -1), np.roll(rises / gaps, -1)
        next_gaps[quotes.lasts], next_slopes[quotes.lasts] = np.inf, 0
        slack = _PRICE_TOLERANCE / np.minimum(gaps, next_gaps)
        return np.flatnonzero(next_slopes - rises / gaps < -slack)

    def _calendars(self, forwards: Array) -> Array:
        """The quotes whose total variance is below the last smile's, at the same moneyness."""
        quotes, later = self.quotes, np.flatnonzero(self.quotes.smiles)
        own = quotes.smiles[later]
        matching = quotes.strikes[later] * (forwards[own - 1] / forwards[own])
        first, last = quotes.firsts[own - 1], quotes.lasts[own - 1]
        inside = np.clip(matching, quotes.strikes[first], quotes.strikes[last])
        # Complex numbers sort by their real parts first, so one search serves every smile.
        right = np.searchsorted(quotes.smiles + 1j * quotes.strikes, own - 1 + 1j * inside)
        left = np.maximum(right - 1, first)
        span = np.where(right > left, quotes.strikes[right] - quotes.strikes[left], 1)
        total = quotes.vols**2 * self.times[quotes.smiles]
        earlier = (
            total[right] + (total[left] - total[right]) * (quotes.strikes[right] - inside) / span
        )
        covered = inside == matching  # as in Smile.covers
        covered |= (first == last) | (np.bincount(own, covered) == 0)[own]
        return np.asarray(later[covered & (total[later] < earlier - _VARIANCE_TOLERANCE)])

    def _first_of_each_smile(self, places: Array) -> list[tuple[int, float]]:
        smiles, firsts = np.unique(self.quotes.smiles[places], return_index=True)
        return list(zip(smiles.tolist(), self.quotes.strikes[places[firsts]].tolist(), strict=True))

    def arbitrage(self, forwards: Array) -> list[tuple[float, str]]:
        """Each violation among the quotes: the time from which it matters, and a description."""
        found, starts = [], [0.0, *self.times.tolist()]
        for n, strike in self._first_of_each_smile(self._butterflies(forwards)):
            where = f"{starts[n + 1]:.4g} years, strike {strike:g}"
            found.append((starts[n], f"butterfly arbitrage at {where}"))
        for n, strike in self._first_of_each_smile(self._calendars(forwards)):
            where = f"{starts[n]:.4g} and {starts[n + 1]:.4g} years, strike {strike:g}"
            found.append((starts[n], f"calendar arbitrage between {where}"))
        return found
