"""Fits an SVI smile to each expiry's bids and asks, free of butterfly and calendar arbitrage.

Smiles are fitted in standard units: moneyness over the at-the-money deviation, and variance over
its square. There all expiries look alike, so one pooled smile can guide the wings of those that are
quoted only near the money. SVI and its density condition are from Gatheral and Jacquier (2014).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.interpolate import BSpline
from scipy.optimize import least_squares

from riskengine.columns import Array
from riskengine.market.black import implied_variance, out_of_the_money
from riskengine.market.surfaces import Smile

# The lowest variance, the slopes of the left and right wings, the centre, and the corner's width.
_TYPICAL = np.array([0.7, 0.5, 0.15, 0.3, 0.8])
_BOUNDS = ([0.01, 1e-4, 1e-4, -8, 0.05], [3, 10, 10, 8, 20])
_GRID = np.sinh(np.linspace(-3.7, 3.2, 139))
_GUIDED = _GRID[::10]
_PENALTY, _GUIDANCE, _DENSITY_MARGIN = 300, 2, 0.02
# Forward variance is at least this share of variance so far, so that shocks have some room.
_LEAST_GROWTH = 0.05
_MOST_BUMPS = 14
_WIDEST_MONEYNESS = 8
_NEGLIGIBLE_PRICE = 1e-9


@dataclass(frozen=True)
class Slice:
    """One expiry's quotes, as the range of total variance that each strike allows."""

    years: float
    forward: float
    strikes: Array
    low: Array
    high: Array

    @cached_property
    def moneyness(self) -> Array:
        return np.asarray(np.log(self.strikes / self.forward))

    @cached_property
    def deviation(self) -> float:
        nearest = np.argsort(np.abs(self.moneyness))[:3]
        return float(np.median(np.sqrt(self.low[nearest]) + np.sqrt(self.high[nearest])) / 2)

    @cached_property
    def places(self) -> Array:
        return self.moneyness / self.deviation

    def misses(self, shape: Array) -> Array:
        """In half spreads from the middle, given the standardised variance at each strike."""
        low, high = np.sqrt(self.low) / self.deviation, np.sqrt(self.high) / self.deviation
        return np.asarray((np.sqrt(shape) - (low + high) / 2) / np.maximum(2e-4, (high - low) / 2))


def svi(parameters: Array, places: Array) -> Array:
    lowest, left, right, centre, width = parameters
    shifted = places - centre
    bowl = (right - left) * shifted + (right + left) * np.hypot(shifted, width)
    return np.asarray(lowest + bowl / 2 - width * np.sqrt(left * right))


def _density_shortfall(shape: Array, deviation: float) -> Array:
    """How far Durrleman's condition, on the grid, is from holding with a margin."""
    slope = np.gradient(shape, _GRID)
    sides = np.diff(shape) / np.diff(_GRID)
    bend = np.pad(2 * np.diff(sides) / (_GRID[2:] - _GRID[:-2]), 1)
    density = (1 - _GRID * slope / (2 * shape)) ** 2 + bend / 2
    density -= slope**2 / 4 * (1 / shape + deviation**2 / 4)
    return np.asarray(np.maximum(0, _DENSITY_MARGIN - density))


def _tempered(misses: Array) -> Array:
    """Leaving the spread costs extra, but a quote that is far off is junk and stops pulling."""
    size = np.abs(misses) + 3 * np.maximum(0, np.abs(misses) - 0.7)
    return np.asarray(np.sign(misses) * 4 * np.sqrt(np.log1p((size / 4) ** 2)))


def _pooled(slices: list[Slice]) -> Array:
    widest = max(one.deviation for one in slices)

    def misfits(parameters: Array) -> Array:
        parts = []
        for one in slices:
            low, high = np.sqrt(one.low) / one.deviation, np.sqrt(one.high) / one.deviation
            error = np.sqrt(svi(parameters, one.places)) - (low + high) / 2
            parts.append(error / np.hypot(0.02, high - low))
        density = _PENALTY * _density_shortfall(svi(parameters, _GRID), widest)
        return np.concatenate([*parts, density, parameters - _TYPICAL])

    return np.asarray(least_squares(misfits, _TYPICAL, bounds=_BOUNDS, loss="soft_l1").x)


def _floor(one: Slice, strikes: Array, earlier: tuple[Smile, float] | None) -> Array:
    """The last expiry's total variance, at the same strike and at the same moneyness."""
    if earlier is None:
        return np.zeros(len(strikes))
    smile, forward = earlier
    floor = np.maximum(smile.variance(strikes), smile.variance(strikes * forward / one.forward))
    return np.asarray(floor * (one.years / smile.time) ** _LEAST_GROWTH)


def _bumps(one: Slice, places: Array) -> Array:
    """Cubic B-splines that span the quotes and fade out beyond them."""
    count = min(_MOST_BUMPS, len(one.places) // 3)
    if count < 4:
        return np.zeros((len(places), 0))
    first, last = np.arcsinh(one.places[[0, -1]])
    step = max(0.15, (last - first) / (count - 1))
    spline = BSpline.basis_element(np.arange(-2, 3), extrapolate=False)
    distances = (np.arcsinh(places)[:, None] - np.arange(first, last + step / 2, step)) / step
    return np.asarray(np.nan_to_num(spline(distances)))


def _fit(one: Slice, pooled: Array, floor: Array, later: list[Slice], knots: Array) -> Array:
    """Total variance at the knots. Five parameters cannot follow every tight market, so where SVI
    leaves quotes outside their spreads, a smooth correction multiplies it.

    `floor` is the last expiry's variance at the quotes. Beyond the quotes, the smile must leave
    room under those of `later` expiries."""
    moneyness, ceiling = (
        np.concatenate([np.empty(0), *(getattr(other, name) for other in later)])
        for name in ("moneyness", "high")
    )
    beyond = (moneyness < one.moneyness[0]) | (moneyness > one.moneyness[-1])
    parts = one.places, _GRID, _GUIDED, moneyness[beyond] / one.deviation, knots
    places, cuts = np.concatenate(parts), np.cumsum([len(part) for part in parts[:-1]])
    floor, ceiling = floor / one.deviation**2, ceiling[beyond] / one.deviation**2
    guide, bumps = svi(pooled, _GUIDED), _bumps(one, places)
    unquoted = (one.places[0] > _GUIDED) | (one.places[-1] < _GUIDED)

    def shape_of(parameters: Array) -> list[Array]:
        correction = bumps[:, : len(parameters) - 5] @ parameters[5:]
        return np.split(svi(parameters[:5], places) * np.exp(correction), cuts)

    def misfits(parameters: Array, tempered: bool) -> Array:
        quoted, grid, guided, under, _ = shape_of(parameters)
        misses = one.misses(quoted)
        crossings = np.concatenate([floor / quoted, under / ceiling])
        return np.concatenate(
            [
                _tempered(misses) if tempered else np.arcsinh(misses / 10) * 10,
                _PENALTY * _density_shortfall(grid, one.deviation),
                _tempered(_PENALTY * np.maximum(0, crossings - 1)),
                _GUIDANCE * unquoted * np.log(guided / guide),
                0.1 * (parameters[:5] - pooled),
                10 * parameters[5:],
            ]
        )

    def improved(start: Array, tempered: bool) -> Array:
        extra = np.ones(len(start) - 5)
        bounds = np.append(_BOUNDS[0], -extra), np.append(_BOUNDS[1], extra)
        fit = least_squares(
            misfits, start, bounds=bounds, args=(tempered,), x_scale="jac", ftol=1e-5, max_nfev=80
        )
        return np.asarray(fit.x)

    parameters = improved(improved(pooled, False), True)
    if bumps.size and (np.abs(one.misses(shape_of(parameters)[0])) > 1).any():
        parameters = improved(np.append(parameters, np.zeros(bumps.shape[1])), True)
    return shape_of(parameters)[-1] * one.deviation**2


def _convex(moneyness: Array, variance: Array) -> Array:
    """Removes any butterfly that is left, by lowering call prices onto their convex hull."""
    strikes, prices = np.exp(moneyness), out_of_the_money(moneyness, variance)
    points = list(
        zip(strikes, np.minimum.accumulate(prices + np.maximum(0, 1 - strikes)), strict=True)
    )
    hull = [(0.0, 1.0)]
    for x, y in points:
        while len(hull) > 1:
            (x0, y0), (x1, y1) = hull[-2:]
            if (y1 - y0) * (x - x0) <= (y - y0) * (x1 - x0):
                break
            hull.pop()
        hull.append((x, y))
    lowered = np.interp(strikes, *np.transpose(hull)) - np.maximum(0, 1 - strikes)
    changed = prices - lowered > _NEGLIGIBLE_PRICE
    return np.where(changed, implied_variance(moneyness, lowered), variance)


def fit_smiles(slices: list[Slice]) -> Iterator[Smile]:
    """In order of expiry. Each is sampled at its quoted strikes, and far into both wings."""
    pooled, earlier = _pooled(slices), None
    for number, one in enumerate(slices):
        grid = _GRID[np.abs(_GRID * one.deviation) < _WIDEST_MONEYNESS]
        apart = np.abs(grid[:, None] - one.places).min(axis=1) > 0.02
        strikes = np.sort(np.append(one.strikes, one.forward * np.exp(grid[apart] * one.deviation)))
        moneyness = np.log(strikes / one.forward)
        floor, later = _floor(one, one.strikes, earlier), slices[number + 1 : number + 6]
        variance = _fit(one, pooled, floor, later, moneyness / one.deviation)
        # The larger of two convex call curves is convex, so this brings no butterfly.
        variance = np.maximum(_convex(moneyness, variance), _floor(one, strikes, earlier))
        if earlier:  # nor may it dip under the last smile between its own knots
            knots = earlier[0].strikes
            under = knots[np.interp(knots, strikes, variance) < earlier[0].variance(knots)]
            merged = np.union1d(strikes, under)
            variance = np.maximum(
                np.interp(merged, strikes, variance), _floor(one, merged, earlier)
            )
            strikes = merged
        smile = Smile(one.years, strikes, np.sqrt(variance / one.years))
        yield smile
        earlier = smile, one.forward
